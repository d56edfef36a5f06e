"""Compares the dispatch policies and the two deadline checks: the table in docs/guides/simulation.md.

python benchmarks/synthetic/policies.py [--hosts 300] [--days 7] [--seeds 5]

Each cell is the median over the seeds, then the least and the most.
"""

import argparse
import statistics
from itertools import product

from musterd.settings.loader import load_settings
from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.sim.comparison import simulate_all
from musterd.synthetic.sim.simulation import Scenario
from musterd.synthetic.sim.work import load_work

FIGURES = {
    "jobs done": ("jobs_done", ",.0f"),
    "hours to an answer": ("job_hours", ".1f"),
    "deadline misses, %": ("deadline_miss_percent", ".1f"),
    "wasted tasks, %": ("wasted_task_percent", ".1f"),
    "CPU idle, %": ("cpu_idle_percent", ".1f"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", type=int, default=300)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    scene = load_fleet("volunteers"), load_work(None), arguments.hosts, arguments.days
    print(f"| `policy` | Deadline check | {' | '.join(FIGURES)} |\n|---|---|{'---|' * len(FIGURES)}")
    for check, policy in product(("simple", "EDF"), ("score", "array", "matchmaker")):
        settings = load_settings(None, [f"policy={policy}", f"workload_sim={str(check == 'EDF').lower()}"])
        summaries = simulate_all([Scenario(*scene, seed + 1, settings) for seed in range(arguments.seeds)])
        cells = []
        for field, form in FIGURES.values():
            values = [getattr(summary, field) for summary in summaries]
            cells.append(f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})")
        print(f"| `{policy}` | {check} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
