"""The scheduler's rate with the backend off, alone or in turn with another BOINC server.

python benchmarks/rate.py [steady] [bulk] [idle] [--driver FILE] [--peer URL --peer-keys FILE]
"""

import shlex
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from rig import HOSTS, TASKS_PER_RPC, Run, drive, interleave, load_test, options, scratch_rig, spread

MOST_TASKS_PER_SECOND = {"steady": 8000, "bulk": 30_000, "idle": 0}

parser = options(__doc__)
parser.add_argument("workloads", nargs="*", default=list(TASKS_PER_RPC))
parser.add_argument("--driver", type=Path, help="an independent load driver, in place of `musterd loadtest`")
parser.add_argument("--both", action="store_true", help="with --driver: run `musterd loadtest` as well")
parser.add_argument("--concurrency", type=int, default=640)
parser.add_argument("--workers", type=int, default=0, help="0: the server's default")
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
parser.add_argument("--peer", metavar="URL", help="the other server's master URL, on this machine")
parser.add_argument("--peer-keys", type=Path, help="its account keys, one a line")
parser.add_argument("--peer-concurrency", type=int, default=16)
parser.add_argument("--peer-start", default="", help="a command to run, with the workload, before its runs")
parser.add_argument("--peer-stop", default="", help="a command to run after them")
arguments = parser.parse_args()


def measure(workload: str) -> None:
    with scratch_rig() as rig:
        for_a_run = arguments.seconds * MOST_TASKS_PER_SECOND[workload] + HOSTS * TASKS_PER_RPC[workload]
        rig.submit(rig.add_app("app"), int(for_a_run * arguments.runs * (1 + arguments.both)) + 20_000)
        rig.run(lambda connection: connection.execute("VACUUM ANALYZE"))  # or it would come in either's run
        flags = ["--no-backend", f"--workers={arguments.workers}", *(f"--set={s}" for s in arguments.set)]
        cpu: dict[str, list[float]] = defaultdict(list)

        def load(
            driver: Path | None, url: str, keys: Path, name: str, concurrency: int, seconds: float
        ) -> Run:
            pace = f"--concurrency={concurrency}"
            if driver:
                return drive(driver, url, keys, workload, seconds, rig.project.folder / f"{name}.json", pace)
            return load_test(url, keys, workload, seconds, pace)

        def ours(driver: Path | None) -> Run:
            with rig.serving(*flags) as url:
                before = rig.cpu_seconds()
                run = load(driver, url, rig.key_file, "ours", arguments.concurrency, arguments.seconds)
                if driver and not run.details["warmup"]["rpcs"]:
                    for role, seconds in rig.cpu_seconds().items():
                        cpu[role].append(1e6 * (seconds - before[role]) / run.details["rpcs"])
                return run

        def peer(driver: Path | None) -> Run:
            if arguments.peer_start:
                subprocess.run(
                    [*shlex.split(arguments.peer_start), workload], check=True, capture_output=True
                )
            try:
                where = (arguments.peer, arguments.peer_keys, "peer")
                return load(driver, *where, arguments.peer_concurrency, arguments.seconds)
            finally:
                if arguments.peer_stop:
                    subprocess.run(shlex.split(arguments.peer_stop), check=True, capture_output=True)

        sides = {f"{workload}, musterd": lambda: ours(arguments.driver)}
        if arguments.both:
            sides[f"{workload}, musterd under loadtest"] = lambda: ours(None)
        if arguments.peer:
            sides[f"{workload}, peer"] = lambda: peer(arguments.driver)
        first, *others = interleave(sides, arguments.runs).values()
        if arguments.both:
            agreement = [own.rate / other.rate for own, other in zip(others[0], first, strict=True)]
            print(f"  loadtest's rate over the driver's: {spread(agreement, 2)}")
            if arguments.peer:
                print(f"  loadtest on the peer, one clean run: {peer(None).rate:,.0f} a second")
        if cpu:
            print(
                "  µs of CPU a request:", ", ".join(f"{k} {statistics.median(v):.0f}" for k, v in cpu.items())
            )


for name in arguments.workloads:
    measure(name)
