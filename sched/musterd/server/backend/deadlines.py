"""Gives up waiting for tasks that are past their deadline, and for hosts that leave a reserved task."""

from musterd.server.backend.duty import Duty
from musterd.store.deadlines import time_out_tasks
from musterd.store.reservations import end_reservations

BATCH = 2000
REST = 0.5


class DeadlineDuty(Duty):
    async def step(self) -> float:
        place = self.workplace
        async with place.connection() as connection:
            late = await time_out_tasks(connection, place.clock(), BATCH)
            widened = await end_reservations(connection, self.settings, place.random, place.clock(), BATCH)
        return 0 if BATCH in (late, widened) else REST
