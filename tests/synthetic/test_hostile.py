"""The hosts that do harm: that they do it, and that it spoils no job."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from musterd.errors import MusterdError
from musterd.synthetic.fleet import Fleet, Group, first_of_sets, load_fleet
from musterd.synthetic.load.plan import Pace, Phase, Plan
from musterd.synthetic.load.session import load_test
from musterd.synthetic.sim.simulation import Scenario, simulate
from musterd.synthetic.sim.work import Stream, Work
from tests.support.commands import Cli
from tests.synthetic.stub_project import StubProject

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "hostile.py"


def simulated(group, hosts, days=0.2, **batch):
    work = Work((Stream(app="a", **batch),))
    return simulate(Scenario(Fleet(groups=(group,)), work, hosts, days, until_ended=True))


def loaded(*groups, hosts=4, **plan):
    with StubProject() as stub:
        keys = tuple(f"key{number}" for number in range(hosts))
        plan = Plan(url=stub.url, keys=keys, fleet=Fleet(groups=groups), hosts=hosts, **plan)
        found = load_test(plan, Phase(pace=Pace.CLOSED, seconds=60, concurrency=1, max_tasks=300))
    assert not any(found.faults.values())
    return stub


def answers_by_key(stub):
    return {(r.authenticator, f.md5_cksum) for r in stub.requests for one in r.reports for f in one.files}


def test_a_fifth_of_the_preset_is_hostile_and_the_rest_are_volunteers():
    fleet, volunteers = load_fleet("hostile"), load_fleet("volunteers").groups
    assert fleet.groups[: len(volunteers)] == volunteers
    assert sum(machine.group not in volunteers for machine in fleet.machines(5000)) == pytest.approx(
        1000, 0.1
    )


def test_clones_are_one_machine_and_rings_are_not():
    for group, models in (Group(cpus=(1, 999), clones=3), 1), (Group(cpus=(1, 999), cheat=1, ring=3), 3):
        machines = Fleet(groups=(group,)).machines(5)
        assert first_of_sets(machines) == {0: 0, 1: 0, 2: 0, 3: 3, 4: 3}
        assert len(set(machines[:3])) == models


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('include = "nobody"\n[[group]]', "include cannot be 'nobody'"),
        ("[[group]]\nring = 2", "give cheat too"),
        ("[[group]]\ncheat = 1\nring = 2\nclones = 2", "give ring or clones"),
        ("[[group]]\nabort = 0.6\nhoard = 0.6", "more than 1"),
        ("[[group]]\ncall_seconds = 0.1", "at least 5"),
    ],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, text, named):
    (tmp_path / "fleet.toml").write_text(text)
    with pytest.raises(MusterdError, match=named):
        load_fleet(str(tmp_path / "fleet.toml"))


def test_a_quick_liar_computes_nothing():
    summary = simulated(Group(cpus=1, cheat=1, call_seconds=31), 1, jobs=50, quorum=1, hours=2)
    assert (summary.wrong_answers, summary.tasks_per_job) == (50, 1)
    assert summary.days < 0.1


def test_a_liar_may_begin_honestly():
    assert simulated(Group(cheat=1, honest_tasks=12), 1, days=2, jobs=20, quorum=1).wrong_answers == 8


def test_only_a_ring_beats_a_quorum():
    liars = Group(cheat=1, call_seconds=31)
    alone, ring = (simulated(replace(liars, ring=size), 2, jobs=10, quorum=2) for size in (1, 2))
    assert (alone.jobs_done, ring.wrong_answers) == (0, 10)


def test_a_hoarder_keeps_its_tasks_past_their_deadline():
    summary = simulated(Group(hoard=1, call_seconds=31), 1, jobs=1, hours=0.1, deadline_days=0.1, days=0.15)
    assert summary.jobs_done == 0 < summary.deadline_miss_percent


def test_the_hostile_fleet_spoils_no_simulated_job(tmp_path):
    flags = "--fleet", "hostile", "--hosts", 60, "--jobs", 300, "--seed", 2
    [found] = Cli(tmp_path).json("simulate", *flags)
    assert (found["jobs_done"], found["jobs_failed"], found["wrong_answers"]) == (300, 0, 0)
    assert found["tasks_per_job"] > 2
    assert found["days"] < 30


def test_under_load_a_pair_gives_one_answer_under_two_accounts():
    stub = loaded(Group(cheat=1, ring=2), transfers=True)
    assert sorted(Counter(answer for _, answer in answers_by_key(stub)).values()) == [2, 2]
    assert len(set(stub.uploads.values())) == 2


def test_under_load_clones_share_their_state():
    requests = loaded(Group(clones=4)).requests
    assert len({(r.authenticator, r.host_info.host_cpid, r.host_info.domain_name) for r in requests}) == 1
    assert max(Counter((r.hostid, r.rpc_seqno) for r in requests).values()) == 4


def test_under_load_aborters_call_often_and_hoarders_report_nothing():
    stub = loaded(Group(cpus=1, abort=1, call_seconds=31), Group(cpus=2, hoard=1), hosts=6)
    aborters, hoarders = ([r for r in stub.requests if r.host_info.p_ncpus == n] for n in (1, 2))
    assert {one.exit_status for request in aborters for one in request.reports} == {203}
    assert any(request.held for request in hoarders)
    assert not any(request.reports for request in hoarders)
    calls = [max(request.rpc_seqno for request in requests) for requests in (aborters, hoarders)]
    assert calls[0] > 3 * calls[1]


def test_the_hostile_fleet_spoils_no_job_on_a_server():
    flags = (
        "--only=server",
        "--seeds=1",
        "--hosts=60",
        "--jobs=100",
        "--deadline=8",
        "--seconds=120",
        "--json",
    )
    result = subprocess.run([sys.executable, BENCHMARK, *flags], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert (found["done"], found["failed"], found["wrong"]) == (100, 0, 0)
    assert found["tasks"] > 200
