"""Cleans up after hosts that never came back, and after commands that were killed."""

import asyncio

from musterd.accounts.bans import free_tasks_of_banned_hosts
from musterd.accounts.host_clones import abandoned_copies
from musterd.accounts.rate_limits import forget_attempts
from musterd.accounts.users import forget_deletions
from musterd.accounts.web_sessions import forget_ended_sessions
from musterd.background import BackgroundTask
from musterd.clock import DAY, HOUR
from musterd.files.stray_files import adopt_strays
from musterd.results.credit import decay_idle_credit
from musterd.results.deadlines import abandon_tasks
from musterd.results.release_tasks import release_tasks

PARTIAL_UPLOAD_SECONDS = 7 * DAY  # a host that returns later starts the file again


class CleanUpTask(BackgroundTask):
    async def step(self) -> float:
        now = self.backend.clock()
        async with self.backend.connection() as connection:
            await abandon_tasks(connection, now - self.settings.lifecycle.overdue_grace_days * DAY)
            await free_tasks_of_banned_hosts(connection, now)
            await release_tasks(connection, await abandoned_copies(connection, now), now)
            await decay_idle_credit(connection, now)
            for forget in forget_attempts, forget_deletions, forget_ended_sessions:
                await forget(connection, now)
        await asyncio.to_thread(self.backend.files.sweep, now - PARTIAL_UPLOAD_SECONDS)
        async with self.backend.connection() as connection:
            await adopt_strays(connection, self.backend.files, now)
        return HOUR
