"""Deals the waiting jobs among the feeders of several machines, so that they seldom offer the same one."""

from typing import NamedTuple

PRIME, MULTIPLIER = 65521, 40503
"""They scramble ids, of which a line may hold every second or third."""

HANDOVER_SECONDS = 60


class Part(NamedTuple):
    number: int = 0
    of: int = 1

    def holds(self, job_id: int) -> bool:
        return job_id * MULTIPLIER % PRIME % self.of == self.number

    def at(self, now: float) -> "Part":
        """Parts go round, or the jobs of a machine that no host calls would wait as long as others came."""
        return Part((self.number + int(now / HANDOVER_SECONDS)) % self.of, self.of)


WHOLE = Part()
