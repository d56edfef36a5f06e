"""Partitions the waiting jobs among the feeders of several machines, so that few are cached twice."""

from typing import NamedTuple

PRIME, MULTIPLIER = 65521, 40503
"""They hash job ids, since a job class may hold only every second or third id."""

HANDOVER_SECONDS = 60


class Part(NamedTuple):
    number: int = 0
    of: int = 1

    def holds(self, job_id: int) -> bool:
        return job_id * MULTIPLIER % PRIME % self.of == self.number

    def at(self, now: float) -> "Part":
        """Partitions rotate, or the jobs of a machine that no host contacts could wait for ever."""
        return Part((self.number + int(now / HANDOVER_SECONDS)) % self.of, self.of)


WHOLE = Part()
