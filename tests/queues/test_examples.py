"""Eight cycles whose results are those of the OpenPBS FIFO scheduler."""

import pytest

from musterd.clock import HOUR
from musterd.queues.calendar import Window
from musterd.queues.model import Limits, Node, Queue, Reason, Running
from tests.queues.cycles import NOW, Cycle, job, policy


@pytest.mark.parametrize(
    ("mode", "sort_by", "order"),
    [
        ("by_queue true", "no_sort", "b1 b2 a1 a2 a3"),
        ("by_queue true", "shortest_job_first", "b2 b1 a2 a1 a3"),
        ("round_robin true", "no_sort", "b1 a1 b2 a2 a3"),
        ("round_robin true", "shortest_job_first", "b2 a2 b1 a1 a3"),
        ("", "no_sort", "a1 a2 a3 b1 b2"),
        ("", "shortest_job_first", "a2 b2 a1 b1 a3"),
    ],
)
def test_1_order(mode, sort_by, order):
    cputs = {"a1": 30, "a2": 10, "a3": 50, "b1": 40, "b2": 20}
    jobs = [job(name, name[0].upper(), cput=cput) for name, cput in cputs.items()]
    queues = [Queue(name="A", priority=1), Queue(name="B", priority=2)]
    assert Cycle(policy(f"{mode}; sort_queues true; sort_by {sort_by}"), jobs, queues).order == order


def test_2_strict_order():
    jobs = [job("a1", ncpus=2), job("a2", ncpus=4), job("a3"), job("b1", "B")]
    loose = Cycle(policy("by_queue true", "resources_available.ncpus=4"), jobs)
    assert (loose.order, loose.waiting) == ("a1 a3 b1", {"a2": Reason.CPUS})
    strict = Cycle(policy("by_queue true; strict_fifo true", "resources_available.ncpus=4"), jobs)
    assert (strict.order, strict.waiting) == ("a1 b1", {"a2": Reason.CPUS, "a3": Reason.BEHIND})


def test_3_limits():
    owners = {"a1": "ann", "a2": "ann", "a3": "bob", "b1": "ann", "b2": "bob", "b3": "ann"}
    jobs = [job(name, name[0].upper(), owner=owner) for name, owner in owners.items()]
    queues = [Queue(name="A", limits=Limits(max_running=2)), Queue(name="B")]
    cycle = Cycle(policy("by_queue true", "max_running=3", "max_user_run=2"), jobs, queues)
    assert cycle.order == "a1 a2 b2"
    assert cycle.waiting == {"a3": Reason.QUEUE_JOBS, "b1": Reason.SERVER_USER, "b3": Reason.SERVER_JOBS}


def test_4_fair_share():
    fair = policy("fair_share true; unknown_shares 10", groups="g 1 root 90; ann 2 g 3; bob 3 g 1")
    shares = fair.tree.shares(["zed"])
    assert [shares[owner] for owner in ("ann", "bob", "zed")] == pytest.approx([0.675, 0.225, 0.1])
    owners = {"a": "ann", "b": "bob", "z": "zed"}
    jobs = [job(name, owner=owners[name[0]], cput=100) for name in ["b1", "b2", "a1", "a2", "a3", "a4", "z1"]]
    assert Cycle(fair, jobs).order == "a1 b1 z1 a2 a3 a4 b2"


def test_5_starvation():
    config = "by_queue true; help_starving_jobs true; max_starve 24:00:00; sort_by shortest_job_first"
    jobs = [job("new", cput=1), job("old", ncpus=4, cput=9, submitted_at=NOW - 25 * HOUR)]
    busy = Cycle(policy(config, "resources_available.ncpus=4"), jobs, running=[Running("A", "x", ncpus=2)])
    assert (busy.order, busy.waiting) == ("", {"old": Reason.CPUS, "new": "held back for starving job old"})
    assert Cycle(policy(config, "resources_available.ncpus=5"), jobs).order == "old new"


def test_6_load():
    jobs = [job(f"j{number}") for number in range(1, 7)]
    nodes = [
        Node(name="n1", ncpus=8, load=1.0, ideal_load=2, max_load=4),
        Node(name="n2", ncpus=8, load=0.5, ideal_load=2, max_load=3),
    ]
    least = Cycle(policy("load_balancing true"), jobs, nodes=nodes)
    assert (least.nodes, least.waiting) == ("n2 n1 n1 n1 n2", {"j6": Reason.NODES_BUSY})
    nodes = [Node(name=f"n{number}", ncpus=8, ideal_load=2, max_load=4) for number in (1, 2, 3)]
    assert Cycle(policy("load_balancing_rr true"), jobs[:4], nodes=nodes).nodes == "n2 n3 n1 n2"


def test_7_dedicated_time():
    jobs = [job("a1", walltime=2 * HOUR), job("a2", walltime=HOUR / 2), job("a3")]
    jobs += [job("d1", "ded1", walltime=2 * HOUR), job("d2", "ded1", walltime=HOUR / 2)]
    dedicated = policy("by_queue true; dedicated_prefix ded", windows=[Window(NOW + HOUR, NOW + 5 * HOUR)])
    before = Cycle(dedicated, jobs)
    assert before.order == "a2"
    assert before.waiting == dict.fromkeys(["a1", "a3"], Reason.BOUNDARY) | dict.fromkeys(
        ["d1", "d2"], Reason.DEDICATED_ONLY
    )
    inside = Cycle(dedicated, jobs, now=NOW + 4 * HOUR)
    assert inside.order == "d2"
    assert inside.waiting == {"d1": Reason.BOUNDARY} | dict.fromkeys(["a1", "a2", "a3"], Reason.DEDICATED_NOW)


def test_8_never_runnable():
    jobs = [job("j1", nodes=3), job("j2", ncpus=8), job("j3", nodes=1)]
    nodes = [Node(name="n1", ncpus=8), Node(name="n2", ncpus=8)]
    loose = Cycle(policy("by_queue true", "resources_max.ncpus=4"), jobs, nodes=nodes)
    assert (loose.order, loose.waiting) == ("j3", {"j2": Reason.CPUS})
    assert loose.failed == {"j1": "can never run: fewer than 3 nodes have 1 CPU"}
    strict = Cycle(policy("by_queue true; strict_fifo true", "resources_max.ncpus=4"), jobs, nodes=nodes)
    assert (strict.order, list(strict.failed)) == ("", ["j1"])


def test_a_comment_names_no_job_of_another_owner():
    config = "by_queue true; help_starving_jobs true; max_starve 24:00:00"
    jobs = [job("new", owner="bob"), job("secret", owner="ann", ncpus=4, submitted_at=NOW - 25 * HOUR)]
    busy = Cycle(policy(config, "resources_available.ncpus=4"), jobs, running=[Running("A", "x", ncpus=2)])
    assert busy.waiting["new"] == "held back for another owner's starving job"
