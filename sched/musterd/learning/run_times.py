"""How long a batch's jobs really take, whatever fpops they declare."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median, median_high

from musterd.learning.model import Result, Running

ENOUGH_RESULTS = 3
MOST_SPEED_UP = 250
"""The most that a job may be taken to be shorter than it declares, whatever hosts report."""

_MOST_RATIO = 1e4
_MOST_SPREAD, _ENOUGH_TO_TRIM = 20.0, 6
_OUTLIER = 30.0  # times the median source's mean
_MOST_FROM_A_STRANGER = 15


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
        own = by_class[result.plan_class][result.source]
        if len(own) < _MOST_FROM_A_STRANGER or not result.stranger:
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


def run_time(task: Running, ratios: dict[str, float]) -> float:
    if task.plan_class in ratios and task.peak_flops > 0:
        return task.fpops * ratios[task.plan_class] * task.record.slowness / task.peak_flops
    return task.estimate
