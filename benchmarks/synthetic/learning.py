"""Compares dispatch that learns with BOINC's rules: the tables in docs/guides/learning.md.

python benchmarks/synthetic/learning.py [--hosts 300] [--seeds 5] [--only CASE]...

Each cell is the median over the seeds with `learn = false`, then with `learn = true`.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from musterd.settings.loader import load_settings
from musterd.synthetic.fleet import load_fleet
from musterd.synthetic.sim.comparison import simulate_all
from musterd.synthetic.sim.simulation import Scenario, Summary
from musterd.synthetic.sim.work import Stream, Work, load_work

BATCH_DAYS, MIX_DAYS = 21, 7
CAMPUS, HOUSEHOLDS, OFFICES = (
    str(Path(__file__).with_name(f"{name}.toml")) for name in ("campus", "households", "offices")
)


def batch(jobs: int, hours: float = 2, quorum: int | None = 1, **fields: float) -> Work:
    return Work((Stream(app="app", jobs=jobs, hours=hours, quorum=quorum, **fields),))


def or_end(hours: float | None) -> float:
    """A batch that has not ended counts as ending when the simulation does."""
    return 24 * BATCH_DAYS if hours is None else hours


USUAL = {"3,000 jobs": batch(3000), "300 jobs": batch(300), "default mix": load_work(None)}
OTHER_MIX = (
    Stream(app="short", jobs_per_host=4, every_hours=12, hours=0.75, deadline_days=1, quorum=1, spread=0.3),
    Stream(app="long", jobs_per_host=0.8, every_hours=48, hours=20, deadline_days=4, quorum=2),
)
THIRD_MIX = (
    Stream(app="daily", jobs_per_host=2.5, every_hours=24, hours=3, deadline_days=2, spread=0.4),
    Stream(app="bulk", jobs_per_host=3, every_hours=72, hours=8, deadline_days=5, quorum=1, fpops_factor=0.2),
    Stream(app="small", jobs=40, every_hours=8, hours=1, deadline_days=1, quorum=2),
)
UNTUNED = {
    "5,000 twenty-minute jobs, due in 2 days": batch(5000, 1 / 3, deadline_days=2),
    "800 uneven four-hour jobs, quorum 2, due in 5 days": batch(800, 4, 2, deadline_days=5, spread=0.5),
    "a third mix": Work(THIRD_MIX),
}
OTHERS = {
    "1,500 half-hour jobs, no quorum named, due in 3 days": batch(1500, 0.5, None, deadline_days=3),
    "400 ten-hour jobs, quorum 2, due in 10 days": batch(400, 10, 2, deadline_days=10),
    "another mix": Work(OTHER_MIX),
}
ESTIMATES = {
    f"1,000 jobs of widely varying times, fpops {name}": batch(1000, spread=1, fpops_factor=factor)
    for name, factor in (("right", 1), ("100 times too low", 0.01), ("100 times too high", 100))
}
CASES = {
    "volunteers": ("volunteers", USUAL),
    "hostile": ("hostile", USUAL),
    "campus": (CAMPUS, USUAL | OTHERS),
    "households": (HOUSEHOLDS, USUAL | OTHERS),
    "offices": (OFFICES, USUAL | UNTUNED),
    "estimates": ("volunteers", ESTIMATES),
}

Figure = Callable[[Summary], float]
ALWAYS: dict[str, Figure] = {
    "wasted tasks, %": lambda run: run.wasted_task_percent or 0,
    "wrong answers": lambda run: run.wrong_answers,
}
OF_A_BATCH: dict[str, Figure] = {
    "hours to 90%": lambda run: or_end(run.streams[0].hours_to_90_percent),
    "hours to all": lambda run: or_end(run.streams[0].hours_to_finish),
}
OF_A_MIX: dict[str, Figure] = {
    "jobs done": lambda run: run.jobs_done,
    "misses of vanished hosts, %": lambda run: run.vanished_miss_percent or 0,
    "other misses, %": lambda run: (run.deadline_miss_percent or 0) - (run.vanished_miss_percent or 0),
    "CPU idle, %": lambda run: run.cpu_idle_percent or 0,
}


def cell(figure: Figure, sides: Sequence[Sequence[Summary]]) -> str:
    medians = (statistics.median(map(figure, runs)) for runs in sides)
    return " → ".join(f"{value:,.0f}" if value >= 1000 else f"{value:.3g}" for value in medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=CASES, action="append")
    arguments = parser.parse_args()
    tables: dict[bool, list[list[str]]] = {False: [], True: []}
    for case in arguments.only or CASES:
        fleet, works = CASES[case]
        for name, work in works.items():
            is_mix = len(work.streams) > 1
            scene = load_fleet(fleet), work, arguments.hosts, MIX_DAYS if is_mix else BATCH_DAYS
            sides = [
                simulate_all(
                    [
                        Scenario(*scene, seed + 1, settings, until_ended=not is_mix)
                        for seed in range(arguments.seeds)
                    ]
                )
                for settings in (load_settings(None, [f"learn={on}"]) for on in ("false", "true"))
            ]
            figures = (OF_A_MIX if is_mix else OF_A_BATCH) | ALWAYS
            held = f"{sum(run.forecasts_held for run in sides[1])}/{sum(run.forecasts for run in sides[1])}"
            cells = (cell(figure, sides) for figure in figures.values())
            tables[is_mix].append([f"`{Path(fleet).stem}`", name, *cells, held])
    for is_mix, rows in tables.items():
        head = ["Fleet", "Work", *(OF_A_MIX if is_mix else OF_A_BATCH), *ALWAYS, "forecasts that held"]
        for row in [head, ["---"] * len(head), *rows] if rows else ():
            print(f"| {' | '.join(row)} |")
        print()


if __name__ == "__main__":
    main()
