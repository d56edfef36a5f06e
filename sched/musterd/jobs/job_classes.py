"""Groups submitted jobs into job classes (the table `line`): jobs alike enough to share a lane."""

import math
from collections import Counter
from collections.abc import Collection

from musterd.db.connections import Connection
from musterd.model.jobs import JobSpec
from musterd.queues.admission import requested_cput

_KEY = """app_id, queue, owner, version_num, size_class, keywords,
          memory_class, disk_class, cput_class, walltime_class, outputs"""

_FIND = f"""
SELECT id FROM line
WHERE ({_KEY}) = ($1, $2, $3, $4, $5, $6::integer[], $7, $8, $9, $10, $11)
  AND memory <= $12 AND disk <= $13 AND bandwidth <= $14 AND fpops <= $15 AND deadline >= $16
  AND memory = coalesce($17, memory) AND disk = coalesce($18, disk) AND bandwidth = coalesce($19, bandwidth)
  AND fpops = coalesce($20, fpops) AND deadline = coalesce($21, deadline)
ORDER BY memory DESC, disk DESC, fpops DESC, deadline LIMIT 1
"""
_ADD = f"""
INSERT INTO line ({_KEY}, memory, disk, bandwidth, fpops, deadline)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) RETURNING id
"""
_WIDEN = "UPDATE line SET (memory, disk, bandwidth, fpops, deadline) = ($2, $3, $4, $5, $6) WHERE id = $1"


_COMMON_FROM = 100
_MOST_COMMON_KINDS = 16


def _needs(spec: JobSpec) -> tuple[float, ...]:
    return spec.memory, spec.disk, spec.bandwidth, spec.fpops, spec.deadline


class JobClassFinder:
    """Lives for one transaction. A committed class never changes, so submitters do not block each other."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._made: dict[tuple[object, ...], tuple[int, tuple[float, ...]]] = {}
        self._common: set[tuple[int, float]] = set()
        self._kinds: set[tuple[float | None, ...]] = set()

    def expect(self, specs: Collection[JobSpec]) -> None:
        """Notes the amounts that many of these share, though their other needs differ.

        Such jobs get a class whose bound is exactly that amount. A host that falls just short of it then
        skips the class, instead of searching through all their other needs.
        """
        different = set(map(_needs, specs))
        counts = Counter(amount for needs in different for amount in enumerate(needs))
        least = max(_COMMON_FROM, len(different) // 4)
        self._common = {amount for amount, count in counts.items() if count >= least}

    def _exact_bounds(self, needs: tuple[float, ...]) -> tuple[float | None, ...]:
        kind = tuple(amount if (n, amount) in self._common else None for n, amount in enumerate(needs))
        if len(self._kinds) < _MOST_COMMON_KINDS:
            self._kinds.add(kind)
        return kind if kind in self._kinds else (None,) * len(needs)

    async def class_for(self, spec: JobSpec) -> int:
        key = (
            spec.app_id,
            spec.queue,
            spec.owner,
            spec.version_num,
            spec.size_class,
            tuple(sorted(spec.keywords)),
            # Sizes within one power of two share a class.
            *(math.frexp(size)[1] for size in (spec.memory, spec.disk, requested_cput(spec), spec.walltime)),
            bool(spec.outputs),
        )
        needs = _needs(spec)
        exact = self._exact_bounds(needs)
        if (key, exact) in self._made:
            class_id, easiest = self._made[key, exact]
            widened = (*map(min, easiest[:-1], needs), max(easiest[-1], spec.deadline))
            if widened != easiest:
                await self._connection.execute(_WIDEN, class_id, *widened)
                self._made[key, exact] = class_id, widened
            return class_id
        found: int | None = await self._connection.fetchval(_FIND, *key, *needs, *exact)
        if found is None:
            found = await self._connection.fetchval(_ADD, *key, *needs)
            self._made[key, exact] = found, needs
        return found
