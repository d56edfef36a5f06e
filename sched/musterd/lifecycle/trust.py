"""Whose word settles a job that names no quorum."""

from collections.abc import Callable, Sequence

from musterd.lifecycle.model import Findings, Fleet, Task
from musterd.lifecycle.replication import STRANGERS_TO_AGREE

MANY_USERS = 10
"""With so many to choose from, two strangers who meet on a job may have arranged it."""


def confirmed_answer(
    candidates: Sequence[Task],
    findings: Findings,
    fleet: Fleet,
    voter: Callable[[Task], int],
    is_trusted: Callable[[Task], bool],
) -> Task | None:
    """Two results settle a job if one is trusted. Among many users, or against a trusted one, three must."""
    trusted = [task for task in candidates if is_trusted(task)]
    strangers = STRANGERS_TO_AGREE if trusted or len(fleet.hosts) >= MANY_USERS else 2
    for tasks, needed in ((trusted, 2), (candidates, strangers)):
        for task in tasks:
            if len({voter(other) for other in candidates if findings.agree(task, other)}) >= needed:
                return task
    return None
