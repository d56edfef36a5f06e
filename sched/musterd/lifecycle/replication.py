"""Which results agree, and how many more tasks a job needs."""

from collections.abc import Callable, Collection, Sequence

from musterd.lifecycle.model import JobState, Task, ValidationResult
from musterd.model.limits import MAX_TASKS
from musterd.model.tasks import Ending, Verdict

STRANGERS_TO_AGREE = 3
"""The most results that must agree if a job names no quorum."""
_EXCUSED_FACTOR = 5  # times max_tasks, so that a job ends even if no task counts against it


def consensus(
    candidates: Sequence[Task], quorum: int, findings: ValidationResult, voter: Callable[[Task], int]
) -> Task | None:
    """Once there is a quorum of sound results: the first that more than half of a quorum agree with."""
    if len(set(map(voter, candidates))) >= quorum:
        for task in candidates:
            if len({voter(other) for other in candidates if findings.agree(task, other)}) > quorum // 2:
                return task
    return None


def tasks_to_send(job: JobState, excused: Collection[Task] = ()) -> int | Ending:
    """How many unsent tasks a job without an answer should have, or why it can get no answer.

    A limit only stops new tasks: the job lives while those already out could still settle it.
    Tasks that are `excused` count against no limit.
    """
    spec = job.spec
    undecided = len(job.judged(Verdict.INCONCLUSIVE))
    quorum = job.handling.adaptive_quorum if job.adaptive and undecided else spec.quorum
    needed = max(quorum, undecided + 1)
    hopeful = undecided + len(job.judged(Verdict.PENDING)) + job.outstanding
    least = STRANGERS_TO_AGREE if job.needs_trust and undecided else 0

    errors = sum(task.is_error for task in job.tasks.values()) - sum(task.is_error for task in excused)
    results = max(spec.max_successes + 1, quorum, least) + sum(not task.failed for task in excused)
    tasks = max(spec.max_tasks, least)
    tasks = min(tasks + len(excused), _EXCUSED_FACTOR * tasks, MAX_TASKS)
    limits = {
        Ending.TOO_MANY_ERRORS: 0 if errors > spec.max_errors else needed + spec.replicas,
        Ending.NO_AGREEMENT: max(0, results - hopeful),
        Ending.TOO_MANY_TASKS: max(0, tasks - job.sent),
    }
    for ending, room in limits.items():
        if hopeful + room < needed:
            return ending
    return max(0, min(max(needed, spec.replicas) - hopeful, *limits.values()))
