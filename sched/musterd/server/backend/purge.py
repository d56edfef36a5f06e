"""Keeps the database at a steady size."""

from musterd.clock import DAY
from musterd.server.backend.duty import Duty, Workplace
from musterd.store.purge import Stretch, purge_page, stretches_to_purge

BATCH = 2000
REST = 10.0


class PurgeDuty(Duty):
    def __init__(self, workplace: Workplace) -> None:
        super().__init__(workplace)
        self._remaining: list[Stretch] = []

    async def step(self) -> float:
        settings, files = self.settings.lifecycle, self.workplace.files
        ended_by = self.workplace.clock() - settings.purge_after_days * DAY
        async with self.workplace.connection() as connection:
            if not self._remaining:
                self._remaining = await stretches_to_purge(connection, ended_by, settings.purge_unfetched)
            if self._remaining:
                stretch = self._remaining.pop()  # one that fails waits for the next round
                if await purge_page(connection, files, stretch, ended_by, BATCH):
                    self._remaining.append(stretch)
        return 0 if self._remaining else REST
