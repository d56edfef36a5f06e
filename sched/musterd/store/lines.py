"""Puts submitted jobs in lines: groups that are alike enough to share a lane of the slot array."""

import math

from musterd.protocol.jobs import JobSpec
from musterd.queues.admission import requested_cput
from musterd.store.database import Connection

_KEY = """app_id, queue, owner, version_num, size_class, keywords,
          memory_class, disk_class, cput_class, walltime_class, outputs"""

_FIND = f"""
SELECT id FROM line
WHERE ({_KEY}) = ($1, $2, $3, $4, $5, $6::integer[], $7, $8, $9, $10, $11)
  AND memory <= $12 AND disk <= $13 AND bandwidth <= $14 AND fpops <= $15 AND deadline >= $16
ORDER BY memory DESC, disk DESC, fpops DESC, deadline LIMIT 1
"""
_ADD = f"""
INSERT INTO line ({_KEY}, memory, disk, bandwidth, fpops, deadline)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) RETURNING id
"""
_WIDEN = "UPDATE line SET (memory, disk, bandwidth, fpops, deadline) = ($2, $3, $4, $5, $6) WHERE id = $1"


def _size_class(amount: float) -> int:
    return math.frexp(amount)[1]


class LineBook:
    """Lives for one transaction. A committed line never changes, so submitters never wait for each other."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._made: dict[tuple[object, ...], tuple[int, tuple[float, ...]]] = {}

    async def line_for(self, spec: JobSpec) -> int:
        key = (
            spec.app_id,
            spec.queue,
            spec.owner,
            spec.version_num,
            spec.size_class,
            tuple(sorted(spec.keywords)),
            _size_class(spec.memory),
            _size_class(spec.disk),
            _size_class(requested_cput(spec)),
            _size_class(spec.walltime),
            bool(spec.outputs),
        )
        needs = (spec.memory, spec.disk, spec.bandwidth, spec.fpops, spec.deadline)
        if key in self._made:
            line_id, easiest = self._made[key]
            widened = (*map(min, easiest[:-1], needs), max(easiest[-1], spec.deadline))
            if widened != easiest:
                await self._connection.execute(_WIDEN, line_id, *widened)
                self._made[key] = line_id, widened
            return line_id
        found: int | None = await self._connection.fetchval(_FIND, *key, *needs)
        if found is None:
            found = await self._connection.fetchval(_ADD, *key, *needs)
            self._made[key] = found, needs
        return found
