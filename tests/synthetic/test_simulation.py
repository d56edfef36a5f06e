import pytest

from musterd.errors import MusterdError
from musterd.queues.policy import make_policy
from musterd.settings.loader import load_settings
from musterd.synthetic.fleet import Fleet, Group, load_fleet
from musterd.synthetic.sim.simulation import Scenario, simulate
from musterd.synthetic.sim.work import NamedQueue, Stream, Work, load_work
from tests.support.commands import Cli


def run(groups, streams, *overrides, hosts=10, days=1):
    settings = load_settings(None, overrides)
    fleet, work = Fleet(groups=tuple(groups)), Work(tuple(streams))
    return simulate(Scenario(fleet, work, hosts, days, 1, settings, make_policy(settings.queues)))


def test_the_seed_decides_everything(tmp_path):
    """Across processes too, where strings hash differently."""
    flags = "simulate", "--hosts", 30, "--days", 2, "--compare", "policy=score,score"
    first, second = Cli(tmp_path).json(*flags)
    assert first == second
    assert first["jobs_done"] > 50
    assert Cli(tmp_path).json(*flags)[0] == first
    other = simulate(Scenario(load_fleet("volunteers"), load_work(None), 30, 2, seed=2))
    assert (other.requests, other.job_hours) != (first["requests"], first["job_hours"])


def test_a_perfect_fleet_does_the_work_that_its_cores_allow():
    summary = run([Group(cpus=2)], [Stream(app="a", jobs=2000, hours=1, quorum=1)], days=2)
    assert summary.jobs_done == pytest.approx(10 * 2 * 48, rel=0.1)
    assert (summary.deadline_miss_percent, summary.wasted_task_percent, summary.wrong_answers) == (0, 0, 0)
    assert summary.cpu_idle_percent < 1


def test_a_small_batch_leaves_cores_idle_and_ends():
    summary = run([Group(cpus=2, extra_buffer_hours=0)], [Stream(app="a", jobs=48, hours=1, quorum=1)])
    assert summary.cpu_idle_percent == pytest.approx(90, abs=2)
    assert summary.streams[0].batches_finished == 1
    assert 2.4 < summary.streams[0].hours_to_90_percent <= summary.streams[0].hours_to_finish < 8


def test_a_quorum_stops_cheats_and_costs_tasks():
    fleet = [Group(weight=3), Group(cheat=1)]
    works = ([Stream(app="a", jobs=200, quorum=n)] for n in (1, 2))
    alone, paired = (run(fleet, work, "learn=false", hosts=20, days=4) for work in works)
    assert alone.wrong_answers > 0 == paired.wrong_answers
    assert paired.jobs_done > 190
    assert paired.wasted_task_percent > 0 == alone.wasted_task_percent


def test_jobs_outlive_hosts_that_vanish_fail_or_lose_replies():
    fleet = [Group(vanish=0.05, fail=0.05, lose_replies=0.2)]
    summary = run(fleet, [Stream(app="a", jobs=300, deadline_days=0.5)], days=14)
    assert summary.jobs_done + summary.jobs_failed == 300
    assert summary.deadline_miss_percent > 0
    assert summary.tasks > 300


def test_ignoring_deadlines_misses_more_of_them():
    fleet, work = [Group(cpus=1, buffer_hours=48)], [Stream(app="a", jobs=2000, hours=4, deadline_days=1)]
    checked, ignored = (run(fleet, work, f"ignore_delay_bound={on}", days=4) for on in ("false", "true"))
    assert ignored.deadline_miss_percent > 2 * checked.deadline_miss_percent


def test_gpu_work_goes_only_to_gpus_and_big_jobs_only_where_they_fit():
    work = [Stream(app="g", gpu=True, jobs=5, hours=100), Stream(app="big", jobs=5, memory_gb=64)]
    assert run([Group()], work).tasks == 0
    assert [s.batches_finished for s in run([Group(gpu="amd")], work).streams] == [1, 0]


def test_fair_share_evens_out_what_owners_get():
    work = [
        Stream(app="a", owner=owner, jobs=3000, hours=hours) for owner, hours in (("early", 4), ("late", 1))
    ]
    in_order, fair = (run([Group()], work, f"fair_share={on}", days=3) for on in ("false", "true"))
    assert in_order.share_percent["early"] == 100
    assert fair.share_percent["early"] == pytest.approx(50, abs=8)


def test_a_limit_on_running_jobs_holds():
    summary = run([Group()], [Stream(app="a", jobs=1000)], "max_running=5")
    assert 10 < summary.jobs_done <= 5 * 24


def test_the_queue_of_higher_priority_goes_first():
    streams = Stream(app="a", jobs=2000), Stream(app="a", owner="boss", queue="urgent", jobs=2000)
    work = Work(streams, (NamedQueue("urgent", 10),))
    assert simulate(Scenario(Fleet(groups=(Group(),)), work, 10, 1)).share_percent["boss"] == 100


def test_settings_stand_side_by_side(tmp_path):
    flags = "--hosts", 10, "--days", 1, "--compare", "dont_send_jobs=false,true"
    lines = Cli(tmp_path)("simulate", *flags).stdout.splitlines()
    assert lines[2].split() == ["dont_send_jobs", "false", "true"]
    sent, withheld = next(line for line in lines if line.startswith("tasks sent")).split()[2:]
    assert int(sent) > 0 == int(withheld)


def test_a_bad_work_file_names_the_field(tmp_path):
    path = tmp_path / "work.toml"
    path.write_text('[[batch]]\napp = "a"\njobs = 1\nquorum = 0\n')
    with pytest.raises(MusterdError, match=r"\[\[batch\]\] 1, quorum"):
        load_work(path)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('[[batch]]\napp = "a"\nsprad = 1', "[[batch]] 1: there is no field 'sprad'; did you mean spread?"),
        ('[batch]\napp = "a"\njobs = 1', "write [[batch]], with double brackets"),
        ('[[batches]]\napp = "a"\njobs = 1', "did you mean batch?"),
    ],
)
def test_a_bad_work_file_says_what_to_write(tmp_path, text, remedy):
    (tmp_path / "work.toml").write_text(text)
    with pytest.raises(MusterdError) as error:
        load_work(tmp_path / "work.toml")
    assert remedy in str(error.value)


def test_too_many_jobs_are_refused():
    with pytest.raises(MusterdError, match="the limit is 5,000,000"):
        run([Group()], [Stream(app="a", jobs=10**6, every_hours=1)])
