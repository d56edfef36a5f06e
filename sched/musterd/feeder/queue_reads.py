"""The feeder's queries. Each uses the index of waiting jobs, so its cost does not grow with the backlog."""

from collections.abc import Collection, Mapping, Sequence

import asyncpg

from musterd.boinc.workunits import DispatchJob
from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import JobClass, Needs, Position, Subqueue, SubqueueKey
from musterd.dispatch.partitions import MULTIPLIER, PRIME, WHOLE, Part
from musterd.jobs.waiting import COLUMNS, JobReader

_WAITING = "unsent > 0 AND NOT held AND target IS NULL"
_SUBQUEUE = "line_id, stage, hr_class, version_id"
_IN_SUBQUEUE = f"{_WAITING} AND ({_SUBQUEUE}) = (s.line, s.job_stage, s.class, s.version) {{in_part}}"
_SUBQUEUES = """
unnest($1::bigint[], $2::smallint[], $3::integer[], $4::bigint[], $5::integer[], $6::integer[],
       $7::integer[], $8::bigint[], $9::integer[])
WITH ORDINALITY s (line, job_stage, class, version, first_place, last_place, at_place, at_id, most, n)
"""

# A band is the places (negated priorities) that agree in their four leading bits, so a job class has a few
# hundred at most.
_SPAN = "((1 << greatest(0, length(ltrim(greatest(place, ~place)::bit(32)::text, '0')) - 4)) - 1)"
_BAND = f"place & ~{_SPAN} AS first_place, place | {_SPAN} AS last_place"
# A skip scan: one index look-up for each subqueue.
_SKIP_SCAN = f"""
WITH RECURSIVE head AS (
    (SELECT {_SUBQUEUE}, {{columns}} FROM open_job WHERE {_WAITING} ORDER BY {_SUBQUEUE}, place, id LIMIT 1)
    UNION ALL
    SELECT following.* FROM head h, LATERAL (
        SELECT {_SUBQUEUE}, {{columns}} FROM open_job
        WHERE {_WAITING} AND ({_SUBQUEUE}{{key}}) > (h.line_id, h.stage, h.hr_class, h.version_id{{after}})
        ORDER BY {_SUBQUEUE}, place, id LIMIT 1
    ) following
)
SELECT * FROM head
"""
_FIRST_JOBS = _SKIP_SCAN.format(columns="place, id", key="", after="")
_FIRST_JOBS_BY_PRIORITY = _SKIP_SCAN.format(
    columns=f"{_BAND}, place, id", key=", place", after=", h.last_place"
)
_JOB_CLASSES = """
SELECT id, app_id, queue, owner, version_num, size_class, keywords, memory_class, disk_class,
       memory, disk, bandwidth, fpops, deadline, outputs
FROM line WHERE id = ANY ($1::bigint[])
"""
_ONWARD = f"""
SELECT n, {COLUMNS} FROM {_SUBQUEUES}, LATERAL (
    SELECT * FROM open_job WHERE {_IN_SUBQUEUE} AND (place, id) > (at_place, at_id) AND place <= last_place
    ORDER BY place, id LIMIT most
) o JOIN job ON job.id = ANY (ARRAY[o.id])
"""
_GAPS = f"""
SELECT n, {COLUMNS} FROM {_SUBQUEUES}, LATERAL (
    SELECT * FROM open_job
    WHERE {_IN_SUBQUEUE} AND place >= first_place AND (place, id) <= (at_place, at_id)
      AND id NOT IN (SELECT unnest($10::bigint[]))
    ORDER BY place, id LIMIT most
) o JOIN job ON job.id = ANY (ARRAY[o.id])
"""
_NAMED = f"""
SELECT n, {COLUMNS}
FROM unnest($1::bigint[], $2::smallint[], $3::integer[], $4::bigint[], $5::bigint[], $6::integer[])
    s (line, job_stage, class, version, job_id, n),
    LATERAL (SELECT * FROM open_job WHERE id = job_id OFFSET 0) o JOIN job ON job.id = ANY (ARRAY[o.id])
WHERE {_WAITING} AND ({_SUBQUEUE}) = (s.line, s.job_stage, s.class, s.version)
"""
_STILL_WAITING = "SELECT id FROM open_job WHERE id = ANY ($1::bigint[]) AND unsent + 0 > 0"  # by primary key


async def read_first_jobs(connection: Connection, *, by_priority: bool) -> dict[SubqueueKey, Position]:
    rows = await connection.fetch(_FIRST_JOBS_BY_PRIORITY if by_priority else _FIRST_JOBS)
    return {SubqueueKey(*row[:-2]): (row[-2], row[-1]) for row in rows}


async def read_job_classes(connection: Connection, class_ids: Collection[int]) -> dict[int, JobClass]:
    rows = await connection.fetch(_JOB_CLASSES, list(class_ids))
    return {r[0]: JobClass(*r[:6], tuple(r[6]), r[7], r[8], Needs(*r[9:14]), r[14]) for r in rows}  # type: ignore[call-arg]


async def find_taken(connection: Connection, job_ids: Collection[int]) -> set[int]:
    return set(job_ids) - {row[0] for row in await connection.fetch(_STILL_WAITING, list(job_ids))}


class SubqueueReader:
    """Each read returns the jobs of each subqueue, in dispatch order."""

    def __init__(self, jobs: JobReader) -> None:
        self._jobs = jobs

    async def onward(
        self, connection: Connection, counts: Mapping[Subqueue, int], part: Part
    ) -> dict[Subqueue, list[DispatchJob]]:
        reads = {subqueue: (*subqueue.cursor, most) for subqueue, most in counts.items()}
        return await self._read(connection, _within(part, _ONWARD), reads)

    async def gaps(
        self, connection: Connection, ends: Mapping[Subqueue, Position], most: int, part: Part
    ) -> dict[Subqueue, list[DispatchJob]]:
        """The waiting jobs up to these positions that are not cached."""
        cached = [job for sub, end in ends.items() for job, place in sub.cached.items() if place <= end[0]]
        reads = {subqueue: (*end, most) for subqueue, end in ends.items()}
        return await self._read(connection, _within(part, _GAPS), reads, cached)

    async def named(
        self, connection: Connection, job_ids: Mapping[Subqueue, Sequence[int]]
    ) -> dict[Subqueue, list[DispatchJob]]:
        """Those of these jobs that still wait in their subqueues."""
        asked = [(*sub.key[:4], job_id, n) for n, sub in enumerate(job_ids, 1) for job_id in job_ids[sub]]
        rows = await connection.fetch(_NAMED, *zip(*asked, strict=True))
        return await self._by_subqueue(connection, rows, job_ids)

    async def _read(
        self,
        connection: Connection,
        query: str,
        reads: Mapping[Subqueue, tuple[int, ...]],
        *arguments: object,
    ) -> dict[Subqueue, list[DispatchJob]]:
        """Each subqueue has a position and a number of jobs."""
        columns = zip(*((*sub.key, *read) for sub, read in reads.items()), strict=True)
        rows = await connection.fetch(query, *columns, *arguments)
        return await self._by_subqueue(connection, rows, reads)

    async def _by_subqueue(
        self, connection: Connection, rows: Sequence[asyncpg.Record], subqueues: Collection[Subqueue]
    ) -> dict[Subqueue, list[DispatchJob]]:
        found: list[list[DispatchJob]] = [[] for _ in subqueues]
        for n, job in await self._jobs.jobs(connection, rows):
            found[n - 1].append(job)
        for jobs in found:
            jobs.sort(key=lambda job: (-job.priority, job.id))
        return dict(zip(subqueues, found, strict=True))


def _within(part: Part, query: str) -> str:
    condition = f"AND id % {PRIME} * {MULTIPLIER} % {PRIME} % {part.of} = {part.number}"
    return query.replace("{in_part}", "" if part == WHOLE else condition)
