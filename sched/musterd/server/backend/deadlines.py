"""Gives up waiting for tasks that are past their deadline."""

from musterd.server.backend.duty import Duty
from musterd.store.deadlines import time_out_tasks

BATCH = 2000
REST = 0.5


class DeadlineDuty(Duty):
    async def step(self) -> float:
        async with self.workplace.connection() as connection:
            count = await time_out_tasks(connection, self.workplace.clock(), BATCH)
        return 0 if count == BATCH else REST
