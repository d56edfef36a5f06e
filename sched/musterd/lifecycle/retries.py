"""Who gets a job's next task, and which of its past tasks count against its limits."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from musterd.lifecycle.model import Fleet, JobState, Task
from musterd.lifecycle.replication import tasks_to_send
from musterd.lifecycle.reputation import is_in_doubt
from musterd.model.tasks import Ending, Stage, TrackRecord, Verdict

Records = Mapping[tuple[int, int], TrackRecord]


class Plan(Struct, gc=False):
    unsent: int | Ending
    stage: Stage
    barred: list[int]


def plan_tasks(job: JobState, fleet: Fleet, records: Records, bar: Callable[[Task], int]) -> Plan:
    """A failed job goes to another user, else to another host, and only as a last resort back."""

    def in_doubt(task: Task) -> bool:
        return is_in_doubt(records[task.host_id, task.version_id])

    def proven_host(task: Task) -> int | None:
        return task.host_id if records[task.host_id, task.version_id].succeeded_at else None

    failed = [task for task in job.tasks.values() if task.failed]
    waiting = job.judged(Verdict.PENDING, Verdict.INCONCLUSIVE)
    with_results = [entry for task in waiting if (entry := bar(task))]
    doubtful = [task for task in waiting if job.needs_trust and in_doubt(task)]
    if not failed:
        return Plan(tasks_to_send(job, doubtful), Stage.STARTED, with_results)

    sent = [task for task in failed if task.host_id]  # an import fills gaps with tasks that no host had
    hosts = [-task.host_id for task in sent]
    choices: list[tuple[list[int], Callable[[Task], int | None]]] = [
        ([bar(task) or -task.host_id for task in sent], lambda task: task.user_id),
        (hosts, proven_host),
        ([-task.host_id for task in sent if task.is_error or in_doubt(task)], proven_host),
    ]
    for kept_out, witness in choices:
        if kept_out and fleet.has_others(barred := list(dict.fromkeys(with_results + kept_out))):
            credible = [task for task in failed if not in_doubt(task)]
            if job.needs_trust:  # more tasks mean more chance failures, so each result offsets one
                credible = credible[len(waiting) :]
            return Plan(
                tasks_to_send(job, doubtful + _exempt(failed, credible, witness)), Stage.RETRY, barred
            )

    unsent = tasks_to_send(job, doubtful)
    if isinstance(unsent, Ending) and waiting:  # it has run somewhere, so it waits for a host to come
        return Plan(
            tasks_to_send(job, doubtful + failed), Stage.RETRY, list(dict.fromkeys(with_results + hosts))
        )
    return Plan(unsent, Stage.LAST_RESORT, with_results)


def _exempt(failed: list[Task], credible: list[Task], witness: Callable[[Task], int | None]) -> list[Task]:
    """How many failures are exempt from the limits. Each independent host counts once, a lone one never."""
    counted = {witness(task): task.replica for task in sorted(credible, key=lambda task: task.is_error)}
    counted.pop(None, None)
    return [task for task in failed if len(counted) < 2 or task.replica not in counted.values()]
