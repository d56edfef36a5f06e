"""How many results must agree for a job that sets no quorum. `rules` decides when one is enough."""

from collections.abc import Callable, Sequence

from musterd.lifecycle.model import Fleet, Task, ValidationResult
from musterd.lifecycle.replication import UNTRUSTED_QUORUM

MANY_USERS = 10
"""With this many users, two untrusted ones who share a job may be colluding."""


def confirmed_result(
    candidates: Sequence[Task],
    validation: ValidationResult,
    fleet: Fleet,
    voter: Callable[[Task], int],
    is_trusted: Callable[[Task], bool],
) -> Task | None:
    """Two matching results suffice if one is trusted. Among many users, or against a trusted one, three.

    Among many users no two overrule a third, or a pair that has gained trust would never lose it.
    """
    trusted, many = [task for task in candidates if is_trusted(task)], len(fleet.hosts) >= MANY_USERS
    is_disputed = many and not all(validation.agree(candidates[0], other) for other in candidates)
    with_trusted = UNTRUSTED_QUORUM if is_disputed else 2
    strangers = UNTRUSTED_QUORUM if trusted or many else 2
    for tasks, needed in ((trusted, with_trusted), (candidates, strangers)):
        for task in tasks:
            if len({voter(other) for other in candidates if validation.agree(task, other)}) >= needed:
                return task
    return None
