"""What results teach of a batch's run time."""

from random import Random

import pytest

from musterd.learning.app_pace import correction, follow, nudge
from musterd.learning.model import Pace, Result, Running
from musterd.learning.run_times import (
    allow_for_unfinished,
    believed,
    is_credible,
    measure_ratios,
    measure_spread,
)
from musterd.model.tasks import TrackRecord


def result(host, seconds, plan_class="", **fields):
    """Of a job that declares 1000 s on this host."""
    return Result(host, plan_class, 1e12, 1e9, seconds, seconds + 60, 1.0, **fields)


def running(host):
    return Running(host, host, host, "", 1e12, 1e9, 0.0, 1e9, 0.0, 1000.0, 1.0, TrackRecord())


def test_each_plan_class_needs_three_results():
    results = [result(n, 2000) for n in range(3)] + [result(n, 9000, "cuda") for n in range(2)]
    assert measure_ratios([*results, *(result(n, 5, None) for n in range(3))]) == {"": 2.0}


@pytest.mark.parametrize(("seconds", "bound"), [(1, 0.9), (1e7, 4)])
def test_one_host_cannot_move_the_estimate_far(seconds, bound):
    results = [result(n, 1000) for n in range(9)] + [result(9, seconds)] * 190
    assert min(1, bound) <= measure_ratios(results)[""] <= max(1, bound)


def test_a_stranger_that_floods_the_results_changes_neither_the_mean_nor_the_spread():
    honest = [result(n, 1000, stranger=n) for n in range(1, 11)]
    flood = [result(n, 1, stranger=99) for n in range(20, 210)]
    assert believed(flood + honest, many_hosts=True) == honest
    assert believed(flood, many_hosts=True) == []
    assert believed(flood, many_hosts=False) == flood


@pytest.mark.parametrize("odd", [1, 20_000])
def test_one_odd_result_does_not_widen_the_spread(odd):
    assert measure_spread([result(n, 1000) for n in range(10)] + [result(10, odd)], {"": 1.0}) == 1


def test_a_run_time_that_was_cut_to_the_time_that_had_passed_is_not_believed():
    assert not is_credible(Result(1, "", 1e12, 1e9, 31.0, 31.0004, 1.0))
    assert is_credible(Result(1, "", 1e12, 1e9, 30.0, 31.0, 1.0))


def test_a_program_that_never_ends_lengthens_its_bound_only_once():
    stopped = [result(n, 1e7, stopped_at=100) for n in range(5)]
    assert measure_ratios(stopped) == {"": 100}
    assert measure_ratios(stopped + [result(n, 1000) for n in range(3)]) == {"": 1}


@pytest.mark.parametrize("true_mean", [10, 100_000])
def test_the_first_results_of_jobs_that_vary_widely_do_not_pass_for_the_mean(true_mean):
    random = Random(1)
    times = [true_mean * random.lognormvariate(-0.5, 1) for _ in range(300)]
    now = 1.5 * true_mean
    results = [result(n, time) for n, time in enumerate(times) if time <= now]
    unfinished = [running(n) for n, time in enumerate(times) if time > now]
    plain = measure_ratios(results)
    allowing = allow_for_unfinished(plain, results, unfinished, len(results), now)
    capped_mean = sum(min(time, now) for time in times) / len(times)
    assert plain[""] * 1000 < 0.8 * capped_mean
    assert allowing[""] * 1000 == pytest.approx(capped_mean, rel=0.02)
    assert measure_spread(results, allowing) > 2.5


def test_an_app_keeps_to_one_batchs_pace_while_that_is_open():
    app, other = Pace({"": 1.0}, 1e-9, batch_id=1), Pace({"": 100.0, "cuda": 500.0}, 1e-7, batch_id=2)
    assert follow(app, other, {1, 2}) == Pace({"": 1.0, "cuda": 5.0}, 1e-9, 1)
    assert follow(app, other, {2}) == other


@pytest.mark.parametrize(
    ("ratio", "change", "scale"),
    [
        (100, 100, 0.01),
        (100, 20, 0.05),
        (100, 1e4, 0.01),
        (100, 3, 1),
        (100, 0.01, 1),
        (3, 100, 1),
        (0.01, 0.01, 100),
    ],
)
def test_only_a_big_change_towards_the_truth_counts_as_a_correction(ratio, change, scale):
    assert correction(1e12 * change, Pace({"": ratio}, fpops=1e12)) == pytest.approx(scale)


def test_batches_of_one_job_teach_their_app():
    app = Pace({"": 1.0}, 1e-9)
    for _ in range(10):
        app = nudge(app, [result(1, 100_000)])
    assert app.ratios[""] == pytest.approx(100, rel=0.15)
    assert app.typical == pytest.approx(1e-7, rel=0.15)
