"""Quotas, means and credit."""

from random import Random

import pytest

from musterd.clock import DAY
from musterd.lifecycle.credit import CREDIT_PER_FPOP
from musterd.lifecycle.model import JobState, Task, ValidationResult
from musterd.lifecycle.rules import Lifecycle
from musterd.model.jobs import JobSpec
from musterd.model.result_options import Handling
from musterd.model.tasks import Outcome, TrackRecord, Verdict
from musterd.settings import Settings
from musterd.settings.dispatch import DispatchSettings
from tests.support.catalog import add_app, add_jobs

FPOPS = 3.6e12
ESTIMATE = FPOPS * CREDIT_PER_FPOP


@pytest.fixture
def lifecycle():
    return Lifecycle(Settings(dispatch=DispatchSettings(daily_result_quota=8)), Random(1))


def run(lifecycle, *elapsed, outcome=Outcome.SUCCESS, fault=None, peak=1e9, **handling):
    """One job, with a task on hosts 0, 1 and so on for each run time."""
    spec = JobSpec(app_id=1, fpops=FPOPS, quorum=len(elapsed), replicas=len(elapsed))
    job = JobState(spec, Handling(**handling), unsent=0, sent=len(elapsed))
    for host, seconds in enumerate(elapsed):
        lifecycle.record(job, Task(host, host, host, 1, 0.0, seconds + 100, seconds, peak, outcome))
    lifecycle.judge(job, ValidationResult(dict.fromkeys(job.tasks, fault)))
    return job


@pytest.mark.parametrize(
    ("before", "event", "after"),
    [
        ((2, 5), {}, (4, 6)),
        ((0, 5), {}, (0, 6)),
        ((20, 5), {"outcome": Outcome.ERROR}, (7, 0)),
        ((1, 5), {"outcome": Outcome.NO_REPLY}, (1, 0)),
        ((3, 5), {"outcome": Outcome.PROJECT_ABORT}, (3, 5)),
        ((20, 5), {"fault": "wrong"}, (7, 0)),
        ((0, 5), {"fault": "wrong"}, (7, 0)),
        ((3, 5), {"fault": "wrong"}, (2, 0)),
        ((1, 5), {"fault": "wrong"}, (1, 0)),
    ],
)
def test_quota_and_streak(lifecycle, before, event, after):
    record = lifecycle.hosts.records[0, 1] = TrackRecord(*before)
    run(lifecycle, 3600, **event)
    assert (record.quota, record.streak) == after


@pytest.mark.parametrize(("before", "after"), [(0, 9), (2, 5), (20, 21)])
def test_only_a_compared_result_takes_the_quota_past_the_setting(lifecycle, before, after):
    record = lifecycle.hosts.records[0, 1] = TrackRecord(before)
    run(lifecycle, 3600, 3600)
    assert (record.quota, record.confirmed) == (after, 1)


def test_means_follow_valid_tasks_only(lifecycle):
    for seconds in (1000, 2000, 6000):
        run(lifecycle, seconds)
    run(lifecycle, 5, fault="wrong")
    run(lifecycle, 5, outcome=Outcome.ERROR)
    record = lifecycle.hosts.records[0, 1]
    assert (record.speed_samples, record.turnaround_samples) == (3, 3)
    assert (record.seconds_per_fpop * FPOPS, record.turnaround) == pytest.approx((3000, 3100))
    assert lifecycle.hosts.versions[1].peak_ratio == pytest.approx(3000 / 3600)


def test_absurd_samples_hardly_move_the_means(lifecycle):
    """BOINC/boinc#1184."""
    for _ in range(100):
        run(lifecycle, 3600)
    run(lifecycle, 3600, peak=1e21)
    run(lifecycle, 0)
    assert lifecycle.hosts.versions[1].samples == 100
    for _ in range(20):
        run(lifecycle, 1)
    assert lifecycle.hosts.records[0, 1].seconds_per_fpop * FPOPS > 3000
    assert lifecycle.hosts.versions[1].peak_ratio > 0.98


def test_trust_grows_with_the_streak(lifecycle):
    def accepted_alone(streak):
        lifecycle.hosts.records[0, 1] = TrackRecord(streak=streak, confirmed=streak)
        return run(lifecycle, 3600, adaptive_quorum=2).tasks[0].verdict == Verdict.VALID

    assert not any(accepted_alone(9) for _ in range(100))
    assert 850 < sum(accepted_alone(10) for _ in range(1000)) < 950


def test_fixed_credit_ignores_what_the_host_says(lifecycle):
    assert run(lifecycle, 1e6, peak=1e15).tasks[0].credit == pytest.approx(ESTIMATE)


def test_runtime_credit_follows_the_jobs_size_and_the_lowest_claim(lifecycle):
    for _ in range(20):
        run(lifecycle, 1000, 5000, credit="runtime")
    honest = run(lifecycle, 3000, 15_000, credit="runtime")
    inflated = run(lifecycle, 1020, 500_000, credit="runtime")
    assert [task.credit / ESTIMATE for task in honest.tasks.values()] == pytest.approx([3, 3])
    assert [task.credit / ESTIMATE for task in inflated.tasks.values()] == pytest.approx([1, 1])


@pytest.mark.parametrize("seed", range(5))
def test_no_run_times_earn_a_lone_host_more_than_the_estimates(lifecycle, seed):
    random, total, seconds, largest = Random(seed), 0.0, 10.0, 0.0
    for count in range(1, 500):
        seconds = min(1e7, max(1, seconds * random.choice((0.1, 1, 1.1, 12))))
        credit = run(lifecycle, seconds, credit="runtime").tasks[0].credit
        total, largest = total + credit, max(largest, credit)
        assert total <= count * ESTIMATE * (1 + 1e-9)
    assert largest > 2 * ESTIMATE


async def test_recent_credit_halves_in_a_week(backend, connection):
    first, second = await add_jobs(connection, await add_app(connection), 2, credit=70.0)
    [host] = await backend.add_hosts(1)
    await backend.run(first, host)
    recent = await connection.fetchval("SELECT expavg_credit FROM host")
    backend.now += 7 * DAY
    await backend.run(second, host)
    row = await connection.fetchrow("SELECT total_credit, expavg_credit, expavg_time FROM host")
    assert tuple(row) == pytest.approx((140, 1.5 * recent, backend.now))
    await backend.settle(7 * DAY)
    assert await connection.fetchval("SELECT expavg_credit FROM account") == pytest.approx(0.75 * recent)
