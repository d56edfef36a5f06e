"""Batches as science portals know them: made before their jobs, with any name, and with BOINC's states."""

from enum import IntEnum

from msgspec import Struct

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.progress import BUSY_JOBS

MAX_NAME = 255
PAGE = 5000


class BatchState(IntEnum):
    EMPTY = 0
    IN_PROGRESS = 1
    COMPLETE = 2
    ABORTED = 3
    RETIRED = 4


_ADD = f"""
INSERT INTO remote_batch VALUES (nextval('batch_id_seq'), $1, $2, $3, {BatchState.EMPTY}, $4, $5) RETURNING id
"""
_BATCHES = f"""
SELECT r.id, r.name, app, CASE
        WHEN state > {BatchState.COMPLETE} OR state = {BatchState.EMPTY} AND b.id IS NULL THEN state
        WHEN coalesce(jobs, 0) > coalesce(done + failed + cancelled, 0) THEN {BatchState.IN_PROGRESS}
        ELSE {BatchState.COMPLETE} END,
    r.created_at, expire_time, coalesce(jobs, 0), coalesce(done, 0), coalesce(failed + cancelled, 0),
    coalesce(first_job, 0), coalesce(last_job, 0)
FROM remote_batch r LEFT JOIN batch b ON b.id = r.id LEFT JOIN batch_progress ON batch_id = r.id
WHERE r.owner = $1
"""
_TOTALS = """
SELECT coalesce(max(e.ended_at), 0), coalesce(sum(credit) FILTER (WHERE replica = canonical), 0),
    coalesce(sum(cpu_time), 0)
FROM ended_job e LEFT JOIN task USING (job_id) WHERE batch_id = $1
"""
_JOBS = f"""
SELECT j.id, j.name, batch_owner, spec_id, ending, e.ended_at, canonical, coalesce(sent, 0) > 0,
    j.id IN (SELECT job_id FROM {BUSY_JOBS} busy),
    (SELECT cpu_time FROM task WHERE job_id = j.id AND replica = canonical),
    (SELECT exit_status FROM task WHERE job_id = j.id AND exit_status <> 0 ORDER BY ended_at DESC LIMIT 1)
FROM ({{}}) j LEFT JOIN open_job o ON o.id = j.id LEFT JOIN ended_job e ON e.job_id = j.id ORDER BY j.id
"""
_PAGE = _JOBS.format(
    f"SELECT * FROM job WHERE id > $1 AND id <= $2 AND batch_id = $3 ORDER BY id LIMIT {PAGE}"
)
_NAMED = _JOBS.format("SELECT * FROM job WHERE name = ANY (ARRAY(SELECT full_job_name(unnest($1::text[]))))")
_WITH_ID = _JOBS.format("SELECT * FROM job WHERE id = $1")


class RemoteBatch(Struct, frozen=True):
    id: int
    name: str
    app: str
    state: int
    created_at: float
    expire_time: float
    jobs: int
    done: int
    errors: int
    first_job: int
    last_job: int


class Totals(Struct, frozen=True):
    """Of a batch's ended jobs."""

    last_ended_at: float
    credit: float
    cpu_time: float


class JobRow(Struct, frozen=True, gc=False):
    id: int
    name: str
    owner: str
    spec_id: int
    ending: int | None
    ended_at: float | None
    canonical: int | None
    was_sent: bool
    is_running: bool
    cpu_time: float | None
    """Of its canonical result."""
    exit_status: int | None
    """Of its latest failure."""


async def add_remote_batch(
    connection: Connection, owner: str, app: str, name: str, now: float, expire_time: float = 0.0
) -> int:
    if len(name) > MAX_NAME:
        raise MusterdError(f"a batch's name may have {MAX_NAME} characters")
    batch_id: int = await connection.fetchval(_ADD, owner, app, name, now, expire_time)
    return batch_id


async def find_remote_batch(connection: Connection, owner: str, batch_id: int, name: str = "") -> RemoteBatch:
    """Without an id, the newest of that name."""
    query = f"{_BATCHES} AND r.{'id' if batch_id else 'name'} = $2 ORDER BY r.id DESC LIMIT 1"
    if not (row := await connection.fetchrow(query, owner, batch_id or name)):
        raise MusterdError(f"you have no batch {batch_id or name[:MAX_NAME]!r}")
    return RemoteBatch(*row)


async def lock_remote_batch(connection: Connection, owner: str, batch_id: int) -> RemoteBatch:
    await connection.execute(
        "SELECT FROM remote_batch WHERE id = $1 AND owner = $2 FOR UPDATE", batch_id, owner
    )
    return await find_remote_batch(connection, owner, batch_id)


async def list_remote_batches(connection: Connection, owner: str) -> list[RemoteBatch]:
    """All but the retired."""
    query = f"{_BATCHES} AND state <> {BatchState.RETIRED} ORDER BY r.id"
    return [RemoteBatch(*row) for row in await connection.fetch(query, owner)]


async def advance_state(connection: Connection, batch_id: int, state: BatchState) -> None:
    await connection.execute(
        "UPDATE remote_batch SET state = greatest(state, $2) WHERE id = $1", batch_id, state
    )


async def set_expire_time(connection: Connection, batch_id: int, expire_time: float) -> None:
    await connection.execute("UPDATE remote_batch SET expire_time = $2 WHERE id = $1", batch_id, expire_time)


async def batch_totals(connection: Connection, batch_id: int) -> Totals:
    return Totals(*(await connection.fetch(_TOTALS, batch_id))[0])


async def page_of_jobs(connection: Connection, batch: RemoteBatch, after: int) -> list[JobRow]:
    rows = await connection.fetch(_PAGE, max(after, batch.first_job - 1), batch.last_job, batch.id)
    return [JobRow(*row) for row in rows]


async def jobs_named(connection: Connection, names: list[str]) -> list[JobRow]:
    """Of every owner."""
    return [JobRow(*row) for row in await connection.fetch(_NAMED, names)]


async def jobs_with_id(connection: Connection, job_id: int) -> list[JobRow]:
    return [JobRow(*row) for row in await connection.fetch(_WITH_ID, job_id)]


async def owner_of(connection: Connection, batch_id: int) -> str | None:
    owner: str | None = await connection.fetchval("SELECT owner FROM remote_batch WHERE id = $1", batch_id)
    return owner
