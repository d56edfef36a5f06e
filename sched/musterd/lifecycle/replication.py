"""Which results agree, and how many more tasks a job needs."""

from collections.abc import Callable, Collection, Sequence

from musterd.lifecycle.model import JobState, Task, ValidationResult
from musterd.model.limits import MAX_TASKS
from musterd.model.tasks import Ending, Verdict

UNTRUSTED_QUORUM = 3
"""The most results that must agree if a job names no quorum."""
_EXEMPT_FACTOR = 5  # times max_tasks, so that a job ends even if no task counts against it


def consensus(
    candidates: Sequence[Task], quorum: int, validation: ValidationResult, voter: Callable[[Task], int]
) -> Task | None:
    """Once a quorum of results are well-formed: the first that more than half of a quorum match."""
    if len(set(map(voter, candidates))) >= quorum:
        for task in candidates:
            if len({voter(other) for other in candidates if validation.agree(task, other)}) > quorum // 2:
                return task
    return None


def tasks_to_send(job: JobState, exempt: Collection[Task] = ()) -> int | Ending:
    """How many unsent tasks a job with no canonical result needs, or why it can never get one.

    A limit only stops new tasks: the job goes on while those in progress could still complete it.
    `exempt` tasks count against no limit.
    """
    needed, hopeful, limits = _measure(job, exempt)
    for ending, room in limits.items():
        if hopeful + room < needed:
            return ending
    return max(0, min(max(needed, job.spec.replicas) - hopeful, *limits.values()))


def tasks_awaited(job: JobState, exempt: Collection[Task]) -> int:
    """How many of its running tasks a job needs, or 0 if its limits allow no further task."""
    needed, hopeful, limits = _measure(job, exempt)
    return max(0, needed - hopeful + job.outstanding) if all(limits.values()) else 0


def _measure(job: JobState, exempt: Collection[Task]) -> tuple[int, int, dict[Ending, int]]:
    """The results that it needs, those that it has or expects, and the tasks that each limit still allows."""
    spec = job.spec
    undecided = len(job.judged(Verdict.INCONCLUSIVE))
    quorum = job.handling.adaptive_quorum if job.adaptive and undecided else spec.quorum
    needed = max(quorum, undecided + 1)
    hopeful = undecided + len(job.judged(Verdict.PENDING)) + job.outstanding
    least = UNTRUSTED_QUORUM if job.needs_trust and undecided else 0

    errors = sum(task.is_error for task in job.tasks.values()) - sum(task.is_error for task in exempt)
    results = max(spec.max_successes + 1, quorum, least) + sum(not task.failed for task in exempt)
    tasks = max(spec.max_tasks, least)
    tasks = min(tasks + len(exempt), _EXEMPT_FACTOR * tasks, MAX_TASKS)
    limits = {
        Ending.TOO_MANY_ERRORS: 0 if errors > spec.max_errors else needed + spec.replicas,
        Ending.NO_AGREEMENT: max(0, results - hopeful),
        Ending.TOO_MANY_TASKS: max(0, tasks - job.sent),
    }
    return needed, hopeful, limits
