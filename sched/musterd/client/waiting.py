"""Waits for jobs to end."""

import math
import time
from collections.abc import Iterator

from musterd.model import routes
from musterd.model.views import Counts

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_PAUSE_PER_CALL = 5  # counting a million running jobs is slow, and must not keep the database busy


def watch_counts(
    access: routes.Access, chosen: routes.BatchRequest, timeout: float | None
) -> Iterator[Counts]:
    """Yields the counts now and then, until no job waits or runs, or the time is up."""
    end, pause = math.inf if timeout is None else time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        asked = time.monotonic()
        counts = access.ask(routes.COUNTS, chosen)
        now = time.monotonic()
        yield counts
        if not (counts.waiting or counts.running) or now >= end:
            return
        time.sleep(min(max(pause, min(_PAUSE_PER_CALL * (now - asked), 30)), end - now))
        pause = min(2 * pause, _LONGEST_PAUSE)
