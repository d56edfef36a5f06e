"""Compares queue policies on a Standard Workload Format trace, and times each replay.

python benchmarks/queues/replay.py TRACE [--cpus 128 64]
"""

import argparse
import time
from pathlib import Path

from musterd.queues.policy import make_policy
from musterd.settings.loader import load_settings
from musterd.synthetic.replay import Replay, summarise
from musterd.synthetic.swf import read_trace

POLICIES = [
    "strict_fifo=true",
    "strict_fifo=true backfill=true",
    "sort_by=no_sort",
    "sort_by=shortest_job_first",
    "sort_by=longest_job_first",
    "sort_by=shortest_job_first max_starve=24:00:00",
    "sort_by=shortest_job_first max_starve=24:00:00 backfill=true",
    "fair_share=true",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--cpus", type=int, nargs="+", default=[128, 64])
    arguments = parser.parse_args()
    print("| CPUs | `--set` | Mean wait (s) | Longest wait (s) | Mean slowdown | Utilisation | Replay (s) |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for cpus in arguments.cpus:
        for overrides in POLICIES:
            began = time.perf_counter()
            policy = make_policy(load_settings(None, overrides.split()).queues)
            replay = Replay(read_trace(arguments.trace), cpus, policy)
            replay.run()
            summary = summarise(replay)
            print(
                f"| {cpus} | `{overrides}` | {summary.mean_wait:,.1f} | {summary.max_wait:,.0f} "
                f"| {summary.mean_slowdown:,.2f} | {summary.utilisation:.1%} "
                f"| {time.perf_counter() - began:.1f} |"
            )


if __name__ == "__main__":
    main()
