"""Times collecting finished jobs with one small output each, by `musterd fetch` and from Python.

    python benchmarks/collect.py [--jobs 100000] [--bytes 1024] [--runs 5] [--ways fetch save read]

`fetch` and `save` (`Batch.save`) end with every file synced, in a new folder. `read` only reads each output.
A run of `fetch` includes the command's start.
"""

import argparse
import asyncio
import os
import shutil
import subprocess
import time

from backend import REPORT_ALL, upload_outputs
from rig import Rig, scratch_rig, spread

from musterd import Client
from musterd.synthetic.server_process import MUSTERD

HOSTS = 100
ADD_HOSTS = f"INSERT INTO host (id, user_id, created_at) SELECT n, n, 0 FROM generate_series(1, {HOSTS}) n"


def run_command(rig: Rig, *words: object) -> str:
    command = [*MUSTERD, "-C", rig.project.folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


async def report_all(connection, content: bytes) -> None:
    await connection.execute(ADD_HOSTS)
    await connection.execute(REPORT_ALL, HOSTS, time.time())
    await upload_outputs(connection, content)


async def wait_until_done(connection, jobs: int) -> None:
    while await connection.fetchval("SELECT done FROM batch_progress") != jobs:
        await asyncio.sleep(0.2)
    await connection.execute("CHECKPOINT")


def collect(rig: Rig, client: Client, way: str, jobs: int, content: bytes) -> float:
    """Results a second. What was collected is checked once the clock has stopped."""
    folder = rig.project.folder / "collected"
    os.sync()
    began = time.perf_counter()
    if way == "fetch":
        run_command(rig, "fetch", folder)
    elif way == "save":
        client.batch(1).save(folder)
    else:
        contents = [result.read("out.txt") for result in client.batch(1).results()]
    seconds = time.perf_counter() - began
    if way != "read":
        contents = [path.read_bytes() for path in folder.glob("*/out.txt")]
        shutil.rmtree(folder)
    if contents != [content] * jobs:
        raise SystemExit(f"{way} did not give every output")
    return jobs / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--bytes", type=int, default=1024, help="of each output, up to 65536")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--ways", nargs="+", choices=(ways := ["fetch", "save", "read"]), default=ways)
    options = parser.parse_args()
    content = os.urandom(options.bytes)
    with scratch_rig() as rig:
        rig.submit(rig.add_app("app"), options.jobs)
        rig.run(lambda connection: report_all(connection, content))
        token = run_command(rig, "token", "add", "benchmark")
        with rig.serving() as url, Client(url, token) as client:
            rig.run(lambda connection: wait_until_done(connection, options.jobs))
            rates = {way: [] for way in options.ways}
            for _ in range(options.runs):
                for way, taken in rates.items():
                    taken.append(collect(rig, client, way, options.jobs, content))
    for way, taken in rates.items():
        print(f"{way}: {spread(taken)} results a second")


if __name__ == "__main__":
    main()
