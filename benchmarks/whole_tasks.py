"""Whole tasks a second: a 1 kB input of its own downloaded, a 1 kB output uploaded, validated and deleted.

python benchmarks/whole_tasks.py [--driver FILE] [--peer URL --peer-keys FILE --peer-validated COMMAND]
python benchmarks/whole_tasks.py --sustained --seconds 600

A task counts once it is validated. Settings are the defaults, but that ended jobs are purged at once.
"""

import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import BATCH, MUSTERD, Rig, json_of, options, scratch_rig, spread

SETTINGS = {"purge_after_days": 0, "purge_unfetched": True}
WARM_UP_SECONDS = 4
MOST_TASKS_PER_SECOND = 6000
PERIODS = 10

parser = options(__doc__)
parser.add_argument("--connections", nargs="+", choices=("turn", "call"), default=["turn", "call"])
parser.add_argument("--driver", type=Path, help="an independent load driver, in place of `musterd loadtest`")
parser.add_argument("--concurrency", type=int, default=384)
parser.add_argument("--workers", type=int, default=0, help="0: the server's default")
parser.add_argument("--sustained", action="store_true", help="one long run, with jobs submitted meanwhile")
parser.add_argument("--peer", metavar="URL", help="the other server's master URL, on this machine")
parser.add_argument("--peer-keys", type=Path, help="its account keys, one a line")
parser.add_argument("--peer-concurrency", type=int, default=16)
parser.add_argument("--peer-validated", help="a command that prints how many tasks it has validated")
parser.add_argument("--peer-start", default="true", help="a command to run before each of its runs")
parser.add_argument("--peer-stop", default="true", help="a command to run after each")
arguments = parser.parse_args()


def load(url: str, keys: Path, connections: str, concurrency: int, seconds: float) -> dict:
    flags = [f"--hosts={2 * concurrency}", f"--concurrency={concurrency}", f"--seconds={seconds}"]
    flags += ["--close"] * (connections == "call")
    if arguments.driver:
        return json_of(
            [sys.executable, arguments.driver, f"--url={url}cgi", f"--authenticators={keys}", *flags]
        )
    return json_of([*MUSTERD, "loadtest", url, f"--key-file={keys}", "--workload=files", "--json", *flags])


def measure(count: Callable[[], dict[str, float]], *where: object) -> dict[str, float]:
    """`count` gives the tasks validated so far, and any CPU seconds. It is read under load."""
    with ThreadPoolExecutor() as threads:
        idle = count()["tasks"]
        running = threads.submit(load, *where, WARM_UP_SECONDS + arguments.seconds + 1)
        while count()["tasks"] == idle and not running.done():
            time.sleep(0.3)
        time.sleep(1)
        before, began = count(), time.monotonic()
        time.sleep(arguments.seconds)
        after, seconds = count(), time.monotonic() - began
        if running.done() and running.result():
            sys.exit("the load ended before the measurement did")
        found = running.result()
    tasks = after.pop("tasks") - before["tasks"]
    figures = {"validated a second": tasks / seconds, "sent a second": found["tasks_per_s"]}
    if "latency_ms" in found:
        figures["p99 of requests, ms"] = found["latency_ms"]["p99"]
    figures["empty replies"] = found.get("empty", found.get("empty_replies"))
    cpu = {f"µs a task, {role}": 1e6 * (used - before[role]) / tasks for role, used in after.items()}
    return figures | cpu | ({"µs a task in all": sum(cpu.values())} if cpu else {})


def validated(rig: Rig) -> float:
    """Each job earns 1, and credit outlives the purge."""
    return rig.run(lambda connection: connection.fetchval("SELECT sum(total_credit) FROM account"))


def shell(command: str) -> str:
    return subprocess.run(shlex.split(command), check=True, capture_output=True, text=True).stdout


def ours(rig: Rig, connections: str) -> dict[str, float]:
    with rig.serving(f"--workers={arguments.workers}", **SETTINGS) as url:
        rig.top_up(url, "app", int((WARM_UP_SECONDS + arguments.seconds + 1) * MOST_TASKS_PER_SECOND))
        where = url, rig.key_file, connections, arguments.concurrency
        return measure(lambda: {"tasks": validated(rig)} | rig.cpu_seconds(), *where)


def peer(connections: str) -> dict[str, float]:
    shell(arguments.peer_start)
    try:
        where = arguments.peer, arguments.peer_keys, connections, arguments.peer_concurrency
        return measure(lambda: {"tasks": float(shell(arguments.peer_validated))}, *where)
    finally:
        shell(arguments.peer_stop)


def compare(rig: Rig, connections: str) -> None:
    runs = defaultdict(list)
    for _ in range(arguments.runs):
        runs["musterd"].append(ours(rig, connections))
        if arguments.peer:
            runs["peer"].append(peer(connections))
    print(f"a connection for each {connections}")
    for side, found in runs.items():
        for figure in found[0]:
            print(f"  {side}, {figure}: {spread([run[figure] for run in found])}", flush=True)
    if arguments.peer:
        rates = [[run["validated a second"] for run in found] for found in runs.values()]
        print(f"  ratio: {spread([a / b for a, b in zip(*rates, strict=True)], 1)}", flush=True)


def megabytes_on_disk(rig: Rig) -> float:
    """Without the write-ahead log, whose size PostgreSQL's settings fix."""
    database = rig.run(lambda connection: connection.fetchval("SELECT pg_database_size(current_database())"))
    files = (Path(folder, name) for folder, _, names in os.walk(rig.project.files_folder) for name in names)
    return (database + sum(file.stat().st_size for file in files if file.exists())) / 2**20


def sustain(rig: Rig) -> None:
    with rig.serving(**SETTINGS) as url, ThreadPoolExecutor() as threads:
        rig.top_up(url, "app", 4 * BATCH)
        seconds = WARM_UP_SECONDS + arguments.seconds + 5
        running = threads.submit(
            load, url, rig.key_file, arguments.connections[0], arguments.concurrency, seconds
        )
        time.sleep(WARM_UP_SECONDS)
        start = began = time.monotonic()
        before = validated(rig)
        for period in range(1, PERIODS + 1):
            while time.monotonic() < start + period * arguments.seconds / PERIODS and not running.done():
                rig.top_up(url, "app", 3 * BATCH)
                time.sleep(1)
            after, now = validated(rig), time.monotonic()
            disk, memory = megabytes_on_disk(rig), sum(rig.megabytes().values())
            rate = (after - before) / (now - began)
            print(
                f"{rate:,.0f} validated a second; {disk:,.0f} MB on disk, {memory:,.0f} in memory", flush=True
            )
            before, began = after, now
        found = running.result()
        print("empty replies:", found.get("empty", found.get("empty_replies")), found.get("latency_ms", ""))


with scratch_rig() as rig:
    rig.add_app("app")
    if arguments.sustained:
        sustain(rig)
    else:
        for kind in arguments.connections:
            compare(rig, kind)
