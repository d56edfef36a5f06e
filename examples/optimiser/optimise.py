"""An evolution strategy. Each generation starts from the best point so far."""

import argparse
import json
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
    best, best_score, best_point = None, math.inf, None
    for generation in range(options.generations):
        began, step = time.monotonic(), 2 * 0.8**generation
        start = best.output("point.json") if best else b'{"point": [0, 0]}'
        jobs = [
            Job(args=f"{generation * options.size + number} {step:.3f}") for number in range(options.size)
        ]
        shared = Job(inputs={"start.json": start}, report_immediately=True)
        for result in client.submit("trial", jobs, shared=shared, name="trial").results():
            if result.state == "done":
                trial = json.loads(result.read("point.json"))
                if trial["score"] < best_score:
                    best, best_score, best_point = result, trial["score"], trial["point"]
        print(f"Generation {generation}: {best_score:.3f} in {time.monotonic() - began:.0f} s", flush=True)
    print("Best point:", best_point or "none, since every job failed")
