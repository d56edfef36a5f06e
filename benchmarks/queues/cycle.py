"""Times one PBS cycle over many waiting cluster jobs, at a quarter, a half and the whole of the given size.

python benchmarks/queues/cycle.py [--jobs 100000] [--nodes 1000] [--runs 5]

The nodes are of mixed sizes and start a quarter full. Every job has a memory request of its own.
"""

import argparse
import random
import statistics
import time

from musterd.clock import DAY
from musterd.queues.cycle import Snapshot, run_cycle
from musterd.queues.model import Limits, Node, Queue, QueuedJob
from musterd.queues.policy import make_policy
from musterd.settings.loader import load_settings

NOW = 1_800_000_000.0
GB = 2**30
POLICIES = {
    "priority, first fit": [],
    "strict order": ["strict_fifo=true", "sort_by=no_sort", "load_balancing=true"],
    "shortest first, least loaded": ["sort_by=shortest_job_first", "load_balancing=true"],
    "round robin of queues and nodes": ["round_robin=true", "load_balancing_rr=true"],
    "starving jobs, least loaded": ["max_starve=12:00:00", "load_balancing=true"],
    "fair share, limits, least loaded": ["fair_share=true", "max_user_run=500", "load_balancing=true"],
}


def make_snapshot(jobs: int, nodes: int) -> Snapshot:
    rng = random.Random(1)
    queues = [
        Queue(name=f"q{n}", priority=n % 3, limits=Limits(max_running=jobs if n < 2 else None))
        for n in range(8)
    ]
    waiting = []
    for number in range(jobs):
        ncpus, walltime = rng.choice([1, 1, 1, 2, 4, 8, 16]), rng.randint(60, 86_400)
        waiting.append(
            QueuedJob(
                id=number,
                queue=rng.choice(queues).name,
                owner=f"owner{rng.randrange(1000)}",
                submitted_at=NOW - DAY * (1 - number / jobs),
                priority=rng.randrange(5),
                cput=ncpus * walltime,
                walltime=walltime,
                ncpus=ncpus,
                mem=ncpus * GB * rng.uniform(0.25, 4),
            )
        )
    sizes = [rng.choice([16, 32, 64]) for _ in range(nodes)]
    return Snapshot(
        now=NOW,
        queues=queues,
        waiting=waiting,
        nodes=[
            Node(name=f"n{n}", ncpus=size, mem=2 * size * GB, ideal_load=0.75 * size, load=size // 4)
            for n, size in enumerate(sizes)
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    snapshots = [make_snapshot(arguments.jobs // part, arguments.nodes // part) for part in (4, 2, 1)]
    print(f"{'policy':33}    jobs  nodes  starts  median ms  least..most")
    for name, overrides in POLICIES.items():
        policy = make_policy(load_settings(None, overrides).queues)
        for snapshot in snapshots:
            times = []
            for _ in range(arguments.runs):
                began = time.perf_counter()
                starts = len(run_cycle(policy, snapshot).starts)
                times.append(1000 * (time.perf_counter() - began))
            print(
                f"{name:33} {len(snapshot.waiting):7} {len(snapshot.nodes or ()):6} {starts:7} "
                f"{statistics.median(times):10.0f}  {min(times):.0f}..{max(times):.0f}"
            )


if __name__ == "__main__":
    main()
