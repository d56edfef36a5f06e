"""Chooses the tasks that will not return in time to help, so that another host gets a copy."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import ceil

from msgspec import Struct

from musterd.clock import DAY
from musterd.learning.hosts import REPORT_LAG, stretch
from musterd.learning.model import USUAL_PROCESSORS, BatchView, Pace, Plan, Running
from musterd.learning.run_times import ENOUGH_RESULTS, ratios_for, run_time

LAST_SHARE = 0.04
"""Of a batch: its last jobs, whose tasks are copied for being slow. No more copies than this are made so."""
LAST_SHARE_IF_BUSY = 0.01
_RUNS_IF_SLOW, _RUNS_IF_LATE = 2.0, 0.2  # how far off a report must be, or how late, to be worth a copy
_LEAST_AT_ONCE, _SHARE_AT_ONCE = 20, 0.1


class Outlook(Struct, gc=False):
    """When a task should be reported."""

    task: Running
    expected_at: float
    lost_at: float
    """Past this, it most likely never will be."""

    def is_awaited(self, now: float, patience: float = 1.0) -> bool:
        return now - self.task.sent_at < patience * (self.lost_at - self.task.sent_at)

    def seconds_left(self, now: float) -> float:
        """A task that is late is likely to be as late again."""
        return abs(self.expected_at - now)


def outlooks(batch: BatchView, plan: Plan, app: Pace, now: float) -> dict[int, list[Outlook]]:
    """By job."""
    ratios, by_job = ratios_for(plan.pace, app), defaultdict(list)
    turnarounds = sorted(result.turnaround for result in batch.results)
    is_known = len(turnarounds) >= ENOUGH_RESULTS
    lag = min(REPORT_LAG, 2 * turnarounds[len(turnarounds) * 9 // 10]) if is_known else REPORT_LAG
    held = Counter(task.host_id for task in batch.running)
    for task in batch.running:
        run, wait = run_time(task, ratios), task.wait
        if task.estimate > 0 and not 0.5 < run / task.estimate < 2:  # the tasks ahead were misjudged too
            wait = min(wait * run / task.estimate, wait + run * held[task.host_id] / USUAL_PROCESSORS)
        factor, allowed = stretch(task.record, task.availability, now), task.deadline - task.sent_at
        wait, run = wait * factor, run * factor / task.availability
        away = min((1 - task.availability) * DAY + lag, allowed / 4)
        patience = 1.5 * (wait + run * plan.spread) + away
        if not is_known:  # the estimate may be far too low
            patience = max(patience, allowed / 4)
        by_job[task.job_id].append(Outlook(task, task.sent_at + wait + run, task.sent_at + patience))
    return by_job


def is_in_tail(batch: BatchView, plan: Plan) -> bool:
    """Until then, a copy would not bring the batch's end forward."""
    is_draining = plan.taken >= 1 and plan.drain <= plan.pace.typical * batch.fpops
    return batch.for_any_host and (is_draining or batch.is_nearly_sent)


def _slow_copies_left(batch: BatchView, plan: Plan) -> int:
    budget = ceil((LAST_SHARE_IF_BUSY if batch.others_wait else LAST_SHARE) * batch.size)
    return max(0, budget - plan.copies) if batch.open_jobs <= budget and plan.pace.ratios else 0


def suspects(batch: BatchView, plan: Plan, app: Pace, now: float) -> dict[int, list[Outlook]]:
    """The jobs for `choose_copies` to choose from."""
    if not is_in_tail(batch, plan):
        return {}
    by_job = outlooks(batch, plan, app, now)
    if _slow_copies_left(batch, plan):
        return by_job
    return {
        job_id: tasks for job_id, tasks in by_job.items() if not all(each.is_awaited(now) for each in tasks)
    }


def choose_copies(
    batch: BatchView, plan: Plan, jobs: Mapping[int, list[Outlook]], needs: Mapping[int, int], now: float
) -> list[Running]:
    """One task of each job that should get a copy. It counts them in `plan.copies`.

    `needs` says how many of its running tasks each job is waiting for, if it may get a copy.
    """
    longest_run = plan.pace.typical * batch.fpops * plan.spread
    lost, slow = [], []
    for job_id, tasks in jobs.items():
        if not (needed := needs.get(job_id)) or len(tasks) < needed:
            continue
        # A job whose copies do not return either may just be long, so each further one waits twice as long.
        patience = 2 ** max(len(tasks) - needed - 1, 0)
        if sum(each.is_awaited(now, patience) for each in tasks) < needed:
            lost.append(min(tasks, key=lambda each: each.lost_at))
        elif len(tasks) == needed:
            last = max(tasks, key=lambda each: each.seconds_left(now))
            worth = longest_run * (_RUNS_IF_LATE if last.expected_at < now else _RUNS_IF_SLOW)
            if last.seconds_left(now) > worth + REPORT_LAG:
                slow.append(last)
    lost.sort(key=lambda each: each.lost_at)
    slow.sort(key=lambda each: -each.seconds_left(now))
    del lost[max(_LEAST_AT_ONCE, int(_SHARE_AT_ONCE * batch.size)) :], slow[_slow_copies_left(batch, plan) :]
    plan.copies += len(slow)
    return [each.task for each in lost + slow]
