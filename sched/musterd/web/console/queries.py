"""What only the console asks of the database. Every statement goes by key or reads one page."""

from collections.abc import Sequence

import asyncpg
import msgspec
from msgspec import Struct

from musterd.boinc.request import SchedulerRequest
from musterd.db.connections import Connection
from musterd.model.task_names import job_names_of

TASKS_SHOWN = 100

_PACE_JOBS = 2000

# The pace is that of the batch's latest jobs, up to now, so it falls while none ends.
_BATCHES = f"""
SELECT b.id, b.name, app.name AS app, owner, created_at, jobs AS total, coalesce(done, 0) AS done,
       coalesce(failed, 0) AS failed, coalesce(cancelled, 0) AS cancelled,
       (done + failed + cancelled - position) / nullif(greatest($4 - ended_at, 0), 0) AS pace
FROM (
    SELECT * FROM batch WHERE id < $1 AND ($2::bigint[] IS NULL OR id = ANY ($2)) ORDER BY id DESC LIMIT $3
) b
JOIN app ON app.id = app_id LEFT JOIN batch_progress ON batch_id = b.id
LEFT JOIN LATERAL (
    SELECT position, ended_at FROM ended_job
    WHERE batch_id = b.id AND position >= done + failed + cancelled - {_PACE_JOBS} ORDER BY position LIMIT 1
) earlier ON true
ORDER BY b.id DESC
"""
_HOST = """
SELECT h.id, h.user_id, account.name AS user_name, h.venue, node, merged_into, h.created_at,
       banned OR banned_at IS NOT NULL AS banned,
       h.total_credit, h.expavg_credit, rpc_at, availability, disk_free, request,
       (SELECT count(*) FROM running_task WHERE host_id = h.id) AS tasks
FROM host h JOIN account ON account.id = h.user_id
LEFT JOIN host_state s ON s.host_id = h.id LEFT JOIN host_description d ON d.host_id = h.id WHERE h.id = $1
"""
_HOST_TASKS = f"""
SELECT job_id, name, sent_at, deadline, estimate, overdue, abort > 0 AS aborting
FROM running_task WHERE host_id = $1 ORDER BY sent_at DESC, job_id LIMIT {TASKS_SHOWN}
"""
_HOST_RECORDS = """
SELECT app.name AS app, platform, version_num, plan_class, quota, streak, speed_samples, seconds_per_fpop,
       turnaround_samples, turnaround
FROM host_version LEFT JOIN app_version v ON v.id = version_id
JOIN app ON app.id = coalesce(v.app_id, -version_id / 16)
WHERE host_id = $1 ORDER BY version_id DESC LIMIT 100
"""
_SEARCH = """
(SELECT 'jobs/' || id, 'Job', name FROM job WHERE name = $1::text COLLATE "C" OR id = $2)
UNION ALL
(SELECT 'jobs/' || id, 'Job', name FROM job WHERE name = ANY ($3))
UNION ALL
(SELECT 'batches/' || id, 'Batch', name FROM batch WHERE name = $1 OR id = $2 ORDER BY id DESC LIMIT 50)
UNION ALL
(SELECT 'hosts/' || id, 'Host', id::text FROM host WHERE id = $2)
UNION ALL
(SELECT 'hosts?user=' || id, 'Hosts of user', name FROM account WHERE email = lower($1) OR id = $2)
"""


class BatchProgress(Struct, frozen=True):
    id: int
    name: str
    app: str
    owner: str
    created_at: float
    total: int
    done: int
    failed: int
    cancelled: int
    pace: float | None
    """Jobs that end in a second."""

    @property
    def left(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def seconds_left(self) -> float | None:
        return self.left / self.pace if self.pace else None


class HostDetail(Struct, frozen=True):
    row: asyncpg.Record
    request: SchedulerRequest
    tasks: list[asyncpg.Record]
    records: list[asyncpg.Record]


async def batch_progress(
    connection: Connection, now: float, *, before: int, limit: int, ids: Sequence[int] | None = None
) -> list[BatchProgress]:
    """Newest first. Unlike `list_batches`, it does not count running jobs, so its cost is fixed."""
    return [BatchProgress(*row) for row in await connection.fetch(_BATCHES, before, ids, limit, now)]


async def describe_host(connection: Connection, host_id: int) -> HostDetail | None:
    row = await connection.fetchrow(_HOST, host_id)
    if row is None:
        return None
    return HostDetail(
        row,
        msgspec.json.decode(row["request"] or "{}", type=SchedulerRequest),
        await connection.fetch(_HOST_TASKS, host_id),
        await connection.fetch(_HOST_RECORDS, host_id),
    )


async def search(connection: Connection, text: str, number: int | None) -> list[tuple[str, str, str]]:
    """The page, the kind and the name of all that has this name or number. A task's name finds its job."""
    jobs = job_names_of(text) if text.rpartition("_")[2].isdigit() else []
    return [(page, kind, name) for page, kind, name in await connection.fetch(_SEARCH, text, number, jobs)]
