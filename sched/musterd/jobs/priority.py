"""Changes the priority of jobs that have been submitted.

A million rows take many seconds to rewrite. So a batch's change is first recorded in `priority_change`, and
feeders pass over its jobs that still have another priority. A backend finishes a change whose command died.
"""

from collections.abc import Sequence

from musterd.background import BackgroundTask
from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.jobs.owners import load_limits
from musterd.model import limits

_CHUNK = 4000  # jobs in one transaction, during which their claims wait
_INTERVAL = 1.0

_REWRITE = """
WITH failed AS (
    UPDATE failed_job SET place = -$1::integer WHERE job_id = ANY (ARRAY(
        SELECT id FROM (SELECT job_id AS id FROM failed_job) o WHERE {chosen}
    ))
)
UPDATE open_job SET place = -$1::integer WHERE id = ANY (ARRAY(
    SELECT id FROM open_job o WHERE {chosen} ORDER BY id FOR NO KEY UPDATE
))
"""
_REWRITE_NAMED = _REWRITE.format(
    chosen=f"id = {any_id(2)} AND ($3::text IS NULL OR (SELECT batch_owner FROM job WHERE id = o.id) = $3)"
)
_REWRITE_RANGE = _REWRITE.format(
    chosen="id BETWEEN $2 AND $3 AND ($4::bigint IS NULL OR (SELECT batch_id FROM job WHERE id = o.id) = $4)"
)
_RECORD = """
WITH chosen AS (
    SELECT id, first_job, last_job, jobs - coalesce(done + failed + cancelled, 0) AS open
    FROM batch LEFT JOIN batch_progress ON batch_id = id
    WHERE id = ANY ($2) AND ($3::text IS NULL OR owner = $3)
), recorded AS (
    INSERT INTO priority_change SELECT id, $1, first_job, last_job FROM chosen ORDER BY id
    ON CONFLICT (batch_id) DO UPDATE SET priority = excluded.priority, next_job = excluded.next_job
)
SELECT id, open FROM chosen
"""
# A batch's ids are mixed with others only if they were submitted at the same time.
_TAKE = """
SELECT batch_id, priority, next_job, last_job,
    nullif(batch_id, (SELECT id FROM batch WHERE id = batch_id AND jobs > last_job - first_job)) AS if_mixed
FROM priority_change WHERE $1::bigint[] IS NULL OR batch_id = ANY ($1) ORDER BY batch_id LIMIT 1 FOR UPDATE
"""
_REVISE = "UPDATE priority_revision SET revision = revision + 1"
_NOT_IN_BATCHES = "SELECT ARRAY(SELECT id FROM job WHERE id = ANY ($1) AND batch_id <> ALL ($2) ORDER BY id)"


async def set_priority(
    connection: Connection,
    priority: int,
    *,
    job_ids: Sequence[int] = (),
    batch_ids: Sequence[int] = (),
    owner: str | None = None,
) -> int:
    """Returns how many open jobs now have it. With an `owner`, it keeps to that owner's jobs and limit."""
    limits.check_range("priority", priority, -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
    if owner is not None:
        (await load_limits(connection, owner)).check_priority(owner, priority)
    count = 0
    if batch_ids:
        open_jobs = await record_change(connection, priority, batch_ids, owner)
        while await continue_change(connection, list(open_jobs)):
            pass
        count = sum(open_jobs.values())
    ids = await connection.fetchval(_NOT_IN_BATCHES, job_ids, batch_ids)
    for start in range(0, len(ids), _CHUNK):
        async with keyed_transaction(connection):
            chunk = int_array(ids[start : start + _CHUNK])
            count += int((await connection.execute(_REWRITE_NAMED, priority, chunk, owner)).split()[-1])
            await connection.execute(_REVISE)
    return count


async def record_change(
    connection: Connection, priority: int, batch_ids: Sequence[int], owner: str | None = None
) -> dict[int, int]:
    """Dispatch follows the new priority from here on. Returns each batch's number of open jobs."""
    async with connection.transaction():
        rows = await connection.fetch(_RECORD, priority, batch_ids, owner)
        await connection.execute(_REVISE)
    return {row[0]: row[1] for row in rows}


async def continue_change(connection: Connection, batch_ids: Sequence[int] | None = None) -> bool:
    """Rewrites the next jobs of one of these batches, or of any. Returns whether one had a change left."""
    async with keyed_transaction(connection):
        if (change := await connection.fetchrow(_TAKE, batch_ids)) is None:
            return False
        batch_id, priority, first, last, if_mixed = change
        await connection.execute(_REWRITE_RANGE, priority, first, min(first + _CHUNK - 1, last), if_mixed)
        if first + _CHUNK <= last:
            move_on = "UPDATE priority_change SET next_job = $2 WHERE batch_id = $1"
            await connection.execute(move_on, batch_id, first + _CHUNK)
        else:
            await connection.execute("DELETE FROM priority_change WHERE batch_id = $1", batch_id)
            await connection.execute(_REVISE)
    return True


class PriorityTask(BackgroundTask):
    def next_due(self) -> str:
        return "SELECT 0 FROM priority_change LIMIT 1"

    async def step(self) -> float:
        async with self.backend.connection() as connection:
            return 0 if await continue_change(connection) else _INTERVAL
