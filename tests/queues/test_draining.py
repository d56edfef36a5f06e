"""A starving job holds others back only from what it needs itself."""

import random

import pytest

from musterd.clock import DAY
from musterd.queues.cycle import Snapshot, run_cycle
from musterd.queues.model import Limits, Node, Queue, Reason, Resources, Running
from tests.queues.cycles import NOW, Cycle, job, policy

STARVE = "by_queue true; help_starving_jobs true; max_starve 1:00:00"
HELD = "held back for another owner's starving job"
ANN = [Running("A", "ann", ncpus=1, mem=1)]


def old(name="old", **wants):
    return job(name, **{"owner": "ann", "submitted_at": NOW - DAY} | wants)


def queues(**limits):
    return [Queue(name="A", limits=Limits(**limits)), Queue(name="B")]


@pytest.mark.parametrize(
    ("server", "limits", "others_queue", "reason"),
    [
        ([], {"max_user_run": 1}, "A", Reason.QUEUE_USER),
        ([], {"max_group_run": 1}, "A", Reason.QUEUE_GROUP),
        ([], {"max_running": 1}, "B", Reason.QUEUE_JOBS),
        ([], {"resources_available": Resources(ncpus=1)}, "B", Reason.CPUS),
        (["max_user_run=1"], {}, "A", Reason.SERVER_USER),
        (["max_group_run=1"], {}, "A", Reason.SERVER_GROUP),
        (["resources_available.mem=1"], {}, "A", Reason.MEMORY),
    ],
)
def test_a_job_that_waits_for_a_limit_leaves_no_cpu_idle(server, limits, others_queue, reason):
    groups = ";".join(f"g{n} {n} root 1; u{n} 1{n} g{n} 1" for n in range(7))
    jobs = [old(mem=1), *(job(f"j{n}", others_queue, owner=f"u{n}") for n in range(7))]
    nodes = [Node(name="n", ncpus=8, load=1)]
    cycle = Cycle(policy(STARVE, *server, groups=groups), jobs, queues(**limits), running=ANN, nodes=nodes)
    assert cycle.waiting == {"old": reason}


def test_the_cluster_drains_for_the_next_starving_job_instead():
    jobs = [old("older", submitted_at=NOW - 2 * DAY), old(owner="bob", ncpus=8), job("new", owner="cy")]
    nodes = [Node(name="n", ncpus=8, load=1)]
    cycle = Cycle(policy(STARVE), jobs, queues(max_user_run=1), running=ANN, nodes=nodes)
    assert cycle.waiting == {"older": Reason.QUEUE_USER, "old": Reason.NODES_BUSY, "new": HELD}


def test_a_queues_resources_drain_that_queue_alone():
    jobs = [old(ncpus=4), job("same"), job("other", "B")]
    cycle = Cycle(policy(STARVE), jobs, queues(resources_available=Resources(ncpus=4)), running=ANN)
    assert cycle.waiting == {"old": Reason.CPUS, "same": HELD}


@pytest.mark.parametrize("wants", [{"host": "big"}, {"ncpus": 8}, {"mem": 9}, {"arch": frozenset("x")}])
def test_only_nodes_that_could_hold_the_job_drain(wants):
    nodes = [
        Node(name="big", ncpus=8, mem=9, arch=frozenset("x"), load=7),
        Node(name="small", ncpus=2, mem=1),
    ]
    cycle = Cycle(policy(STARVE), [old(**{"ncpus": 2} | wants), job("a"), job("b"), job("c")], nodes=nodes)
    assert (cycle.nodes, cycle.waiting) == ("small small", {"old": Reason.NODES_BUSY, "c": HELD})


def test_a_job_on_another_node_does_not_take_its_room_under_a_limit():
    nodes = [Node(name="big", ncpus=8, load=1), Node(name="small", ncpus=2)]
    jobs = [old(ncpus=8), job("anns", owner="ann"), job("bobs", owner="bob")]
    cycle = Cycle(policy(STARVE), jobs, queues(max_user_run=1), nodes=nodes)
    assert cycle.waiting == {"old": Reason.NODES_BUSY, "anns": "held back for starving job old"}


@pytest.mark.parametrize("seed", range(40))
def test_a_starving_job_starts_however_many_small_ones_arrive(seed):
    rng = random.Random(seed)
    limits = rng.choice(
        [{"max_user_run": 1}, {"max_running": 2}, {"resources_available": Resources(ncpus=8)}]
    )
    chosen = policy(
        STARVE, *rng.sample(["max_user_run=2", "max_running=5", "resources_available.ncpus=9"], 1)
    )
    starving, waiting, running = old(ncpus=8), [], []
    for tick in range(60):
        waiting += [job("small", rng.choice("AB"), owner=rng.choice(["ann", "bob", "cy"])) for _ in range(4)]
        running = [(start, end) for start, end in running if end > tick]
        nodes = [
            Node(name=name, ncpus=ncpus, load=sum(start.nodes == (name,) for start, _ in running))
            for name, ncpus in (("big", 8), ("small", 2))
        ]
        snapshot = Snapshot(
            now=NOW,
            queues=queues(**limits),
            waiting=[starving, *waiting] if tick >= 10 else waiting,
            running=[Running(start.job.queue, start.job.owner, ncpus=1) for start, _ in running],
            nodes=nodes,
        )
        for start in run_cycle(chosen, snapshot).starts:
            if start.job is starving:
                return
            waiting.remove(start.job)
            running.append((start, tick + rng.randint(1, 7)))
    pytest.fail("it never started")
