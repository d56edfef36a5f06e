"""The background task that applies reported, lost and overdue tasks to their jobs."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from musterd.background import BackgroundTask
from musterd.results.apply_reports import apply_reports
from musterd.results.work_items import WorkItem
from musterd.validation.outputs import well_formed_jobs

BATCH = 2000
IDLE_INTERVAL = 0.1
BUSY_INTERVAL = 0.2  # lets a batch form, since small ones cost more for each task
REWIND_SECONDS = 1.0
CHECK_SECONDS = 0.5
"""The time allowed for reading a batch's small outputs. The rest become validation work items."""


class ReportTask(BackgroundTask):
    """Reads on from the last id, past the index's dead entries, and rewinds for rows that committed late."""

    _after = 0
    _rewind_at = 0.0
    _checking: asyncio.Future[set[int]] | None = None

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
                check=self._check,
            )
        if not ids:
            return IDLE_INTERVAL
        self._after = ids[-1]
        return 0 if len(ids) == BATCH else BUSY_INTERVAL

    async def _check(self, items: list[WorkItem]) -> Collection[int]:
        """Storage that hangs holds up one batch briefly, and takes one thread."""
        files = self.backend.files
        if files.is_local and (self._checking is None or self._checking.done()):
            until = time.monotonic() + CHECK_SECONDS
            self._checking = asyncio.get_running_loop().run_in_executor(
                None, well_formed_jobs, files, items, until
            )
            with suppress(TimeoutError):
                return await asyncio.wait_for(asyncio.shield(self._checking), 2 * CHECK_SECONDS)
        return ()
