"""Times large submissions, each into a new project on the embedded database, and the listings afterwards.

python benchmarks/submit.py [--jobs 1000000] [--runs 3] [--ways count [list] [api]]
python benchmarks/submit.py --jobs 100000 --runs 5 --ways list-inputs api-inputs

In the last two ways each job has a 1 kB input of its own: a file in a job list, or bytes in Python.
A command's time includes starting and stopping PostgreSQL, and its memory is its peak resident size.
For `api`, a server with one worker runs, and a probe times its answers to other requests meanwhile.
"""

import argparse
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from musterd import Client, Job
from musterd.synthetic.server_process import MUSTERD, ServerProcess, serve_command

INPUT_BYTES = 1024

Figures = dict[str, float]


def run(project: Path, *words: object) -> tuple[str, float, float]:
    """What the command printed, its seconds and its megabytes."""
    began = time.perf_counter()
    command = [*MUSTERD, "-C", project, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"musterd {words[0]} failed")
    return output, time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


@contextmanager
def new_project() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "run.sh").write_text("#!/bin/sh\n")
        run(project, "init", ".")
        run(project, "app", "add", "app", project / "run.sh")
        yield project


def time_command(project: Path, jobs: int, *flags: object) -> Figures:
    _, seconds, megabytes = run(project, "submit", "app", *flags)
    status, status_seconds, _ = run(project, "status", "--json")
    if f'"waiting":{jobs},' not in status:
        sys.exit(f"not every job was stored: {status}")
    return {
        "submit, s": seconds,
        "submit, jobs/s": jobs / seconds,
        "submit, MB": megabytes,
        "status, s": status_seconds,
        "jobs, s": run(project, "jobs", "--after", max(0, jobs - 1000))[1],
    }


def time_count(project: Path, jobs: int) -> Figures:
    return time_command(project, jobs, "--count", jobs)


def time_list(project: Path, jobs: int) -> Figures:
    with (project / "jobs.csv").open("w") as file:
        file.write("name,args\n")
        file.writelines(f"job{index},--seed {index} --steps 1000\n" for index in range(jobs))
    return time_command(project, jobs, "--from", project / "jobs.csv")


def time_list_with_inputs(project: Path, jobs: int) -> Figures:
    (project / "inputs").mkdir()
    with (project / "jobs.csv").open("w") as file:
        file.write("input:in\n")
        for index in range(jobs):
            (project / f"inputs/{index}").write_bytes(os.urandom(INPUT_BYTES))
            file.write(f"inputs/{index}\n")
    os.sync()  # or the submission's commit would wait for these files
    return time_command(project, jobs, "--from", project / "jobs.csv")


def job_with_args(index: int) -> Job:
    return Job(args=f"--seed {index}")


def job_with_input(index: int) -> Job:
    return Job(inputs={"in": os.urandom(INPUT_BYTES)})


def submit_through_api(port: int, token: str, jobs: int, make_job: Callable[[int], Job]) -> float:
    began = time.perf_counter()
    with Client(f"http://127.0.0.1:{port}/", token) as client:
        client.submit("app", map(make_job, range(jobs)))
    return time.perf_counter() - began


def time_results(port: int, token: str, jobs: int) -> float:
    with Client(f"http://127.0.0.1:{port}/", token) as client:
        batch = client.batch(1)
        batch.cancel()
        began = time.perf_counter()
        if sorted(result.id for result in batch.results()) != list(range(1, jobs + 1)):
            sys.exit("not every job was yielded exactly once")
    return time.perf_counter() - began


def time_api(project: Path, jobs: int, make_job: Callable[[int], Job] = job_with_args) -> Figures:
    token = run(project, "token", "add", "benchmark")[0]
    with ServerProcess(serve_command(project, "--workers", 1), project / "serve.log") as server:
        port = server.port
        probe, waits = http.client.HTTPConnection("127.0.0.1", port), []
        probe.request("GET", "/download/none")
        probe.getresponse().read()
        with ProcessPoolExecutor(1) as apart:
            submission = apart.submit(submit_through_api, port, token, jobs, make_job)
            while not submission.done():
                began = time.perf_counter()
                probe.request("GET", "/download/none")
                probe.getresponse().read()
                waits.append(1000 * (time.perf_counter() - began))
                time.sleep(0.01)
        return {
            "submit, s": submission.result(),
            "submit, jobs/s": jobs / submission.result(),
            "probe's median, ms": statistics.median(waits),
            "probe's longest, ms": max(waits),
            "iterating over the cancelled jobs, s": time_results(port, token, jobs),
        }


WAYS = {
    "count": time_count,
    "list": time_list,
    "api": time_api,
    "list-inputs": time_list_with_inputs,
    "api-inputs": partial(time_api, make_job=job_with_input),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["count"])
    arguments = parser.parse_args()
    print(f"{f'{arguments.jobs:,} jobs':52}  median  least..most")
    for way in arguments.ways:
        samples = defaultdict(list)
        for _ in range(arguments.runs):
            with new_project() as project:
                for name, figure in WAYS[way](project, arguments.jobs).items():
                    samples[name].append(figure)
        for name, figures in samples.items():
            spread = f"{min(figures):.1f}..{max(figures):.1f}"
            print(f"{way:11} {name:38} {statistics.median(figures):9.1f}  {spread}", flush=True)


if __name__ == "__main__":
    main()
