"""Which hosts get a batch's jobs, and how many."""

import pytest

from musterd.boinc.request import TimeStats
from musterd.clock import DAY, HOUR
from musterd.jobs.queues import set_held
from tests.planning.rounds import AN_HOUR, PLENTY, estimates, finish, hand_in, join, run
from tests.support.replies import jobs, said
from tests.support.scheduler import report


async def test_a_small_batch_is_shared_out_and_a_slow_host_gets_the_next(crowd):
    quick, slow = await join(crowd, 10), await crowd.join(vouched=True, info={"p_fpops": 1e8})
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await run(crowd, quick, HOUR)
    await crowd.submit(40, fpops=AN_HOUR, quorum=1)
    await crowd.wait(10)
    assert 4 <= len((await quick[0].call(4, **PLENTY)).results) <= 8
    assert "other computers will return sooner" in said(await slow.call(1))
    await crowd.submit(1, fpops=AN_HOUR / 3600, quorum=1)
    await crowd.wait(10)
    assert estimates(await slow.call(2)) == [pytest.approx(10, rel=0.01)]

    await crowd.wait(DAY)
    await crowd.wait(HOUR)
    assert jobs(await slow.call(1)), "jobs that no quicker host has come for go to any"


async def test_a_stranger_gets_a_task_for_each_processor_until_it_returns_one(crowd):
    await join(crowd, 10)
    stranger = await crowd.join(info={"p_fpops": 3e9})
    await crowd.submit(100, fpops=AN_HOUR / 60, quorum=1)
    await crowd.wait(60)
    assert len((await stranger.call(4, **PLENTY)).results) == 4
    assert "until it reports" in said(await stranger.call(4, **PLENTY))
    await finish(crowd, [stranger], 60)
    assert len((await stranger.call(4, **PLENTY)).results) > 20


async def test_a_host_is_held_to_the_pace_that_it_has_shown(crowd):
    """Both claim to be always on. One takes ten times as long to return a task as to run it."""
    prompt, tardy = await join(crowd, 2)
    await crowd.submit(20, fpops=4 * AN_HOUR, quorum=1, deadline=2 * DAY)
    await run(crowd, [prompt], 4 * HOUR)
    for _ in range(2):
        await run(crowd, [tardy], 4 * HOUR, after=40 * HOUR)
    assert "miss a deadline" in said(await tardy.call(1, estimated_delay=12 * HOUR))
    assert jobs(await prompt.call(1, estimated_delay=12 * HOUR))


async def test_a_failure_does_not_end_a_strangers_trial(crowd):
    await join(crowd, 10)
    stranger = await crowd.join(info={"p_fpops": 3e9})
    await crowd.submit(100, fpops=AN_HOUR / 60, quorum=1)
    await crowd.wait(60)
    await stranger.call(4, **PLENTY)
    failure = report(next(iter(stranger.held)), 1)
    assert len((await stranger.call(4, [failure], **PLENTY)).results) <= 1


async def test_free_processors_do_not_count_as_a_queue(crowd):
    hosts = await join(crowd, 10)
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await run(crowd, hosts, HOUR)
    await crowd.submit(40, fpops=AN_HOUR, quorum=1, deadline=1.2 * HOUR)
    await crowd.wait(10)
    assert len((await hosts[0].call(4, **PLENTY)).results) == 4
    assert await crowd.connection.fetchval("SELECT max(wait) FROM running_task") == 0


@pytest.mark.parametrize("comes", [True, False])
async def test_a_retry_waits_a_while_for_a_host_that_has_returned_a_result(crowd, comes):
    crasher, *proven = await join(crowd, 10)
    stranger = await crowd.join()
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await crasher.call(1)
    await run(crowd, proven, HOUR)
    await crasher.call(0, [report(name, 1) for name in crasher.held])
    await crowd.wait()
    assert "other computers will return sooner" in said(await stranger.call(1))
    if not comes:
        await crowd.wait(2 * HOUR)
    assert jobs(await (proven[0] if comes else stranger).call(1))


async def test_retries_wait_for_nobody_while_no_task_has_succeeded(crowd):
    hosts = [await crowd.join() for _ in range(10)]
    await crowd.submit(1, fpops=AN_HOUR, quorum=1)
    await crowd.wait(60)
    assert [await crowd.crash(host) for host in hosts[:3]] == [1, 1, 1]


@pytest.mark.parametrize(
    ("vouched", "claimed", "is_paused"), [(False, HOUR, True), (False, 20, False), (True, HOUR, False)]
)
async def test_a_stranger_that_claims_an_hour_after_seconds_must_wait(crowd, vouched, claimed, is_paused):
    honest, quick = await join(crowd, 3), await crowd.join(vouched=vouched)
    await crowd.submit(3, fpops=AN_HOUR, quorum=1)
    await run(crowd, honest, HOUR)
    await crowd.submit(20, fpops=AN_HOUR, quorum=1)
    await crowd.wait(60)
    await quick.call(4)
    await crowd.wait(30)
    await hand_in(crowd, quick, quick.held, claimed)
    await crowd.wait()
    reply = await quick.call(1)
    assert ("sooner than they could have run" in said(reply), not jobs(reply)) == (is_paused, is_paused)
    await crowd.wait(HOUR + 60)
    assert jobs(await quick.call(1))


async def test_a_made_up_report_does_not_end_a_strangers_trial(crowd):
    await join(crowd, 10)
    stranger = await crowd.join(info={"p_fpops": 3e9})
    await crowd.submit(100, fpops=AN_HOUR / 60, quorum=1)
    await crowd.wait(60)
    assert len((await stranger.call(4, [report("nothing_0")], **PLENTY)).results) == 4


async def test_a_large_batch_goes_on_while_its_last_job_is_held(crowd, monkeypatch):
    monkeypatch.setattr("musterd.planning.views._MOST_COUNTED", 50)
    hosts = await join(crowd, 10, time_stats=TimeStats(on_frac=0.7, active_frac=1.0))
    ids = await crowd.submit(100, fpops=AN_HOUR, quorum=1)
    async with crowd.connection.transaction():
        await set_held(crowd.connection, ids[-1:], True)
    await crowd.wait(60)
    for _ in range(2):
        await run(crowd, hosts, HOUR)


async def test_like_hosts_all_get_jobs_whose_deadline_leaves_no_margin(crowd):
    hosts = await join(crowd, 10)
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await run(crowd, hosts, HOUR)
    await crowd.submit(200, fpops=10 * AN_HOUR, quorum=1, deadline=10.8 * HOUR)
    for host in hosts:
        await crowd.wait(60)
        assert len((await host.call(1)).results) == 1


async def test_once_the_quick_hosts_have_stayed_away_slow_ones_do_not_wait_again_after_each_task(crowd):
    quick, slow = await join(crowd, 10), [await crowd.join(info={"p_fpops": 1e8}) for _ in range(3)]
    await crowd.submit(30, fpops=AN_HOUR, quorum=1, deadline=8 * HOUR)
    await run(crowd, quick, HOUR)
    assert "miss a deadline" in said(await slow[0].call(1))
    await crowd.wait(4 * HOUR)
    for host in slow:
        await crowd.wait(HOUR / 2)
        assert jobs(await host.call(1))


async def test_a_job_that_no_host_can_run_soon_stops_counting_as_other_work(crowd):
    hosts = await join(crowd, 10)
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await run(crowd, hosts, HOUR)
    await crowd.submit(1, fpops=AN_HOUR, quorum=1, memory=1e13)
    for seconds in 60, 7 * HOUR:
        await crowd.wait(seconds)
    await crowd.submit(40, fpops=AN_HOUR, quorum=1)
    await crowd.wait(60)
    assert 4 <= len((await hosts[0].call(4, **PLENTY)).results) <= 8


async def test_plans_that_are_no_longer_kept_up_refuse_no_host(crowd):
    quick, slow = await join(crowd, 10), await crowd.join(vouched=True, info={"p_fpops": 2e7})
    await crowd.submit(20, fpops=AN_HOUR, quorum=1)
    await run(crowd, quick, HOUR)
    assert not jobs(await slow.call(1))
    crowd.site.now += 3 * HOUR
    await crowd.site.feed()
    assert jobs(await slow.call(1))


async def test_a_batch_that_came_with_another_keeps_its_turn_from_its_first_plan(crowd):
    hosts = await join(crowd, 10)
    await crowd.submit(10, fpops=AN_HOUR, quorum=1)
    await run(crowd, hosts, HOUR)
    await crowd.submit(2000, fpops=AN_HOUR, quorum=1)
    later = await crowd.submit(100, fpops=AN_HOUR / 100, quorum=1)
    await crowd.wait()
    assert len((await hosts[0].call(4, cpu_req_secs=40 * HOUR)).results) >= 20
    assert await crowd.connection.fetchval("SELECT max(job_id) FROM running_task") < later[0]


@pytest.mark.parametrize(("count", "fewest", "most"), [(1, 40, 40), (3, 5, 12)])
async def test_among_few_hosts_none_queues_a_whole_batch_unless_it_is_alone(crowd, count, fewest, most):
    hosts = await join(crowd, count)
    for _ in range(3 // count):
        await crowd.submit(count, fpops=AN_HOUR, quorum=1)
        await run(crowd, hosts, HOUR)
    await crowd.submit(40, fpops=AN_HOUR, quorum=1)
    await crowd.wait(10)
    assert fewest <= len((await hosts[0].call(4, **PLENTY)).results) <= most


async def test_among_few_hosts_an_idle_one_gets_a_job_however_slow_it_is(crowd):
    quick, slow = await join(crowd, 3), await crowd.join(vouched=True, info={"p_fpops": 2e7})
    await crowd.submit(5, fpops=AN_HOUR, quorum=1)
    await run(crowd, quick, HOUR)
    assert jobs(await slow.call(1))


@pytest.mark.parametrize(("polls", "fewest", "most"), [(50, 8, 30), (0, 40, 40)])
async def test_short_jobs_are_shared_out_too_where_hosts_poll(crowd, polls, fewest, most):
    await crowd.backend.restart(max_polls_per_second=polls)
    hosts = await join(crowd, 3)
    await crowd.submit(100, fpops=AN_HOUR / 100, quorum=1)
    await crowd.wait()
    for host in hosts:
        await host.call(10)
    await crowd.wait(40)
    for host in hosts:
        await hand_in(crowd, host, host.held, 36)
    for _ in range(2):
        await crowd.wait(5)
    assert fewest <= len((await hosts[0].call(4, **PLENTY)).results) <= most


@pytest.mark.parametrize("others_work", [True, False])
async def test_before_any_true_result_false_claims_are_paused_unless_all_hosts_make_them(crowd, others_work):
    others, liar = [await crowd.join() for _ in range(4)], await crowd.join()
    await crowd.submit(50, fpops=AN_HOUR, quorum=1)
    await crowd.wait()
    for host in others:
        await host.call(1)
    await crowd.wait(120)
    await liar.call(4)
    for hosts in [] if others_work else others, [liar]:
        for host in hosts:
            await hand_in(crowd, host, host.held, HOUR)
        await crowd.wait()
        await crowd.wait(30)
    assert bool(jobs(await liar.call(1))) != others_work
