"""What only the console asks of the database. Every statement goes by key or reads one page."""

import re
from collections.abc import Sequence

import asyncpg
import msgspec
from msgspec import Struct

from musterd.boinc.request import SchedulerRequest
from musterd.db.connections import Connection
from musterd.jobs.progress import FORECAST, LAST_ID, as_id
from musterd.jobs.wait_reasons import Wait
from musterd.model.task_names import job_names_of

TASKS_SHOWN = 100

_OPEN_JOB = """
SELECT id FROM open_job o
WHERE id BETWEEN first_job AND last_job AND (SELECT batch_id FROM job WHERE job.id = o.id) = b.id
"""
_BATCHES = f"""
SELECT b.id, b.name, app.name AS app, owner, created_at, jobs AS total, coalesce(done, 0) AS done,
       coalesce(failed, 0) AS failed, coalesce(cancelled, 0) AS cancelled,
       {FORECAST("$4")},
       CASE WHEN jobs > coalesce(done + failed + cancelled, 0)
            THEN ARRAY(({_OPEN_JOB} ORDER BY id LIMIT 1) UNION ALL ({_OPEN_JOB} ORDER BY id DESC LIMIT 1))
            ELSE '{{}}' END AS samples
FROM (
    SELECT * FROM batch
    WHERE id < $1 AND ($2::bigint[] IS NULL OR id = ANY ($2)) AND ($5::text IS NULL OR owner = $5)
    ORDER BY id DESC LIMIT $3
) b
JOIN app ON app.id = b.app_id LEFT JOIN batch_progress p ON p.batch_id = b.id
LEFT JOIN batch_plan plan ON plan.batch_id = b.id
ORDER BY b.id DESC
"""
_HOST = """
SELECT h.id, h.user_id, account.name AS user_name, h.venue, node, merged_into, h.created_at,
       banned, banned_at IS NOT NULL AS user_banned, email = 'deleted_' || account.id AS erased,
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
       turnaround_samples, turnaround, failure_rate, computed, held
FROM host_version LEFT JOIN app_version v ON v.id = version_id
JOIN app ON app.id = coalesce(v.app_id, -version_id / 16)
WHERE host_id = $1 ORDER BY version_id DESC LIMIT 100
"""
_USER = """
SELECT a.id, a.name, email, a.created_at, a.total_credit, a.expavg_credit, vouched, team.name AS team,
       banned_at IS NOT NULL AS banned, email = 'deleted_' || a.id AS erased,
       (SELECT count(*) FROM host WHERE user_id = a.id AND merged_into IS NULL) AS hosts,
       (SELECT count(*) FROM host h JOIN running_task ON host_id = h.id
        WHERE h.user_id = a.id AND NOT overdue) AS running
FROM account a LEFT JOIN team ON team.id = team_id WHERE a.id = $1
"""
_SEARCH = """
(SELECT 'jobs/' || id, 'Job', name FROM job
 WHERE (name = $1::text COLLATE "C" OR id = $2) AND ($5::text IS NULL OR batch_owner = $5))
UNION ALL
(SELECT 'jobs/' || id, 'Job', name FROM job
 WHERE name = ANY (ARRAY(SELECT full_job_name(unnest($3::text[]))))
   AND ($5::text IS NULL OR batch_owner = $5))
UNION ALL
(SELECT 'batches/' || id, 'Batch', name || ' #' || id FROM batch
 WHERE (name = $1 OR id = $4) AND ($5::text IS NULL OR owner = $5) ORDER BY id DESC LIMIT 50)
UNION ALL
(SELECT 'hosts/' || id, 'Host', id::text FROM host WHERE id = $6 AND $5::text IS NULL)
UNION ALL
(SELECT 'users/' || id, 'User', name FROM account WHERE (email = lower($1) OR id = $7) AND $5::text IS NULL)
"""
_NUMBERED = re.compile(r"(?:(job|batch|host|user) *#?|(?:.* )?(#))([0-9]+)", re.IGNORECASE)


class BatchProgress(Struct):
    id: int
    name: str
    app: str
    owner: str
    created_at: float
    total: int
    done: int
    failed: int
    cancelled: int
    ends_after: float | None
    ends_by: float | None
    samples: list[int]
    """The first and the last of its jobs that have not ended."""
    wait: Wait | None = None
    """Why they wait, if they do."""

    @property
    def left(self) -> int:
        return self.total - self.done - self.failed - self.cancelled

    @property
    def ending(self) -> str:
        """For a batch with no jobs left."""
        return "cancelled" if self.cancelled else "failed" if self.failed else "done"


class HostDetail(Struct, frozen=True):
    row: asyncpg.Record
    request: SchedulerRequest
    tasks: list[asyncpg.Record]
    records: list[asyncpg.Record]


async def batch_progress(
    connection: Connection,
    now: float,
    owner: str | None,
    *,
    limit: int,
    before: int = LAST_ID,
    ids: Sequence[int] | None = None,
) -> list[BatchProgress]:
    """Newest first. Unlike `list_batches`, it does not count running jobs, so its cost is fixed."""
    return [BatchProgress(*row) for row in await connection.fetch(_BATCHES, before, ids, limit, now, owner)]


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


async def describe_user(connection: Connection, user_id: int) -> asyncpg.Record | None:
    return await connection.fetchrow(_USER, user_id)


async def user_names(connection: Connection, user_ids: Sequence[int]) -> dict[int, str]:
    rows = await connection.fetch("SELECT id, name FROM account WHERE id = ANY ($1)", user_ids)
    return {row["id"]: row["name"] for row in rows}


async def open_job(connection: Connection, job_id: int) -> asyncpg.Record | None:
    return await connection.fetchrow("SELECT held, -place AS priority FROM open_job WHERE id = $1", job_id)


async def search(connection: Connection, text: str, owner: str | None) -> list[tuple[str, str, str]]:
    """The page, the kind and the name of all that has this name or number. A task's name finds its job.

    A number may be written as the pages write it: `#3` or `name #3` for a batch, or `host 7`.
    """
    names = job_names_of(text) if text.rpartition("_")[2].isdigit() else []
    ids: dict[str, int | None] = dict.fromkeys(("job", "batch", "host", "user"), as_id(text))
    if match := _NUMBERED.fullmatch(text):
        ids[(match[1] or "batch").lower()] = as_id(match[3])
    rows = await connection.fetch(
        _SEARCH, text, ids["job"], names, ids["batch"], owner, ids["host"], ids["user"]
    )
    return [(page, kind, name) for page, kind, name in rows]
