"""How far batches have come. The cost grows with batches and running tasks, not with other jobs."""

import time
from collections.abc import Sequence

from musterd.clock import Clock
from musterd.db.connections import Connection
from musterd.model.tasks import WorkKind
from musterd.model.troubles import CodeFailure
from musterd.model.views import BatchStatus, Counts

# An open job is running while a host has a task of it, or the backend has yet to deal with one.
BUSY_JOBS = f"""(
    SELECT job_id FROM running_task WHERE NOT overdue
    UNION ALL SELECT job_id FROM ended_task
    UNION ALL SELECT job_id FROM chore WHERE kind = {WorkKind.VALIDATE}
)"""

FORECAST = "CASE WHEN ends_by > {0} THEN ends_after END, CASE WHEN ends_by > {0} THEN ends_by END".format
"""Two columns from batch_plan, given the time. A forecast that has passed, as with no server, is none."""

_CHOSEN = """
SELECT b.*, coalesce(done, 0) AS done, coalesce(failed, 0) AS failed, coalesce(cancelled, 0) AS cancelled
FROM batch b LEFT JOIN batch_progress ON batch_id = b.id
WHERE ($1::bigint[] IS NULL OR b.id = ANY ($1)) AND ($2::text IS NULL OR owner = $2)
"""
_RUNNING = f"""
SELECT batch_id, count(*) AS running
FROM open_job JOIN job USING (id)
WHERE id IN (
    SELECT job_id FROM {BUSY_JOBS} busy
    WHERE job_id BETWEEN (SELECT min(first_job) FROM chosen) AND (SELECT max(last_job) FROM chosen)
)
GROUP BY batch_id
"""
_BATCHES = f"""
WITH chosen AS ({_CHOSEN} AND b.id < $3 ORDER BY b.id DESC LIMIT $4)
SELECT chosen.*, app.name AS app, coalesce(running, 0) AS running, {FORECAST("$5")}
FROM chosen JOIN app ON app.id = chosen.app_id LEFT JOIN ({_RUNNING}) r ON r.batch_id = chosen.id
LEFT JOIN batch_plan p ON p.batch_id = chosen.id AND jobs > done + failed + cancelled
ORDER BY chosen.id DESC
"""
_TOTALS = f"""
WITH chosen AS ({_CHOSEN})
SELECT sum(jobs)::bigint, sum(running)::bigint, sum(done)::bigint, sum(failed)::bigint, sum(cancelled)::bigint
FROM chosen LEFT JOIN ({_RUNNING}) r ON batch_id = chosen.id
"""
_ALL_TOTALS = f"""
SELECT sum(jobs)::bigint, (SELECT count(DISTINCT id) FROM {BUSY_JOBS} busy JOIN open_job ON id = job_id),
       sum(done)::bigint, sum(failed)::bigint, sum(cancelled)::bigint
FROM batch LEFT JOIN batch_progress ON batch_id = id
"""
_CODE_FAILURES = """
SELECT app.name, kind, count(*), max(error) FROM chore JOIN app ON app.id = app_id
WHERE error IS NOT NULL GROUP BY app.name, kind ORDER BY app.name, kind
"""

LAST_ID = 2**63 - 1


def as_id(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


async def batches_named(connection: Connection, name: str) -> list[int]:
    return [row[0] for row in await connection.fetch("SELECT id FROM batch WHERE name = $1", name)]


async def batch_size(connection: Connection, batch_id: int, owner: str | None) -> int | None:
    """None if there is no such batch, or it is not this owner's."""
    query = "SELECT jobs FROM batch WHERE id = $1 AND ($2::text IS NULL OR owner = $2)"
    size: int | None = await connection.fetchval(query, batch_id, owner)
    return size


def _counts(total: int, running: int, done: int, failed: int, cancelled: int) -> Counts:
    return Counts(total - running - done - failed - cancelled, running, done, failed, cancelled)


async def count_jobs(
    connection: Connection, ids: Sequence[int] | None = None, owner: str | None = None
) -> Counts:
    if ids is None and owner is None:  # no need to find each running job's batch
        rows = await connection.fetch(_ALL_TOTALS)
    else:
        rows = await connection.fetch(_TOTALS, ids, owner)
    return _counts(*(count or 0 for count in rows[0]))


async def list_batches(
    connection: Connection,
    ids: Sequence[int] | None = None,
    owner: str | None = None,
    *,
    before: int = LAST_ID,
    limit: int | None = None,
    clock: Clock = time.time,
) -> list[BatchStatus]:
    """Newest first."""
    return [
        BatchStatus(
            **{field: row[field] for field in ("id", "name", "app", "owner", "created_at")},
            total=row["jobs"],
            jobs=_counts(row["jobs"], row["running"], row["done"], row["failed"], row["cancelled"]),
            ends_after=row[-2],
            ends_by=row[-1],
        )
        for row in await connection.fetch(_BATCHES, ids, owner, before, limit, clock())
    ]


async def list_code_failures(connection: Connection) -> list[CodeFailure]:
    rows = await connection.fetch(_CODE_FAILURES)
    return [CodeFailure(app, WorkKind(kind).name.lower(), jobs, error) for app, kind, jobs, error in rows]
