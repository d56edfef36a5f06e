"""Times the fleet simulator on the `volunteers` fleet and the default work.

python benchmarks/synthetic/simulator.py [--hosts 10000] [--days 7] [--runs 3]
"""

import argparse
import statistics
import time

from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.sim.simulation import Scenario, simulate
from musterd.synthetic.sim.work import load_work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    scenario = Scenario(load_fleet("volunteers"), load_work(None), arguments.hosts, arguments.days)
    times = []
    for _ in range(arguments.runs):
        began = time.perf_counter()
        summary = simulate(scenario)
        times.append(time.perf_counter() - began)
    print(f"{summary.requests:,} requests, {summary.tasks:,} tasks, {summary.jobs_done:,} jobs done")
    print(f"median {statistics.median(times):.1f} s   {min(times):.1f}..{max(times):.1f}")


if __name__ == "__main__":
    main()
