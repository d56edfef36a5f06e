"""Plans a batch: how long its jobs take, and how long a host may take over one."""

from math import exp, inf
from statistics import median

from musterd.clock import HOUR
from musterd.learning.model import USUAL_PROCESSORS, BatchView, Pace, Plan
from musterd.learning.run_times import (
    allow_for_unfinished,
    is_credible,
    measure_ratios,
    measure_spread,
    ratios_for,
    run_time,
)

LEAST_SPARE = HOUR / 2
"""A host that is refused stays away for ten minutes or more, so a shorter queue would leave it idle."""
LEAST_PERIOD, LONGEST_PERIOD = 3.0, HOUR

_USUAL_FLOPS = 2e9  # of a core, with the time that it is off
_FEW_HOSTS = 5


def plan_batch(batch: BatchView, earlier: Plan | None, app: Pace, now: float) -> Plan:
    results = [result for result in batch.results if is_credible(result)]
    own, ended = earlier.pace.ratios if earlier else {}, batch.size - batch.open_jobs
    if (
        not own or 2 * ended < batch.size or 20 * batch.waiting > batch.size
    ):  # the last results are the longest
        own = own | allow_for_unfinished(measure_ratios(results), results, batch.running, ended, now)
    ratios = ratios_for(Pace(own), app)
    by_host = {
        each.host_id: run_time(each, ratios) / each.availability / each.fpops for each in batch.running
    }
    for result in results:
        if result.plan_class in ratios:
            by_host[result.host_id] = ratios[result.plan_class] / result.peak_flops / result.availability
    paces = list(by_host.values())
    if len(paces) < _FEW_HOSTS and not own:
        paces += [app.typical or 1 / _USUAL_FLOPS] * (_FEW_HOSTS - len(paces))
    pace = median(paces or [earlier.pace.typical if earlier else 1 / _USUAL_FLOPS])

    typical = pace * batch.fpops
    period = min((now - batch.created_at) / 10, max(typical, LEAST_SPARE) / 4, batch.deadline / 50)
    plan = Plan(
        made_at=now,
        due_at=now + min(max(period, LEAST_PERIOD), LONGEST_PERIOD),
        pace=Pace(own, pace, batch.id),
        spread=measure_spread(results, ratios),
        copies=earlier.copies if earlier else 0,
        waiting=batch.waiting,
        moved_at=now,
    )
    if earlier:
        _follow_uptake(plan, earlier, batch, window=2 * typical + LEAST_SPARE)
    # The longer no host takes a job, the less is asked of one. So no job waits for hosts that do not exist.
    stalled = now - plan.moved_at
    is_choosy = batch.for_any_host and stalled < batch.deadline / 2
    drain = plan.drain
    if batch.others_wait:
        # A host that is refused takes jobs that should have come after these. The first burst of requests
        # overstates the fleet, so the batch is not counted as short unless the fleet could run it so soon.
        processors = USUAL_PROCESSORS * max(batch.active_hosts, 1)
        drain = max(drain, batch.waiting * typical / processors)
    plan.spare = LEAST_SPARE + drain + 2 * stalled if is_choosy else inf
    return plan


def _follow_uptake(plan: Plan, earlier: Plan, batch: BatchView, window: float) -> None:
    plan.taken, plan.span = earlier.taken, earlier.span
    if not earlier.waiting:
        return
    seconds = max(plan.made_at - earlier.made_at, 0.0)
    taken, kept = max(earlier.waiting - batch.waiting, 0), exp(-seconds / window)
    plan.taken, plan.span = kept * plan.taken + taken, kept * plan.span + seconds
    if batch.waiting and not taken:
        plan.moved_at = max([earlier.moved_at, *(task.sent_at for task in batch.running)])
