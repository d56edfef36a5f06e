"""Measures the load tester itself: its peak memory, and its CPU time for each request.

python benchmarks/synthetic/load_tester.py [--hosts 100000] [--workload steady] [--seconds 10] [--runs 3]

Each run has a fresh project, served without its backend. Every host registers and holds its tasks.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys

from musterd.synthetic.demo import demo_project, serving
from musterd.synthetic.load.plan import Workload

TASKS_PER_HOST = {Workload.STEADY: 1, Workload.BULK: 10, Workload.IDLE: 0, Workload.FLEET: 10}
MOST_TASKS_PER_SECOND = 50_000
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(hosts: int, workload: Workload, seconds: int) -> dict[str, float]:
    with demo_project() as demo:
        demo.submit(hosts * TASKS_PER_HOST[workload] + seconds * MOST_TASKS_PER_SECOND)
        with serving(demo.project.folder, "--no-backend") as server:
            command = [
                sys.executable,
                "-m",
                "musterd",
                "loadtest",
                server.url,
                "--json",
                "--workload",
                workload,
            ]
            command += [f"--hosts={hosts}", f"--seconds={seconds}", *(f"--key={key}" for key in demo.keys)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as tester:
                assert tester.stdout
                findings = json.load(tester.stdout)
                _, status, usage = os.wait4(tester.pid, 0)
    if status or findings["registered"] < hosts:
        sys.exit(f"the run was not clean: {findings['registered']} hosts registered, {findings['notes']}")
    return {
        "peak memory, MB": usage.ru_maxrss * RSS_UNIT / 2**20,
        "CPU for each request, µs": findings["tester_cpu_us_per_rpc"],
        "requests a second": findings["rpc_per_s"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--hosts", type=int, default=100_000)
    parser.add_argument("--workload", type=Workload, choices=list(Workload), default=Workload.STEADY)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    runs = [measure(arguments.hosts, arguments.workload, arguments.seconds) for _ in range(arguments.runs)]
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:26} median {statistics.median(values):7.0f}   {min(values):.0f}..{max(values):.0f}")


if __name__ == "__main__":
    main()
