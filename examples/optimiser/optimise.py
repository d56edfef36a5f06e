"""An evolution strategy. Each generation starts from the best point so far, which stays on the server."""

import argparse
import math
import time
from pathlib import Path

from musterd import Client, Job

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url")
parser.add_argument("token_file", type=Path)
parser.add_argument("--generations", type=int, default=10)
parser.add_argument("--size", type=int, default=4, help="jobs in a generation")
options = parser.parse_args()

with Client(options.url, options.token_file.read_text()) as client:
    best, best_score = None, math.inf
    for generation in range(options.generations):
        began, step = time.monotonic(), 2 * 0.8**generation
        start = best.output("point.json") if best else b"[0, 0]"
        jobs = [
            Job(args=f"{generation * options.size + number} {step:.3f}") for number in range(options.size)
        ]
        shared = Job(inputs={"start.json": start}, report_immediately=True)
        for result in client.submit("trial", jobs, shared=shared, name="trial").results():
            if result.state == "done" and (score := float(result.read("score.txt"))) < best_score:
                best, best_score = result, score
        print(f"Generation {generation}: {best_score:.3f} in {time.monotonic() - began:.0f} s", flush=True)
    print("Best point:", best.read("point.json").decode() if best else "none, since every job failed")
