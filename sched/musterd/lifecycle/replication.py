"""Which results agree, and how many more tasks a job needs."""

from collections.abc import Sequence

from musterd.lifecycle.model import Findings, Job, Task
from musterd.protocol.tasks import Ending, Outcome, Verdict


def consensus(candidates: Sequence[Task], quorum: int, findings: Findings) -> Task | None:
    """Once there is a quorum of sound results: the first that more than half of a quorum agree with."""
    if len(candidates) >= quorum:
        for task in candidates:
            if sum(findings.agree(task, other) for other in candidates) > quorum // 2:
                return task
    return None


def errors(job: Job) -> int:
    """A task that timed out, was lost or was aborted says nothing against its job."""
    return sum(
        task.outcome == Outcome.ERROR or task.verdict == Verdict.INVALID for task in job.tasks.values()
    )


def tasks_to_send(job: Job) -> int | Ending:
    """How many unsent tasks a job without an answer should have, or why it can get no answer.

    A limit only stops new tasks: the job lives while those already out could still settle it.
    """
    spec = job.spec
    undecided = len(job.judged(Verdict.INCONCLUSIVE))
    quorum = job.handling.adaptive_quorum if job.adaptive and undecided else spec.quorum
    needed = max(quorum, undecided + 1)
    hopeful = undecided + len(job.judged(Verdict.PENDING)) + job.outstanding
    limits = {
        Ending.TOO_MANY_ERRORS: 0 if errors(job) > spec.max_errors else needed + spec.replicas,
        Ending.NO_AGREEMENT: max(0, max(spec.max_successes + 1, quorum) - hopeful),
        Ending.TOO_MANY_TASKS: max(0, spec.max_tasks - job.sent),
    }
    for ending, room in limits.items():
        if hopeful + room < needed:
            return ending
    return max(0, min(max(needed, spec.replicas) - hopeful, *limits.values()))
