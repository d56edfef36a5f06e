"""Whether a job may have a copy of a running task, and who may then get it."""

from musterd.lifecycle.model import JobState
from musterd.lifecycle.replication import tasks_awaited
from musterd.lifecycle.reputation import is_in_doubt
from musterd.lifecycle.retries import Records


def results_awaited(job: JobState, records: Records) -> int:
    """How many of its running tasks it needs. 0 if it may have no copy."""
    if job.ending or job.unsent or job.spec.target is not None:
        return 0
    unsettled = (task for task in job.tasks.values() if task.failed or job.needs_trust)
    exempt = [task for task in unsettled if is_in_doubt(records[task.host_id, task.version_id])]
    return tasks_awaited(job, exempt)


def one_result_settles(job: JobState, is_vouched: bool) -> bool:
    """Then a copy confirms nothing, so it may go to the same user, and its result may differ."""
    return is_vouched if job.needs_trust else job.spec.quorum == 1 and not job.adaptive
