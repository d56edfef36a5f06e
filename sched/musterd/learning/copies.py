"""Chooses the tasks that will not return in time to help, so that another host gets a copy."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import ceil, floor

from msgspec import Struct

from musterd.clock import DAY
from musterd.learning.hosts import REPORT_LAG, stretch
from musterd.learning.model import MANY_HOSTS, USUAL_PROCESSORS, BatchView, Pace, Plan, Running
from musterd.learning.run_times import ENOUGH_RESULTS, ratios_for, run_time

LAST_SHARE = 0.025
"""Of a batch: its last jobs, whose tasks are copied for being slow. As many again may be copied earlier."""
LAST_SHARE_IF_BUSY = 0.01
_LEAST_LAST = 6  # while no other jobs wait
_RUNS_IF_SLOW, _RUNS_IF_LATE = 2.0, 0.2  # how far off a report must be, or how late, to be worth a copy
_LEAST_AT_ONCE, _SHARE_AT_ONCE = 20, 0.1
_RUN_MARGIN = 1.2
_LEAST_LAG = 75.0  # a host that has enough work polls about once a minute
_PATIENCE_PER_COPY, _PATIENCE_IF_HELD = 1.2, 1.6


class Outlook(Struct, gc=False):
    """When a task should be reported."""

    task: Running
    expected_at: float
    lost_at: float
    """Past this, it most likely never will be."""
    starts_at: float
    lag: float
    """How long its host may keep it once it has ended."""

    def is_awaited(self, now: float, patience: float = 1.0) -> bool:
        return now - self.task.sent_at < patience * (self.lost_at - self.task.sent_at)

    def is_slow(self, now: float, longest_run: float) -> bool:
        """Whether another host would return it much sooner. A task that is late is likely to be so again."""
        worth = longest_run * (_RUNS_IF_LATE if self.expected_at < now else _RUNS_IF_SLOW)
        return abs(self.expected_at - now) > worth + self.lag


def outlooks(batch: BatchView, plan: Plan, app: Pace, now: float) -> dict[int, list[Outlook]]:
    """By job."""
    ratios, by_job = ratios_for(plan.pace, app), defaultdict(list)
    turnarounds = sorted(result.turnaround for result in batch.results)
    is_known = len(turnarounds) >= ENOUGH_RESULTS
    poll_lag = min(REPORT_LAG, max(batch.absence, _LEAST_LAG))  # a poll reports too; a silent host is gone
    usual_lag = min(REPORT_LAG, 2 * turnarounds[len(turnarounds) * 9 // 10]) if is_known else REPORT_LAG
    held = Counter(task.host_id for task in batch.running)
    for task in batch.running:
        run, wait = run_time(task, ratios), task.wait
        if task.estimate > 0 and not 0.5 < run / task.estimate < 2:  # the tasks ahead were misjudged too
            wait = min(wait * run / task.estimate, wait + run * held[task.host_id] / USUAL_PROCESSORS)
        factor, allowed = stretch(task.record, task.availability, now), task.deadline - task.sent_at
        wait, run = wait * factor, run * factor
        lag = min(usual_lag, poll_lag) if now - task.called_at > 2 * poll_lag else usual_lag
        away = min((1 - task.availability) * DAY + lag, allowed / 4)
        patience = 1.5 * (wait + run / task.availability * plan.spread) + away
        if not is_known:  # the estimate may be far too low
            patience = max(patience, allowed / 4)
        starts_at = task.sent_at + wait
        expected_at = starts_at + run + _time_off(run, task.availability, now - starts_at - lag)
        by_job[task.job_id].append(Outlook(task, expected_at, task.sent_at + patience, starts_at, poll_lag))
    return by_job


def _time_off(run: float, availability: float, passed: float) -> float:
    """How long a host will be off during a run that has not ended after `passed` seconds.

    Hosts are mostly off for one stretch a day. A run that has outlasted its time has met one more of those.
    """
    stretches, each = run / (availability * DAY), (1 - availability) * DAY
    return each * (ceil(stretches) if passed > _RUN_MARGIN * run + floor(stretches) * each else stretches)


def longest_run(batch: BatchView, plan: Plan) -> float:
    """On the median host."""
    return plan.pace.typical * batch.fpops * plan.spread


def is_in_tail(batch: BatchView, plan: Plan) -> bool:
    """Until then, a copy would not bring the batch's end forward."""
    is_draining = plan.taken >= 1 and plan.drain <= plan.pace.typical * batch.fpops
    return batch.for_any_host and (is_draining or batch.is_nearly_sent)


def _slow_copies_allowed(batch: BatchView, plan: Plan) -> int:
    if not plan.pace.ratios:
        return 0
    share = (
        LAST_SHARE_IF_BUSY * batch.size if batch.others_wait else max(LAST_SHARE * batch.size, _LEAST_LAST)
    )
    last = ceil(share)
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
