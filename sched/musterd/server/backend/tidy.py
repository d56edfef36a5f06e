"""Deletes inputs after their last job, and outputs that are not their job's answer."""

from musterd.clock import HOUR
from musterd.protocol.tasks import Chore
from musterd.server.backend.duty import Duty
from musterd.store.chores import due_chores
from musterd.store.tidy import delete_unused_inputs, tidy_jobs

BATCH = 2000
REST = 1.0


class TidyDuty(Duty):
    async def step(self) -> float:
        files = self.workplace.files
        ended_by = self.workplace.clock() - self.settings.lifecycle.delete_delay_hours * HOUR
        async with self.workplace.connection() as connection:
            counts = [
                await tidy_jobs(connection, files, app_id, ended_by, BATCH)
                for _, app_id in await due_chores(connection, [Chore.TIDY], ended_by)
            ]
            counts.append(await delete_unused_inputs(connection, files, ended_by, BATCH))
        return 0 if BATCH in counts else REST
