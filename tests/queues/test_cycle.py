import random

import pytest
from msgspec.structs import replace

from musterd.clock import DAY
from musterd.queues.cycle import Snapshot, run_cycle
from musterd.queues.model import Limits, Node, Queue, Reason, Resources, Running
from musterd.queues.policy import make_policy
from musterd.settings.queues import QueueSettings
from tests.queues.cycles import NOW, Cycle, job, policy


def test_by_default_priority_comes_first_and_then_submission():
    jobs = [job("old", submitted_at=NOW - 9 * DAY), job("urgent", priority=1), job("new", cput=1)]
    assert Cycle(make_policy(QueueSettings()), jobs).order == "urgent old new"
    assert Cycle(make_policy(QueueSettings(max_starve=DAY)), jobs).order == "old urgent new"


def test_multi_sort_uses_its_keys_in_order():
    jobs = [job("a", priority=1, mem=1), job("b", mem=1), job("c", mem=2), job("d", priority=1, mem=3)]
    config = "sort_by multi_sort; key low_priority_first; key largest_memory_first"
    assert Cycle(policy(config), jobs).order == "c b d a"


def test_a_refused_job_uses_up_its_queues_turn():
    jobs = [job("a1", ncpus=9), job("a2"), job("b1", "B"), job("b2", "B")]
    assert Cycle(policy("round_robin true", "resources_max.ncpus=1"), jobs).order == "b1 a2 b2"


def test_a_start_in_one_queue_counts_against_its_owner_in_the_next():
    jobs = [job("a1", owner="ann"), job("a2", owner="bob", cput=9), job("b0", "B", owner="cy")]
    jobs += [job("b1", "B", owner="bob"), job("b2", "B", owner="ann")]
    assert (
        Cycle(policy("round_robin true; fair_share true; unknown_shares 1"), jobs).order == "a1 b0 a2 b2 b1"
    )


def test_group_limits_and_excluded_queues():
    jobs = [job("a", owner="bob"), job("b", "B", owner="cy"), job("c", "B", owner="di"), job("i", "I")]
    jobs.append(job("s", "S"))
    queues = [Queue(name="A"), Queue(name="B", limits=Limits(max_group_run=1)), Queue(name="I")]
    limited = policy("ignore_queue I; ignore_queue S", "max_group_run=2", groups="g 1 root 1; bob 2 g 1")
    cycle = Cycle(limited, jobs, [*queues, Queue(name="S", started=False)], running=[Running("A", "bob", 2)])
    assert cycle.waiting == {
        "a": Reason.SERVER_GROUP,
        "c": Reason.QUEUE_GROUP,
        "i": Reason.QUEUE_IGNORED,
        "s": Reason.QUEUE_STOPPED,
    }


def test_what_is_available_overrides_the_most_for_one_job():
    limits = Limits(resources_available=Resources(ncpus=8, nodect=1), resources_max=Resources(ncpus=1))
    jobs = [job("a", ncpus=4, nodes=1), job("b", nodes=1)]
    cycle = Cycle(policy(), jobs, [Queue(name="A", limits=limits)])
    assert (cycle.order, cycle.waiting) == ("a", {"b": Reason.NODES})


def test_a_whole_node_is_idle_beforehand_and_shared_with_nobody():
    nodes = [Node(name="n1", ncpus=2, load=1), Node(name="n2", ncpus=2)]
    cycle = Cycle(policy(), [job("a", nodes=1), job("b", nodes=1), job("c"), job("d")], nodes=nodes)
    assert (cycle.nodes, cycle.waiting) == ("n2 n1", {"b": Reason.FEW_NODES, "d": Reason.NODES_BUSY})


def test_jobs_wait_while_no_node_is_enrolled():
    assert Cycle(policy(), [job("a", ncpus=99)], nodes=[]).waiting == {"a": Reason.FEW_NODES}


def _fits(job, node):
    return (
        (job.arch is None or job.arch & node.arch)
        and job.host in ("", node.name)
        and node.load + job.ncpus <= node.capacity
        and node.mem_assigned + job.mem <= node.mem
    )


def _place_plainly(jobs, nodes, least_loaded, rotate, position):
    nodes, chosen, failed = list(nodes), [], []
    for each in jobs:
        turn = [(position + 1 + step) % len(nodes) if rotate else step for step in range(len(nodes))]
        fitting = [i for i in turn if nodes[i].in_service and _fits(each, nodes[i])]
        ideal = [i for i in fitting if least_loaded and nodes[i].load + each.ncpus <= nodes[i].ideal]
        if fitting:
            position = min(ideal, key=lambda i: nodes[i].load) if ideal else fitting[0]
            node = nodes[position]
            nodes[position] = replace(
                node, load=node.load + each.ncpus, mem_assigned=node.mem_assigned + each.mem
            )
            chosen.append(node.name)
        elif not any(_fits(each, replace(node, load=0, mem_assigned=0)) for node in nodes):
            failed.append(each.name)
    return " ".join(chosen), failed


def _random_cluster(rng):
    nodes = [
        Node(
            name=f"n{number}",
            ncpus=rng.choice([1, 4, 16]),
            mem=rng.randint(100, 400),
            arch=frozenset(rng.choice("xy")),
            ideal_load=rng.choice([None, 2]),
            load=rng.choice([0, 0, 0.5, 1, 3]),
            mem_assigned=rng.randint(0, 90),
            in_service=rng.random() < 0.9,
        )
        for number in range(rng.randint(1, 12))
    ]
    jobs = [
        job(
            f"j{number}",
            rng.choice("AB"),
            owner=rng.choice("pqr"),
            submitted_at=NOW - 80 + number,
            cput=rng.randint(0, 9),
            ncpus=rng.choice([1, 1, 1, 2, 5, 17]),
            mem=rng.choice([0, rng.randint(1, 60), rng.randint(1, 420)]),
            arch=rng.choice([None, None, frozenset("x")]),
            host=rng.choice(["", "", "", "", "n1"]),
        )
        for number in range(80)
    ]
    return jobs, nodes


@pytest.mark.parametrize("least_loaded", [False, True])
@pytest.mark.parametrize("rotate", [False, True])
def test_nodes_are_chosen_as_by_a_plain_search(least_loaded, rotate):
    rng = random.Random(5)
    for _ in range(100):
        jobs, nodes = _random_cluster(rng)
        jobs, position = [replace(each, queue="A") for each in jobs], rng.randrange(len(nodes))
        balanced = policy(f"load_balancing {least_loaded}; load_balancing_rr {rotate}")
        cycle = Cycle(balanced, jobs, nodes=nodes, node_position=position)
        assert (cycle.nodes, list(cycle.failed)) == _place_plainly(
            jobs, nodes, least_loaded, rotate, position
        )


def test_a_cycle_without_reasons_makes_the_same_starts():
    rng = random.Random(6)
    for _ in range(200):
        jobs, nodes = _random_cluster(rng)
        switches = rng.sample(
            ["round_robin", "by_queue", "strict_fifo", "fair_share", "help_starving_jobs"], 2
        )
        chosen = policy(";".join(f"{name} true" for name in switches) + "; max_starve 70; unknown_shares 1")
        snapshot = Snapshot(now=NOW, queues=[Queue(name="A"), Queue(name="B")], waiting=jobs, nodes=nodes)
        assert run_cycle(chosen, snapshot, explain=False).starts == run_cycle(chosen, snapshot).starts
