"""Small simulations, with learning and without. benchmarks/synthetic/learning.py has the full ones."""

from musterd.settings.loader import load_settings
from musterd.synthetic.fleet import Fleet, Group, load_fleet
from musterd.synthetic.sim.simulation import Scenario, simulate
from musterd.synthetic.sim.work import Stream, Work


def both(fleet, hosts, days, until_ended=True, **batch):
    scene = fleet, Work((Stream(app="a", quorum=1, **batch),)), hosts, days, 1
    settings = (load_settings(None, [f"learn={on}"]) for on in ("false", "true"))
    return [simulate(Scenario(*scene, each, until_ended=until_ended)) for each in settings]


def test_a_batch_ends_in_half_the_time_at_little_cost():
    baseline, learning = both(load_fleet("volunteers"), 100, 21, jobs=1000, hours=2)
    assert learning.streams[0].hours_to_finish < baseline.streams[0].hours_to_finish / 2
    assert learning.wasted_task_percent < baseline.wasted_task_percent + 5
    assert learning.forecasts == 3
    assert learning.forecasts_held >= 2


def test_hosts_that_are_too_slow_for_a_deadline_are_left_out_even_when_idle():
    fleet = Fleet(groups=(Group(cpus=2, weight=3), Group(cpus=2, gflops=1.5, availability=0.3)))
    baseline, learning = both(fleet, 60, 7, False, jobs=100, every_hours=24, hours=10, deadline_days=2)
    assert learning.deadline_miss_percent < baseline.deadline_miss_percent / 2
    assert learning.jobs_done >= baseline.jobs_done


def test_a_fleet_without_faults_gets_few_copies_and_gains_time():
    baseline, learning = both(Fleet(groups=(Group(),)), 30, 7, jobs=1500)
    assert learning.tasks < 1.02 * baseline.tasks
    assert learning.streams[0].hours_to_finish < 0.9 * baseline.streams[0].hours_to_finish


def test_only_the_misses_of_hosts_that_left_are_put_down_to_that():
    [gone, _] = both(Fleet(groups=(Group(vanish=0.2),)), 10, 4, False, jobs=100, deadline_days=2)
    [slow, _] = both(Fleet(groups=(Group(gflops=0.05),)), 10, 4, False, jobs=100, deadline_days=2)
    assert gone.vanished_miss_percent == gone.deadline_miss_percent > 0
    assert slow.vanished_miss_percent == 0 < slow.deadline_miss_percent


def test_liars_that_answer_at_once_get_less_of_a_first_batch_and_do_not_slow_it():
    fleet = Fleet(groups=(Group(cpus=2, weight=9), Group(cpus=2, cheat=1, call_seconds=31)))
    baseline, learning = both(fleet, 80, 7, jobs=2000, hours=2)
    assert learning.wrong_answers < baseline.wrong_answers / 2
    assert learning.streams[0].hours_to_finish < 1.5 * 2000 * 2 / (72 * 2)
