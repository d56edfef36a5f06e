"""The cost of a scan that must examine every slot: the host accepts the lane, but no job in it.

python benchmarks/scan.py [--slots 100000]
"""

import random
import time

from rig import options, spread

from musterd.boinc.workunits import JobTemplate, encode_job
from musterd.dispatch.feeder_state import Needs
from musterd.model.jobs import JobSpec
from musterd_ext.checks import Candidate, Requester
from musterd_ext.scan import Scan
from musterd_ext.score import Weights
from musterd_ext.slot_writer import SlotWriter
from musterd_ext.slots import SlotArray

parser = options(__doc__, seconds=0.5)
parser.add_argument("--slots", type=int, default=100_000)
arguments = parser.parse_args()

LIMIT = 2e9
MISFITS = {"memory": {"memory": 2 * LIMIT}, "disk": {"disk": 2 * LIMIT}, "deadline": {"deadline": 1.0}}


def nanoseconds_per_slot(misfits: list[dict[str, float]]) -> list[float]:
    templates = [JobTemplate(JobSpec(app_id=1, **misfit), "app", 1) for misfit in misfits]
    rng, slots = random.Random(0), SlotArray.private(arguments.slots)
    jobs = [rng.choice(templates).job(n, f"job_{n}") for n in range(arguments.slots)]
    slot_writer = SlotWriter(slots)
    lane = slot_writer.open_lane(jobs[0], Needs(0, 0, 0, 0, 1e9))
    slot_writer.load(lane, [(job, job.id, 0, encode_job(job)) for job in jobs])
    scan, candidate = (
        Scan(slots, Requester(1, 1, 0.0, LIMIT, 0.0), Weights(priority=1)),
        Candidate(1, 1, 100, 0, LIMIT, 1e-9),
    )
    candidate.delay = 100.0
    figures = []
    for _ in range(arguments.runs):
        began, examined = time.process_time(), 0
        while (took := time.process_time() - began) < arguments.seconds:
            assert scan.take([candidate]) is None and scan.examined == arguments.slots
            examined += scan.examined
        figures.append(1e9 * took / examined)
    return figures


for name, misfit in MISFITS.items():
    print(f"every job fails the {name} check: {spread(nanoseconds_per_slot([misfit]), 2)} ns a slot")
print(
    f"each fails one of them, at random: {spread(nanoseconds_per_slot(list(MISFITS.values())), 2)} ns a slot"
)
