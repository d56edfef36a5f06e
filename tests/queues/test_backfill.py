"""EASY backfill, in single cycles and over whole random workloads."""

import math
import random

import pytest
from msgspec.structs import replace

from musterd.clock import DAY, HOUR
from musterd.queues.calendar import Window
from musterd.queues.cycle import Snapshot, run_cycle
from musterd.queues.model import Limits, Node, Queue, Reason, Resources, Running
from tests.queues.cycles import NOW, Cycle, job, policy

EASY = "by_queue true; strict_fifo true; backfill true"
HALF_FULL = {
    "nodes": [Node(name="n", ncpus=8, load=4)],
    "running": [Running("A", "ann", ncpus=4, nodes=("n",), ends=NOW + HOUR)],
}


def test_jobs_run_if_they_end_in_time_or_use_what_the_reserved_job_leaves():
    jobs = [
        job("wide", ncpus=7),
        job("long pair", ncpus=2, walltime=HOUR + 1),
        job("long"),
        job("long too"),
        job("short", ncpus=2, walltime=HOUR),
    ]
    cycle = Cycle(policy(EASY), jobs, **HALF_FULL)
    assert cycle.order == "long short"
    assert cycle.waiting == {
        "wide": Reason.NODES_BUSY,
        "long pair": Reason.RESERVED,
        "long too": Reason.RESERVED,
    }
    assert Cycle(policy("by_queue true; strict_fifo true"), jobs, **HALF_FULL).order == ""


def test_a_long_job_goes_to_a_node_that_is_not_reserved():
    nodes = [*HALF_FULL["nodes"], Node(name="small", ncpus=2)]
    cycle = Cycle(
        policy(EASY), [job("wide", ncpus=8), job("long")], nodes=nodes, running=HALF_FULL["running"]
    )
    assert (cycle.order, cycle.nodes) == ("long", "small")


def test_a_starving_job_no_longer_drains_the_cluster():
    jobs = [job("short", walltime=60), job("long"), job("old", ncpus=8, submitted_at=NOW - DAY)]
    starving = "by_queue true; help_starving_jobs true; max_starve 1:00:00"
    assert Cycle(policy(starving), jobs, **HALF_FULL).order == ""
    assert Cycle(policy(f"{starving}; backfill true"), jobs, **HALF_FULL).order == "short"


def test_nothing_passes_a_job_that_waits_for_one_without_a_walltime():
    running = [Running("A", "ann", ncpus=4, nodes=("n",))]
    jobs = [job("wide", ncpus=8), job("short", walltime=1)]
    cycle = Cycle(policy(EASY), jobs, nodes=HALF_FULL["nodes"], running=running)
    assert cycle.waiting == {"wide": Reason.NODES_BUSY, "short": Reason.BEHIND}


def test_jobs_use_the_time_before_a_dedicated_window():
    rules = policy(f"{EASY}; dedicated_prefix ded", windows=[Window(NOW + HOUR, NOW + 2 * HOUR)])
    jobs = [job("long", walltime=DAY), job("short", walltime=HOUR)]
    snapshot = Snapshot(now=NOW, queues=[Queue(name="A")], waiting=jobs, nodes=[Node(name="n", ncpus=1)])
    decisions = run_cycle(rules, snapshot)
    assert [start.job.name for start in decisions.starts] == ["short"]
    assert decisions.reserved_start == (jobs[0].id, NOW + 2 * HOUR)
    inside = replace(snapshot, now=NOW + 1.5 * HOUR, waiting=jobs[:1], reserved=decisions.reserved)
    assert run_cycle(rules, inside).reserved == [jobs[0].id]


def random_workload(rng):
    options = rng.sample(["strict_fifo", "by_queue", "round_robin", "fair_share", "load_balancing"], 2)
    config = ";".join(f"{option} true" for option in [*options, "backfill"])
    config += f"; sort_by {rng.choice(['no_sort', 'shortest_job_first', 'high_priority_first'])}"
    config += "; dedicated_prefix ded" + rng.choice(["", "; help_starving_jobs true; max_starve 40"])
    limit = rng.choice([[], ["max_user_run=2"], ["max_running=4"], ["resources_available.ncpus=9"]])
    windows = rng.choice([[], [Window(NOW + 90, NOW + 150), Window(NOW + 300, NOW + 390)]])
    limits = rng.choice([Limits(), Limits(resources_available=Resources(mem=6))])
    queues = [Queue(name="A", limits=limits), Queue(name="B"), Queue(name="ded")]
    jobs = [
        job(
            str(number),
            rng.choice(["A", "A", "B", "ded"] if windows else "AB"),
            owner=rng.choice("xyz"),
            submitted_at=NOW + 4 * number,
            priority=rng.randrange(3),
            ncpus=rng.choice([1, 1, 2, 4, 8]),
            mem=rng.choice([0, 1, 5]),
            nodes=rng.choice([0] * 6 + [1, 2]),
            walltime=(walltime := rng.choice([0, *range(5, 60, 3)])),
            cput=walltime,
        )
        for number in range(40)
    ]
    nodes = [Node(name=f"n{n}", ncpus=rng.choice([4, 8]), mem=8) for n in range(rng.randint(1, 3))]
    return policy(config, *limit, windows=windows), queues, jobs, nodes


def loaded(node, running):
    here = [each for each in running if node.name in each.nodes]
    load, mem = sum(each.ncpus for each in here), sum(each.mem for each in here)
    assert load <= node.ncpus and mem <= node.mem
    return replace(node, load=load, mem_assigned=mem, exclusive=any(each.nodect for each in here))


@pytest.mark.parametrize("first_seed", [0, 50, 100])
def test_no_reserved_start_is_ever_delayed(first_seed):
    kept = passed = 0
    for seed in range(first_seed, first_seed + 50):
        rng = random.Random(seed)
        rules, queues, jobs, nodes = random_workload(rng)
        turns = [
            at for each in rules.calendar.windows for at in (math.nextafter(each.start, math.inf), each.end)
        ]
        events = {*turns, *(each.submitted_at for each in jobs)}
        running, promised, reserved = [], {}, []
        while events:
            events.remove(now := min(events))
            running = [(end, each) for end, each in running if end > now]
            held = [each for _, each in running]
            waiting = [each for each in jobs if each.submitted_at <= now]
            cluster = [loaded(node, held) for node in nodes]
            decisions = run_cycle(
                rules,
                Snapshot(
                    now=now, queues=queues, waiting=waiting, running=held, nodes=cluster, reserved=reserved
                ),
            )
            reserved = decisions.reserved
            for start in decisions.starts:
                each = start.job
                kept += promised.pop(each.id, None) is not None
                passed += bool(promised)
                end = now + rng.choice([each.walltime or 70, rng.randint(1, each.walltime or 70)])
                limit = now + (each.walltime or math.inf)
                share = Running(
                    each.queue, each.owner, 1, each.mem, each.ncpus, each.nodes, start.nodes, limit
                )
                running.append((end, share))
                events.add(end)
            gone = {start.job.id for start in decisions.starts} | decisions.failed.keys()
            jobs = [each for each in jobs if each.id not in gone]
            if decisions.reserved_start:
                job_id, start = decisions.reserved_start
                assert start <= promised.get(job_id, math.inf), seed
                promised[job_id] = start
            assert all(start > now for start in promised.values()), seed
        assert not promised, seed
    assert kept > 200 and passed > 200
