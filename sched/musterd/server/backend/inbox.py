"""Folds reported, lost and overdue tasks into their jobs."""

import time

from musterd.server.backend.duty import Duty
from musterd.store.settle import fold_inbox

BATCH = 2000
IDLE_REST = 0.1
BUSY_REST = 0.2  # lets a batch form, since small ones cost more for each task
REWIND_SECONDS = 1.0


class InboxDuty(Duty):
    """Reads on from the last id, past the index's dead entries, and rewinds for rows that committed late."""

    _after = 0
    _rewind_at = 0.0

    async def step(self) -> float:
        if time.monotonic() >= self._rewind_at:
            self._after, self._rewind_at = 0, time.monotonic() + REWIND_SECONDS
        place = self.workplace
        async with place.connection() as connection:
            ids = await fold_inbox(
                connection, self.settings, place.random, place.clock(), after=self._after, limit=BATCH
            )
        if not ids:
            return IDLE_REST
        self._after = ids[-1]
        return 0 if len(ids) == BATCH else BUSY_REST
