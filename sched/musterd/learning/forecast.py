"""When a batch will end: a range that should hold the end four times in five.

Each end of the range is a weighted sum of a few times. The weights come from a quantile regression on
simulated batches, of fleets and work that were mostly drawn at random. Other rules for sharing out or for
copies need other weights.
"""

from math import log

from musterd.learning.app_pace import is_far_from, misjudgment
from musterd.learning.model import BatchView, Pace, Plan
from musterd.learning.outlooks import longest_run, outlooks
from musterd.learning.planning import LEAST_PERIOD
from musterd.learning.run_times import ENOUGH_RESULTS, is_credible

_NARROW_SPREAD = 1.5


def forecast(batch: BatchView, plan: Plan, app: Pace, now: float) -> tuple[float, float] | None:
    """None while nothing shows how long its jobs take, or while some of them are not moving."""
    if not _is_measured(batch, plan, app) or batch.paused:
        return None
    if batch.waiting and plan.taken < 1 and not batch.running:
        return None
    jobs = outlooks(batch, plan, app, now).values()
    last_report = max((abs(each.expected_at - now) for tasks in jobs for each in tasks), default=0.0)
    until_lost = sorted(max(0.0, *(each.lost_at - now for each in tasks)) for tasks in jobs) or [0.0]
    last_jobs = min(batch.open_jobs, 2 * len(jobs) + 1)  # the more there are, the slower the slowest
    unseen = len(batch.running) / (len(batch.running) + batch.ended + 1)
    typical, loss = plan.pace.typical * batch.fpops, max(plan.pace.loss, app.loss)
    terms = (
        (0.85, 1.3, plan.drain),
        (0.6, 0.7, min(plan.drain, 3 * typical)),  # hosts take jobs faster at first, to fill their buffers
        (0.03, 0.55, last_report),
        (0.49, 0.87, last_report * unseen),
        (0.21, 0.28, longest_run(batch, plan) * log(last_jobs)),
        (0.0, 3.5, typical * max(plan.spread - _NARROW_SPREAD, 0.0) * unseen * log(last_jobs + 1)),
        (0.0, 0.14, until_lost[-1]),
        (0.0, 0.08, until_lost[(len(until_lost) - 1) * 9 // 10] * log(last_jobs)),
        (0.14, 0.51, last_report * loss * log(last_jobs + 1)),
    )
    return (
        now + sum(least * seconds for least, _, seconds in terms),
        now + sum(most * seconds for _, most, seconds in terms) + LEAST_PERIOD,
    )


def _is_measured(batch: BatchView, plan: Plan, app: Pace) -> bool:
    if plan.pace.ratios:
        return True
    if app.ratios:  # after a wrong estimate, another one may mean anything
        return misjudgment(app) == 1 or not is_far_from(batch.fpops, app.fpops or batch.fpops)
    # Hosts that give no credible run times, such as the load tester's, leave only the declared ones.
    return len(batch.results) >= ENOUGH_RESULTS and not any(map(is_credible, batch.results))
