"""What an app's earlier batches say of its next one."""

from collections.abc import Container, Sequence
from math import log
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from musterd.learning.model import Pace, Plan, Result
from musterd.learning.run_times import is_credible, measure_ratios

_FAR = 8.0
_WEIGHT_PER_RESULT = 0.3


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
    weight = min(_WEIGHT_PER_RESULT * len(finished), 1.0)
    step = guess * (scale_of(Pace(ratios, fpops=fpops), app) / guess) ** weight
    moved = {name: ratio * step for name, ratio in app.ratios.items()}
    typical = app.typical * step or median(each.elapsed / each.availability / each.fpops for each in finished)
    return replace(app, ratios=ratios | moved, typical=typical, fpops=fpops)
