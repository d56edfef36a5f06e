"""Chooses the tasks that will not return in time to help, so that another host gets a copy."""

from collections.abc import Mapping
from math import ceil

from musterd.learning.model import MANY_HOSTS, USUAL_PROCESSORS, BatchView, Pace, Plan, Running
from musterd.learning.outlooks import Outlook, longest_run, outlooks

LAST_SHARE = 0.025
"""Of a batch: its last jobs, whose tasks are copied for being slow. As many again may be copied earlier."""
LAST_SHARE_IF_BUSY = 0.01
_LEAST_LAST = 6  # while no other jobs wait
_LEAST_AT_ONCE, _SHARE_AT_ONCE = 20, 0.1
_PATIENCE_PER_COPY, _PATIENCE_IF_HELD = 1.2, 1.6


def is_in_tail(batch: BatchView, plan: Plan) -> bool:
    """Until then, a copy would not bring the batch's end forward."""
    is_draining = plan.taken >= 1 and plan.drain <= plan.pace.typical * batch.fpops
    return batch.for_any_host and (is_draining or batch.is_nearly_sent)


def _slow_copies_allowed(batch: BatchView, plan: Plan) -> int:
    if not plan.pace.ratios:
        return 0
    if batch.others_wait:
        last = ceil(LAST_SHARE_IF_BUSY * batch.size)
    else:
        last = max(ceil(LAST_SHARE * batch.size), _LEAST_LAST)
    return last if batch.open_jobs <= last else max(0, last - plan.copies)


def _evens_out_queues(batch: BatchView, plan: Plan) -> bool:
    """In a small fleet, one long queue is much of the batch. Its tasks cost nothing if they never start."""
    return 1 < batch.active_hosts < MANY_HOSTS and bool(plan.pace.ratios) and not batch.others_wait


def suspects(batch: BatchView, plan: Plan, app: Pace, now: float) -> dict[int, list[Outlook]]:
    """The jobs for `choose_copies` to choose from."""
    if not is_in_tail(batch, plan):
        return {}
    slow_too = _slow_copies_allowed(batch, plan) > 0 or _evens_out_queues(batch, plan)
    run = longest_run(batch, plan)
    return {
        job_id: tasks
        for job_id, tasks in outlooks(batch, plan, app, now).items()
        if any(not each.is_awaited(now) or (slow_too and each.is_slow(now, run)) for each in tasks)
    }


def _patience(tasks: list[Outlook], needed: int) -> float:
    """A job whose copies do not return either may just be long, above all if their hosts still call."""
    if len(tasks) == needed:
        return 1.0
    still_held = sum(each.task.called_at > each.lost_at for each in tasks)
    return float(_PATIENCE_PER_COPY ** (len(tasks) - needed - 1) * _PATIENCE_IF_HELD**still_held)


def choose_copies(
    batch: BatchView, plan: Plan, jobs: Mapping[int, list[Outlook]], needs: Mapping[int, int], now: float
) -> list[Running]:
    """One task of each job that should get a copy. It counts them in the plan.

    `needs` says how many of its running tasks each job is waiting for, if it may get a copy.
    """
    lost, slow, run = [], [], longest_run(batch, plan)
    for job_id, tasks in jobs.items():
        if not (needed := needs.get(job_id)) or len(tasks) < needed:
            continue
        patience = _patience(tasks, needed)
        awaited = [each for each in tasks if each.is_awaited(now, patience)]
        if len(awaited) < needed:
            lost.append(min(tasks, key=lambda each: each.lost_at))
        elif len(awaited) == needed and len(tasks) <= needed + 1:
            slow += [each for each in awaited if each.is_slow(now, run)][:1]
    lost.sort(key=lambda each: each.lost_at)
    del lost[max(_LEAST_AT_ONCE, int(_SHARE_AT_ONCE * batch.size)) :]
    if len(slow) > _slow_copies_allowed(batch, plan):
        # The batch would still wait for the others, unless they are only queued.
        queued = [each for each in slow if each.starts_at > now + run and _evens_out_queues(batch, plan)]
        room = max(USUAL_PROCESSORS * batch.active_hosts - batch.copies, 0)
        slow = sorted(queued, key=lambda each: -each.starts_at)[:room]
    plan.copies, plan.lost = plan.copies + len(slow), plan.lost + len(lost)
    return [each.task for each in lost + slow]
