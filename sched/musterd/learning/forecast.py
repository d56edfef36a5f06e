"""When a batch will end: a range that should hold the end four times in five.

It is the time to send what waits, and then the time for the slowest of the last jobs. The factors were fitted
to simulated batches.
"""

from musterd.learning.copies import outlooks
from musterd.learning.model import BatchView, Pace, Plan
from musterd.learning.planning import LEAST_PERIOD
from musterd.learning.run_times import ENOUGH_RESULTS

_DRAIN_RANGE = 0.85, 1.3
_TAIL_RANGE = 0.41, 1.55
_NARROW_SPREAD = 1.6


def forecast(batch: BatchView, plan: Plan, app: Pace, now: float) -> tuple[float, float] | None:
    """None while nothing shows how long its jobs take, or while some of them are not moving."""
    is_measured = app.ratios or len(batch.results) >= ENOUGH_RESULTS
    if not is_measured or batch.paused or (batch.waiting and plan.taken < 1 and not batch.running):
        return None
    by_job = outlooks(batch, plan, app, now).values()
    patience = sorted(max(0.0, *(each.lost_at - now for each in tasks)) for tasks in by_job) or [0.0]
    longest_run = plan.pace.typical * batch.fpops * plan.spread
    last_jobs = min(batch.open_jobs, len(patience) * 2)  # the more there are, the slower the slowest
    tail = (0.17 * patience[len(patience) * 9 // 10] + 0.85 * longest_run) * last_jobs**0.2
    unsure = max(plan.spread / _NARROW_SPREAD, 1.0) ** 0.5
    return (
        now + _DRAIN_RANGE[0] * plan.drain + _TAIL_RANGE[0] * tail,
        now + _DRAIN_RANGE[1] * plan.drain + _TAIL_RANGE[1] * tail * unsure + LEAST_PERIOD,
    )
