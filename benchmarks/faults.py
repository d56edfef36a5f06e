"""Kills, stops and cuts off the parts of a served project under load, then audits what hosts were told.

As root on Linux, the project lies on a small file system of its own, which is filled up too.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.faults.harness import DISK_FAULT, run_faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=204)
    parser.add_argument("--hosts", type=int, default=24)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", metavar="REGEX", help="only the faults whose names match")
    parser.add_argument("--reply-early", action="store_true", help="acknowledge before the commit: must fail")
    parser.add_argument("--log", type=Path, help="where to keep the server's log")
    options = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="musterd-faults-") as folder:
        run = run_faults(
            Path(folder),
            options.faults,
            seed=options.seed,
            hosts=options.hosts,
            only=options.only,
            reply_early=options.reply_early,
            on_fault=lambda name: print(f"{time.monotonic() - began:6.1f} s  {name}", file=sys.stderr),
        )
        outcome = uvloop.run(run)
    if options.log:
        options.log.write_text(outcome.log)
    history = outcome.history
    print(f"{outcome.faults.total()} faults in {time.monotonic() - began:.0f} s, seed {options.seed}")
    for name, count in sorted(outcome.faults.items()):
        print(f"{count:5} {name}")
    if DISK_FAULT not in outcome.faults:
        print("The file system was not filled.")
    print(
        f"{len(history.receivers)} tasks, {len(history.uploads)} uploads, {len(history.acked)} acknowledged"
    )
    print(", ".join(f"{name}: {count}" for name, count in sorted(history.counts.items())))
    print("slowest recovery: {:.1f} s ({})".format(*outcome.slowest_recovery))
    for problem, examples in outcome.problems.items():
        print(f"FAILED: {problem}: {len(examples)}, such as {examples[:5]}")
    print(f"{len(outcome.problems)} problems")
    sys.exit(bool(outcome.problems))


if __name__ == "__main__":
    main()
