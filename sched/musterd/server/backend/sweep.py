"""Clears up after hosts that never came back, and commands that were killed."""

import asyncio

from musterd.clock import DAY, HOUR
from musterd.server.backend.duty import Duty
from musterd.store.bans import free_tasks_of_banned_hosts
from musterd.store.deadlines import abandon_tasks
from musterd.store.freed_tasks import release_tasks
from musterd.store.host_copies import abandoned_copies
from musterd.store.records import decay_idle_credit
from musterd.store.strays import adopt_strays

PARTIAL_UPLOAD_SECONDS = 7 * DAY  # a host that returns later starts the file again


class SweepDuty(Duty):
    async def step(self) -> float:
        now = self.workplace.clock()
        async with self.workplace.connection() as connection:
            await abandon_tasks(connection, now - self.settings.lifecycle.overdue_grace_days * DAY)
            await free_tasks_of_banned_hosts(connection, now)
            await release_tasks(connection, await abandoned_copies(connection, now), now)
            await decay_idle_credit(connection, now)
        await asyncio.to_thread(self.workplace.files.sweep, now - PARTIAL_UPLOAD_SECONDS)
        async with self.workplace.connection() as connection:
            await adopt_strays(connection, self.workplace.files, now)
        return HOUR
