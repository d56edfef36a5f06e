"""What a job is worth. Every valid task of the job gets this amount."""

from collections.abc import Mapping, Sequence

from musterd.clock import DAY
from musterd.lifecycle.model import JobState, Task
from musterd.lifecycle.reputation import OUTLIER_FACTOR
from musterd.model.tasks import TrackRecord

CREDIT_PER_FPOP = 200 / (DAY * 1e9)  # a day at 1 GFLOPS earns 200
HALF_LIFE = 7 * DAY  # of recent average credit
_SAMPLES_TO_CLAIM = 10


def _claim(task: Task, record: TrackRecord, estimate: float) -> float:
    """The job's operations, judged by how long this host usually takes. Its benchmarks play no part."""
    if record.speed_samples < _SAMPLES_TO_CLAIM:
        return estimate
    return min(
        max(task.elapsed / record.seconds_per_fpop, estimate / OUTLIER_FACTOR), estimate * OUTLIER_FACTOR
    )


def job_credit(job: JobState, valid: Sequence[Task], records: Mapping[tuple[int, int], TrackRecord]) -> float:
    spec = job.spec
    if spec.credit:
        return spec.credit
    if job.handling.credit == "fixed":
        return spec.fpops * CREDIT_PER_FPOP
    claims = (_claim(task, records[task.host_id, task.version_id], spec.fpops) for task in valid)
    operations = min(spec.fpops_bound, *claims)
    if len(valid) == 1:
        # A lone claim cannot be checked, so long tasks earn only what the host's short ones left over.
        record = records[valid[0].host_id, valid[0].version_id]
        allowed = spec.fpops + record.unclaimed
        operations = min(operations, allowed)
        record.unclaimed = allowed - operations
    return operations * CREDIT_PER_FPOP
