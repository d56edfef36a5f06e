"""When each running task should be reported, and when it is probably lost."""

from collections import Counter, defaultdict
from math import ceil, floor

from msgspec import Struct

from musterd.clock import DAY
from musterd.learning.app_pace import ratios_for
from musterd.learning.hosts import REPORT_LAG, stretch
from musterd.learning.model import USUAL_PROCESSORS, BatchView, Pace, Plan, Running
from musterd.learning.run_times import ENOUGH_RESULTS, run_time

_RUNS_IF_SLOW, _RUNS_IF_LATE = 2.0, 0.2  # how far off a report must be, or how late, to be worth a copy
_RUN_MARGIN = 1.2
_LEAST_LAG = 75.0  # a host that has enough work polls about once a minute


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
