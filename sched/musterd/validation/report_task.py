"""The background task that applies reported, lost and overdue tasks to their jobs."""

import time

from musterd.background import BackendContext, BackgroundTask
from musterd.results.apply_reports import apply_reports

BATCH = 2000
IDLE_INTERVAL = 0.1
BUSY_INTERVAL = 0.2  # lets a batch form, since small ones cost more for each task
REWIND_SECONDS = 1.0


class ReportTask(BackgroundTask):
    """Reads on from the last id, past the index's dead entries.

    It rewinds for rows that committed late or were locked.
    """

    def __init__(self, backend: BackendContext) -> None:
        super().__init__(backend)
        self._after = self._furthest = 0
        self._rewind_at = 0.0
        self._locked_users: set[int] = set()

    def next_due(self) -> str:
        return "SELECT 0 FROM ended_task ORDER BY id LIMIT 1"

    async def step(self) -> float:
        if time.monotonic() >= self._rewind_at:
            self._after, self._rewind_at = 0, time.monotonic() + REWIND_SECONDS
        backend = self.backend
        async with backend.connection() as connection:
            ids = await apply_reports(
                connection,
                self.settings,
                backend.random,
                backend.clock(),
                after=self._after,
                limit=BATCH,
                locked_users=self._locked_users,
            )
        if not ids:
            self._after = 0
            return IDLE_INTERVAL
        self._after = ids[-1]
        if len(ids) == BATCH and self._after <= self._furthest:  # or locked rows could take up all the time
            self._rewind_at = time.monotonic() + REWIND_SECONDS
        self._furthest = max(self._furthest, self._after)
        return 0 if len(ids) == BATCH else BUSY_INTERVAL
