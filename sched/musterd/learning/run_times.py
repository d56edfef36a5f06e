"""How long jobs really take, whatever fpops they declare."""

from collections import defaultdict
from collections.abc import Container, Sequence
from math import log
from statistics import fmean, median, median_high

from msgspec import Struct
from msgspec.structs import replace

from musterd.learning.model import Pace, Plan, Result, Running

ENOUGH_RESULTS = 3
MOST_SPEED_UP = 250
"""The most that a job may be taken to be shorter than it declares, whatever hosts report."""

_MOST_RATIO = 1e4
_MOST_SPREAD, _ENOUGH_TO_TRIM = 20.0, 6
_OUTLIER = 30.0  # times the median source's mean
_MOST_FROM_A_STRANGER = 15
_FAR = 8.0
_WEIGHT_PER_RESULT = 0.3


def was_cut(elapsed: float, turnaround: float) -> bool:
    """A host that claims more run time than has passed is cut to that time, which then says nothing."""
    return elapsed >= turnaround * (1 - 1e-6) - 0.002


def is_credible(result: Result) -> bool:
    return result.elapsed > 0 and result.peak_flops > 0 and not was_cut(result.elapsed, result.turnaround)


def believed(results: Sequence[Result], many_hosts: bool) -> list[Result]:
    """The results to learn from. Among many hosts, no one stranger may decide what the others are told."""
    credible = [result for result in results if is_credible(result)]
    if not many_hosts:
        return credible
    by_class: defaultdict[str | None, defaultdict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in credible:
        if (
            len(own := by_class[result.plan_class][result.source]) < _MOST_FROM_A_STRANGER
            or not result.stranger
        ):
            own.append(result)
    kept = []
    for by_source in by_class.values():
        if len(by_source) >= ENOUGH_RESULTS or not all(own[0].stranger for own in by_source.values()):
            means = {source: fmean(map(_ratio, own)) for source, own in by_source.items()}
            least = median_high(means.values()) / _OUTLIER
            kept += [result for source, own in by_source.items() if means[source] >= least for result in own]
    return kept


def measure_ratios(results: Sequence[Result], least: int = ENOUGH_RESULTS) -> dict[str, float]:
    """For each plan class with enough results. Each source counts once, however many it returns.

    Tasks that were stopped count only while too few succeed, and never for more than their bound. So a bound
    that is too short grows once, and a program that never ends is still stopped.
    """
    by_class: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.plan_class is not None:
            by_class[result.plan_class].append(result)
    ratios = {}
    for plan_class, own in by_class.items():
        finished = [result for result in own if not result.stopped_at]
        if len(counted := finished if len(finished) >= least else own) < least:
            continue
        by_source: defaultdict[int, list[float]] = defaultdict(list)
        for result in counted:
            by_source[result.source].append(min(_ratio(result), result.stopped_at or _MOST_RATIO))
        means = [fmean(each) for each in by_source.values()]
        most = _OUTLIER * median(means)
        ratios[plan_class] = max(fmean(min(mean, most) for mean in means), 1 / MOST_SPEED_UP)
    return ratios


def _ratio(result: Result) -> float:
    return result.elapsed * result.peak_flops / result.fpops


def allow_for_unfinished(
    ratios: dict[str, float], results: Sequence[Result], running: Sequence[Running], ended: int, now: float
) -> dict[str, float]:
    """The first results are those of the shortest jobs. Tasks that still run show by how much.

    This is the Kaplan-Meier estimate of the mean, up to the longest result. `ended` counts all results.
    """
    known = [_ratio(each) / ratios[each.plan_class] for each in results if each.plan_class in ratios]
    if not known:
        return ratios
    weight, longest = max(ended / len(known), 1.0), max(known)
    times = [(time, weight) for time in known]
    for task in running:
        if task.plan_class in ratios and (ran := (now - task.sent_at - task.wait) * task.availability) > 0:
            times.append((min(ran * task.peak_flops / task.fpops / ratios[task.plan_class], longest), 0.0))
    left, surviving, mean, last = len(times) + (weight - 1) * len(known), 1.0, 0.0, 0.0
    for time, finished in sorted(times):
        mean, last = mean + surviving * (time - last), time
        surviving *= 1 - finished / left
        left -= finished or 1
    factor = max(mean / fmean(known), 1.0)
    return {name: min(ratio * factor, _MOST_RATIO) for name, ratio in ratios.items()}


def measure_spread(results: Sequence[Result], ratios: dict[str, float]) -> float:
    """How many times the mean the longest jobs take. Before those have ended, the shortest give a hint."""
    times = sorted(_ratio(each) / ratios[each.plan_class] for each in results if each.plan_class in ratios)
    if not times:
        return 1.0
    odd = len(times) >= _ENOUGH_TO_TRIM  # one result at either end may be anything
    long, short = times[-1 - max(len(times) // 50, odd)], times[max(len(times) // 20, odd)]
    return min(max(long, float(short**-0.6), 1.0), _MOST_SPREAD)


def scale_of(batch: Pace, app: Pace) -> float:
    """How many times longer a batch's jobs take than the app's usual ones of the same fpops."""
    shared = [ratio / app.ratios[name] for name, ratio in batch.ratios.items() if name in app.ratios]
    return median(shared) if shared else correction(batch.fpops, app)


def misjudgment(app: Pace) -> float:
    """How many times longer the app's jobs run than they declare, if that is far from 1. Otherwise 1."""
    ratio = min(app.ratios.values(), key=lambda each: abs(log(each)), default=1.0)
    return ratio if is_far_from(ratio, 1.0) else 1.0


def is_far_from(one: float, other: float) -> bool:
    return not other / _FAR < one < other * _FAR


def correction(fpops: float, app: Pace) -> float:
    """The scale for jobs with no results. After a wrong estimate, a big change is taken to put it right."""
    if not (fpops and app.fpops and is_far_from(fpops, app.fpops)):
        return 1.0
    least, most = sorted((1.0, 1 / misjudgment(app)))
    return min(max(app.fpops / fpops, least), most)


def ratios_for(batch: Pace, app: Pace) -> dict[str, float]:
    """The batch's own ratios, and the app's for the plan classes that it has not tried."""
    scale = scale_of(batch, app)
    return {name: ratio * scale for name, ratio in app.ratios.items()} | batch.ratios


class Usual(Struct, frozen=True, gc=False):
    """What a report is compared with, as ratios like those of `Pace`. 0: not known."""

    measured: float = 0.0
    """In its own batch."""
    likely: float = 0.0
    """Or else in its app's other batches, or as declared."""
    spread: float = 1.0


def usual_ratios(plan: Plan | None, app: Pace, plan_class: str | None) -> Usual:
    if plan_class is None:
        return Usual()
    own, spread = (plan.pace, plan.spread) if plan else (Pace(), 1.0)
    likely = ratios_for(own, app).get(plan_class, 1.0 if plan and plan.as_declared else 0.0)
    return Usual(own.ratios.get(plan_class, 0.0), likely, spread)


def run_time(task: Running, ratios: dict[str, float]) -> float:
    if task.plan_class in ratios and task.peak_flops > 0:
        return task.fpops * ratios[task.plan_class] * task.record.slowness / task.peak_flops
    return task.estimate


def follow(app: Pace, batch: Pace, open_batches: Container[int]) -> Pace:
    """The app's pace after news of a batch. It keeps to one batch while that is open.

    Clients apply a version's speed to all the tasks that they hold, so it should not swing between batches.
    """
    if not batch.ratios:
        return app
    if app.ratios and app.batch_id != batch.batch_id and app.batch_id in open_batches:
        scale = scale_of(batch, app)
        untried = {name: ratio / scale for name, ratio in batch.ratios.items()}
        return replace(app, ratios=untried | app.ratios)
    return replace(batch, ratios=ratios_for(batch, app))


def nudge(app: Pace, results: Sequence[Result]) -> Pace:
    """The app's pace after a batch that ended before it had a pace of its own."""
    finished = [result for result in results if is_credible(result) and not result.stopped_at]
    if not (ratios := measure_ratios(finished, 1)):
        return app
    fpops = median(result.fpops for result in finished)
    guess = correction(fpops, app)
    step = guess * (scale_of(Pace(ratios, fpops=fpops), app) / guess) ** min(
        _WEIGHT_PER_RESULT * len(finished), 1.0
    )
    moved = {name: ratio * step for name, ratio in app.ratios.items()}
    typical = app.typical * step or median(each.elapsed / each.availability / each.fpops for each in finished)
    return replace(app, ratios=ratios | moved, typical=typical, fpops=fpops)
