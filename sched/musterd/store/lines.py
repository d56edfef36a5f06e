"""Puts submitted jobs in lines: groups that are alike enough to share a lane of the slot array."""

import math

import asyncpg

from musterd.protocol.jobs import JobSpec

_KEY = "app_id, queue, owner, version_num, size_class, keywords, memory_class, disk_class"

_FIND = f"""
SELECT id FROM line
WHERE ({_KEY}) = ($1, $2, $3, $4, $5, $6::integer[], $7, $8)
  AND memory <= $9 AND disk <= $10 AND bandwidth <= $11 AND fpops <= $12 AND deadline >= $13
ORDER BY memory DESC, disk DESC, fpops DESC, deadline LIMIT 1
"""
_ADD = f"""
INSERT INTO line ({_KEY}, memory, disk, bandwidth, fpops, deadline)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) RETURNING id
"""
_WIDEN = """
UPDATE line SET memory = least(memory, $2), disk = least(disk, $3), bandwidth = least(bandwidth, $4),
                fpops = least(fpops, $5), deadline = greatest(deadline, $6)
WHERE id = $1
"""


def _size_class(nbytes: float) -> int:
    return math.frexp(nbytes)[1]


class LineBook:
    """Lives for one transaction. A committed line never changes, so submitters never wait for each other."""

    def __init__(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        self._connection = connection
        self._made: dict[tuple[object, ...], int] = {}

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
        )
        needs = (spec.memory, spec.disk, spec.bandwidth, spec.fpops, spec.deadline)
        if key in self._made:
            await self._connection.execute(_WIDEN, self._made[key], *needs)
            return self._made[key]
        line_id: int | None = await self._connection.fetchval(_FIND, *key, *needs)
        if line_id is None:
            line_id = self._made[key] = await self._connection.fetchval(_ADD, *key, *needs)
        return line_id
