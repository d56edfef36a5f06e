"""Plans a batch: how long its jobs take, and how long a host may take over one."""

from math import exp, inf
from statistics import median

from musterd.clock import HOUR
from musterd.learning.app_pace import correction, ratios_for
from musterd.learning.hosts import caution, stretch
from musterd.learning.model import MANY_HOSTS, USUAL_PROCESSORS, BatchView, Pace, Plan, Result, Running
from musterd.learning.run_times import (
    ENOUGH_RESULTS,
    allow_for_unfinished,
    believed,
    measure_ratios,
    measure_spread,
    run_time,
)

_LEAST_SPARE = HOUR / 2
"""Unless hosts poll, one that is refused stays away for ten minutes. A shorter queue would leave it idle."""
LEAST_PERIOD, LONGEST_PERIOD = 3.0, HOUR
USUAL_FACTOR = 2.5

_LOOSE_FACTOR, _FACTOR_FOR_COPIES = 4.0, 1.3
_USUAL_FLOPS = 2e9  # of a core, with the time that it is off
_FEW_HOSTS = 5
_PRIOR_TASKS = 10  # that were not lost, so that one loss does not pass for a rate
_UNWANTED_AFTER = 6 * HOUR
_RESULTS_TO_RELY_ON = 50
_MOST_OFF_PENALTY, _USUAL_TIME_OFF = 6.0, 10 * HOUR


def plan_batch(batch: BatchView, earlier: Plan | None, app: Pace, now: float) -> Plan:
    results = believed(batch.results, batch.active_hosts >= MANY_HOSTS)
    own = earlier.pace.ratios if earlier else {}
    # A batch's last results are those of its longest jobs, and come too late to matter.
    if not own or 2 * batch.ended < batch.size or not batch.is_nearly_sent:
        own = own | allow_for_unfinished(measure_ratios(results), results, batch.running, batch.ended, now)
    ratios = ratios_for(Pace(own, fpops=batch.fpops), app)
    paces = _host_paces(batch.running, results, ratios)
    is_guess = not (own or app.typical) and len(paces) < _FEW_HOSTS
    if not own:
        paces += [app.typical * correction(batch.fpops, app) or 1 / _USUAL_FLOPS] * (_FEW_HOSTS - len(paces))
    pace = median(paces or [earlier.pace.typical if earlier else 1 / _USUAL_FLOPS])

    typical, lost = pace * batch.fpops, earlier.lost if earlier else 0
    period = min(
        (now - batch.created_at) / 10, max(typical, least_spare(batch.absence)) / 4, batch.deadline / 50
    )
    plan = Plan(
        made_at=now,
        due_at=now + min(max(period, LEAST_PERIOD), LONGEST_PERIOD),
        pace=Pace(own, pace, batch.id, lost / (batch.ended + lost + _PRIOR_TASKS), batch.fpops),
        spread=measure_spread(results, ratios),
        copies=earlier.copies if earlier else 0,
        as_declared=not ratios and _most_are_at_work(batch, now),
        lost=lost,
        waiting=batch.waiting,
        moved_at=now,
        offered=batch.waiting + batch.copies,
        retried_at=earlier.retried_at if earlier and batch.retries else now,
    )
    if earlier:
        plan.moved_at = _moved_at(plan, earlier, batch.running, ratios)
        _follow_uptake(plan, earlier, batch, window=2 * typical + least_spare(batch.absence))
    _set_terms(plan, batch, typical)
    if is_guess:  # the whole fleet may be slow
        plan.factor, plan.off_penalty = _LOOSE_FACTOR, 0.0
    return plan


def _most_are_at_work(batch: BatchView, now: float) -> bool:
    """Under a load test all hosts answer at once, and none should be paused for it."""
    answered = {result.host_id for result in batch.results}
    at_work = {task.host_id for task in batch.running if not task.record.computed and now - task.sent_at > 60}
    return len(at_work) >= max(ENOUGH_RESULTS, 2 * len(answered))


def least_spare(absence: float) -> float:
    return min(_LEAST_SPARE, absence)


def _host_paces(running: list[Running], results: list[Result], ratios: dict[str, float]) -> list[float]:
    """Seconds for each fpop, for each host that has had a task."""
    by_host = {each.host_id: run_time(each, ratios) / each.availability / each.fpops for each in running}
    for result in results:
        if result.plan_class in ratios:
            by_host[result.host_id] = ratios[result.plan_class] / result.peak_flops / result.availability
    return [pace for pace in by_host.values() if pace > 0]  # an imported task may have no estimate


def _moved_at(plan: Plan, earlier: Plan, running: list[Running], ratios: dict[str, float]) -> float:
    """A task that only went out because its deadline was waived does not show that better hosts exist."""
    now, moved_at, waived = plan.made_at, earlier.moved_at, 0
    for task in running:
        if task.sent_at >= earlier.made_at:
            slowness = caution(task.availability) * stretch(task.record, task.availability, now)
            if slowness * run_time(task, ratios) / task.availability > task.deadline - task.sent_at:
                waived += 1
            else:
                moved_at = max(moved_at, task.sent_at)
    return moved_at if earlier.offered and plan.offered > max(earlier.offered - waived - 1, 0) else now


def _set_terms(plan: Plan, batch: BatchView, typical: float) -> None:
    drain = plan.drain
    if batch.others_wait:
        # A host that is refused takes jobs that should have come after these. The first burst of requests
        # overstates the fleet, so the batch is not counted as short unless the fleet could run it so soon.
        drain = max(drain, batch.waiting * typical / (USUAL_PROCESSORS * max(batch.active_hosts, 1)))
    spare = least_spare(batch.absence) + drain
    is_unsure = len(batch.results) < _RESULTS_TO_RELY_ON and batch.ended <= len(batch.running)
    if is_unsure and not batch.others_wait:
        spare = min(spare, 2 * typical)  # the estimate may be far too low, so hosts queue only a few
    # The longer no host takes a job, the less is asked of one. So no job waits for hosts that do not exist.
    stalled = plan.made_at - plan.moved_at
    is_shared = batch.for_any_host and batch.active_hosts != 1
    plan.spare = spare + 2 * stalled if is_shared and stalled < batch.deadline / 2 else inf
    is_unwanted = stalled >= _UNWANTED_AFTER and not batch.is_behind
    plan.competes = batch.waiting > 0 and plan.spare < inf and not is_unwanted
    # Hosts that fail or hoard call most often, so they would get most retries.
    has_succeeded = sum(not result.stopped_at for result in batch.results) >= ENOUGH_RESULTS
    retries_waited = plan.made_at - plan.retried_at
    longest_wait = min(max(typical, least_spare(batch.absence)), batch.deadline / 2)
    plan.careful = has_succeeded and retries_waited < longest_wait

    # From 1 if hosts can take the whole batch in one round, to 0 if they need two.
    smallness = min(max(2 - (plan.span + drain) / typical, 0.0), 1.0)
    if batch.others_wait:
        plan.factor = _LOOSE_FACTOR
    else:
        plan.factor = USUAL_FACTOR - smallness if batch.waiting else _FACTOR_FOR_COPIES
    # A host that is switched off in the middle of a short job holds it up for many times its length.
    plan.off_penalty = smallness * min(_MOST_OFF_PENALTY, (_USUAL_TIME_OFF / typical) ** 2)


def _follow_uptake(plan: Plan, earlier: Plan, batch: BatchView, window: float) -> None:
    plan.taken, plan.span = earlier.taken, earlier.span
    if not earlier.waiting:
        return
    seconds = max(plan.made_at - earlier.made_at, 0.0)
    taken, kept = max(earlier.waiting - batch.waiting, 0), exp(-seconds / window)
    plan.taken, plan.span = kept * plan.taken + taken, kept * plan.span + seconds
