"""Simulates years of the archive, with the erasure code and with plain replication of equal durability.

python benchmarks/archive.py [--files 20] [--years 5] [--seeds 3]
"""

import argparse
from itertools import count
from statistics import mean

from musterd.archive.durability import (
    CHUNK_BYTES,
    DEFAULT_DURABILITY,
    Churn,
    choose_code,
    lazy_code,
    yearly_loss,
)
from musterd.settings.archive import ArchiveSettings
from musterd.synthetic.archive_sim import ArchiveFleet, ArchiveSimulation

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--files", type=int, default=20, help="Each is one stripe of the erasure code.")
parser.add_argument("--years", type=int, default=5)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--durability", type=float, default=DEFAULT_DURABILITY)
arguments = parser.parse_args()

fleet = ArchiveFleet()
churn = Churn(fleet.mean_life_days, ArchiveSettings().archive_silent_days)
erasure = choose_code(fleet.hosts, churn, arguments.durability, CHUNK_BYTES)
# A replica is taken to be the whole file, which favours replication: it has no more stripes to lose.
replicas = (lazy_code(1, chunks) for chunks in count(2))
replication = next(code for code in replicas if yearly_loss(code, churn, 1) <= 1 - arguments.durability)

print("| Code | Overhead | Mean stored | Files lost | Least margin | Repair traffic | Audit traffic |")
print("|---|--:|--:|--:|--:|--:|--:|")
for code in erasure, replication:
    runs = [
        ArchiveSimulation(fleet, code, arguments.files, seed).run(365 * arguments.years)
        for seed in range(arguments.seeds)
    ]
    data = code.needed * arguments.files * arguments.years
    print(
        f"| Any {code.needed} of {code.chunks}, repaired at {code.repair_at} | {code.overhead:.2f} "
        f"| {mean(run.stored for run in runs):.2f} "
        f"| {sum(run.lost_stripes for run in runs)} of {arguments.files * len(runs)} "
        f"| {min(run.least_margin for run in runs)} | {mean(run.repair_chunks for run in runs) / data:.1f} "
        f"| {mean(run.audit_chunks for run in runs) / data:.1f} |"
    )
print("Traffic is in sizes of the archive a year.")
