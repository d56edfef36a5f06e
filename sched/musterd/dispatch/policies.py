"""The three ways to choose among the jobs that a host can run. Each is only a set of weights for the scan."""

from functools import partial

from msgspec import Struct

from musterd.settings.dispatch import DispatchSettings
from musterd_ext.score import Weights

_ABOVE_ANY_PRIORITY = 1e10
_scores = partial(
    Weights, reliable=_ABOVE_ANY_PRIORITY, started=1, keyword=1, size_equal=5, size_larger=-2, size_smaller=-1
)


class Policy(Struct, frozen=True, kw_only=True):
    weights: Weights
    beta: float
    locality: float
    unselected: float | None
    """For an app that the user did not select but allows. None: only if nothing else was sent."""
    per_gflops: float = 0.0
    resource_by_resource: bool = False
    second_look: Weights | None = None
    """Weights for a second scan, with no limit on slots, for a host that found nothing within the limit."""


def policy_for(settings: DispatchSettings) -> Policy:
    if settings.policy == "array":
        # Each weight outweighs all later ones together, so the scan acts like a series of passes.
        weights = Weights(
            reliable=8000, started=2000, keyword=1, size_equal=50, size_larger=-20, size_smaller=-10
        )
        return Policy(weights=weights, beta=4000, locality=1000, unselected=None)
    if settings.policy == "score":
        return Policy(
            weights=_scores(priority=1), beta=1, locality=10, unselected=-1, resource_by_resource=True
        )
    return Policy(
        weights=_scores(min_slots=settings.mm_min_slots, max_slots=settings.mm_max_slots),
        beta=0,
        locality=10,
        unselected=-1,
        per_gflops=1,
        second_look=_scores(min_slots=1) if settings.mm_max_slots else None,
    )
