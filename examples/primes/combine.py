"""Has the hosts count the primes below a limit, a range to a job, and adds up their answers."""

import argparse
import math
import sys
from pathlib import Path

from musterd import Client, Job

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url", help="the project's address")
parser.add_argument("token", type=Path, help="the file that holds the token")
parser.add_argument("--limit", type=int, default=10**9)
parser.add_argument("--step", type=int, default=5 * 10**7, help="numbers in each job")
parser.add_argument("--quorum", type=int, help="users whose results are compared")
options = parser.parse_args()
limit, step = options.limit, options.step

divisors = [n for n in range(2, math.isqrt(limit) + 1) if all(n % d for d in range(2, math.isqrt(n) + 1))]
shared = Job(inputs={"divisors.txt": " ".join(map(str, divisors)).encode()}, quorum=options.quorum)
jobs = (Job(args=f"{start} {min(start + step, limit)}") for start in range(0, limit, step))

total = 0
with Client(options.url, options.token.read_text()) as client:
    batch = client.submit("primes", jobs, shared=shared, name="primes")
    print(f"Submitted {batch.total} jobs.", flush=True)
    for result in batch.results():
        if result.state != "done":
            sys.exit(f"{result.name} is {result.state}: see `musterd jobs {result.name}`")
        total += int(result.read("count.txt"))
        print(f"{result.position} of {batch.total}: {result.args}", flush=True)
print(f"There are {total:,} primes below {limit:,}.")
