"""Puts a job that needs another task back in the queue."""

from musterd.lifecycle.bars import bar_of
from musterd.lifecycle.model import Fleet, JobState, Retry
from musterd.lifecycle.retries import Records, plan_tasks
from musterd.model.tasks import Ending, Outcome, Stage, Verdict
from musterd.settings import Settings
from musterd.settings.lifecycle import LifecycleSettings

_RETRIES = (Stage.RETRY, Stage.LAST_RESORT)


def requeue(job: JobState, fleet: Fleet, records: Records, settings: Settings) -> Retry | None:
    """Sets `unsent` and `stage`, or fails the job. Returns what else changes if it needs another task."""
    plan = plan_tasks(job, fleet, records, lambda task: bar_of(settings.dispatch, task.user_id, task.host_id))
    if isinstance(plan.unsent, Ending):
        job.give_up(plan.unsent)
        return None
    if job.stage == Stage.URGENT:
        if not plan.unsent:
            return None  # its extra task stays on offer
        job.unsent = 0
    before, job.unsent = job.unsent, plan.unsent
    if not job.unsent or (job.unsent <= before and job.stage <= Stage.STARTED):
        return None

    rules = settings.lifecycle
    stage, undecided = plan.stage, job.judged(Verdict.INCONCLUSIVE)
    if stage is Stage.LAST_RESORT and job.outstanding:
        stage = Stage.RETRY  # the exclusions cannot be lifted yet
    elif stage is Stage.STARTED and len(undecided) > 1:
        stage = Stage.RETRY
    reserved_for = rules.retry_elsewhere_seconds if plan.stage is Stage.RETRY else None
    if any(user not in plan.barred for user in fleet.trusted_users):
        # Hosts that hoard call most often, so they would get the job again, for another deadline.
        if reserved_for is not None and any(t.outcome == Outcome.NO_REPLY for t in job.tasks.values()):
            stage, reserved_for = Stage.SECOND_OPINION, min(reserved_for, job.spec.deadline)
        elif job.needs_trust and undecided:  # the few trusted hosts may have left
            stage, reserved_for = Stage.SECOND_OPINION, min(rules.second_opinion_seconds, job.spec.deadline)
    boost = _boost(job, rules) if stage in _RETRIES and job.stage not in _RETRIES else 0
    job.stage = stage
    from_scratch = not (job.outstanding or undecided or job.judged(Verdict.PENDING))
    return Retry(
        boost=boost,
        barred=plan.barred,
        keeps_bars=job.outstanding > 0,
        reserved_for=reserved_for,
        unpin=from_scratch and not rules.hr_class_static,
    )


def _boost(job: JobState, rules: LifecycleSettings) -> int:
    if rules.reliable_priority_on_over or any(task.is_error for task in job.tasks.values()):
        return rules.reliable_priority_on_over
    return rules.reliable_priority_on_over_except_error
