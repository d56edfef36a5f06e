"""Kills, stops and cuts off the parts of served projects under load, then audits what hosts were told.

Several projects share the faults and run side by side, since each mostly waits for its own recovery.
As root on Linux, each lies on a small file system of its own, which is filled up and loses its power too.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.faults.harness import REMOVABLE_SYNCS, Outcome, run_faults

STORAGE = {"folder": ["folder"], "bucket": ["bucket"], "both": ["folder", "bucket"]}


def storage_of(options: argparse.Namespace, number: int) -> str:
    kinds = STORAGE[options.storage]
    return kinds[number % len(kinds)]


def run_project(options: argparse.Namespace, began: float, number: int) -> Outcome:
    def on_fault(name: str) -> None:
        print(f"{time.monotonic() - began:6.1f} s  project {number}: {name}", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="musterd-faults-") as folder:
        run = run_faults(
            Path(folder),
            len(range(number, options.faults, options.projects)),
            seed=options.seed + number,
            hosts=options.hosts,
            only=options.only,
            in_bucket=storage_of(options, number) == "bucket",
            reply_early=options.reply_early,
            without_sync=options.without_sync,
            on_fault=on_fault,
        )
        return uvloop.run(run)


def describe(outcome: Outcome) -> None:
    history = outcome.history
    print(
        f"  {outcome.faults.total()} faults, {len(history.receivers)} tasks, {len(history.uploads)} uploads,"
        f" {len(history.acked)} acknowledged, {outcome.delivered_bytes} bytes fetched and compared"
    )
    print("  " + ", ".join(f"{name}: {count}" for name, count in sorted(history.counts.items())))
    print("  slowest recovery: {:.1f} s ({})".format(*outcome.slowest_recovery))
    if not outcome.is_mounted:
        print("  No file system of its own: it was not filled, and PostgreSQL lost no unsynced write.")
    for problem, examples in outcome.problems.items():
        print(f"  FAILED: {problem}: {len(examples)}, such as {examples[:5]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="in all")
    parser.add_argument("--projects", type=int, default=4)
    parser.add_argument(
        "--storage", choices=STORAGE, default="both", help="a bucket needs SeaweedFS's `weed`"
    )
    parser.add_argument("--hosts", type=int, default=8, help="of each project")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", metavar="REGEX", help="only the faults whose names match")
    parser.add_argument("--reply-early", action="store_true", help="acknowledge before the commit: must fail")
    parser.add_argument("--without-sync", choices=REMOVABLE_SYNCS, help="leave this one out: must fail")
    parser.add_argument("--log", type=Path, help="where to keep the servers' logs")
    options = parser.parse_args()
    if options.storage != "folder" and not shutil.which("weed"):
        parser.error("put SeaweedFS's `weed` on the PATH, or give --storage folder")
    began = time.monotonic()
    with ProcessPoolExecutor(options.projects) as processes:
        outcomes = list(processes.map(partial(run_project, options, began), range(options.projects)))
    if options.log:
        options.log.write_text("\n".join(outcome.log for outcome in outcomes))
    faults = sum((outcome.faults for outcome in outcomes), Counter())
    print(f"{faults.total()} faults in {time.monotonic() - began:.0f} s, seed {options.seed}")
    for name, count in sorted(faults.items()):
        print(f"{count:5} {name}")
    for number, outcome in enumerate(outcomes):
        print(f"Project {number}, with its files in a {storage_of(options, number)}:")
        describe(outcome)
    problems = sum(len(outcome.problems) for outcome in outcomes)
    print(f"{problems} problems")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
