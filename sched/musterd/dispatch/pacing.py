"""The planner's conclusions, in the form that a request needs them."""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec import Struct

from musterd.boinc.workunits import DispatchJob
from musterd.learning.app_pace import correction, misjudgment, scale_of
from musterd.learning.model import Pace, Plan
from musterd.learning.planning import USUAL_FACTOR, least_spare
from musterd_ext.checks import BatchTable

_ALIKE = 1.5  # a batch within this factor of its app's pace gets no estimates of its own
_NO_BATCH = 2**63 - 1


class AppPacing(Struct, frozen=True):
    pace: Pace
    scales: dict[int, float]
    """By batch: how many times longer its jobs take than `pace` says."""
    is_even: bool
    """No job has another scale than 1."""
    batches: BatchTable
    many_hosts: bool
    off_penalty: float
    """The least of its batches' plans."""
    as_declared: bool
    """In any of them."""

    def scale(self, job: DispatchJob) -> float:
        return self.scales.get(job.batch_id) or correction(job.fpops, self.pace)


def pacing_of(
    paces: Mapping[int, Pace],
    plans: Mapping[int, Sequence[Plan]],
    many_hosts: bool,
    newest: int = _NO_BATCH,
    absence: float = inf,
) -> dict[int, AppPacing]:
    """All by app id. Batches past `newest` are too new to have a plan, and are shared out like small ones."""
    pacing = {}
    for app_id in paces.keys() | plans.keys():
        app, scales, terms = paces.get(app_id, Pace()), {}, []
        for plan in plans.get(app_id, ()):
            batch_id, scale = plan.pace.batch_id, scale_of(plan.pace, app)
            scales[batch_id] = 1.0 if 1 / _ALIKE < scale < _ALIKE else scale
            allowance = plan.factor, plan.spare, plan.careful
            terms.append((batch_id, scales[batch_id], plan.pace.typical, *allowance))
        penalty = min((plan.off_penalty for plan in plans.get(app_id, ())), default=0.0)
        misjudged = misjudgment(app)
        is_even = misjudged == 1 and set(scales.values()) <= {1.0}
        least = min(1.0, 1 / misjudged)  # a new batch's estimate may have been put right
        spare = least_spare(absence) if app.typical else inf
        newer = newest, least, least * app.typical, USUAL_FACTOR, spare, False
        table, as_declared = BatchTable(terms, newer), any(plan.as_declared for plan in plans.get(app_id, ()))
        pacing[app_id] = AppPacing(app, scales, is_even, table, many_hosts, penalty, as_declared)
    return pacing
