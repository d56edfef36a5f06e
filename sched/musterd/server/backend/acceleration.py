"""Sends the last jobs of a batch to fast, reliable hosts as well."""

from musterd.server.backend.duty import Duty
from musterd.store.acceleration import accelerate_batches

REST = 5.0


class AccelerationDuty(Duty):
    async def step(self) -> float:
        async with self.workplace.connection() as connection:
            await accelerate_batches(connection, self.settings.lifecycle.batch_accel_fraction)
        return REST
