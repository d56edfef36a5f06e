"""Deletes old jobs, with their tasks and outputs, to keep the database at a steady size."""

from msgspec import Struct

from musterd.background import BackendContext, BackgroundTask
from musterd.clock import DAY
from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.deletion_lock import may_delete_files
from musterd.files.store import OutputKey
from musterd.files.upload_rows import discard_job_outputs, last_unlisted_job
from musterd.jobs.dependencies import find_dependant
from musterd.jobs.specs import load_specs
from musterd.results.repository import load_handlings
from musterd.retention.output_files import delete_discarded_outputs

BATCH = 2000
INTERVAL = 10.0

_BATCHES = """
SELECT batch_id, last, CASE WHEN $2 THEN last ELSE fetched END
FROM batch JOIN batch_progress ON batch_id = id,
LATERAL (SELECT CASE WHEN $2 OR app_id = ANY ($3) THEN positions ELSE fetched END) AS l (last)
WHERE created_at <= $1 AND purged < last ORDER BY id
"""
_PAGE = """
SELECT job_id, position, ended_at, kept FROM ended_job
WHERE batch_id = $1 AND position > $2 AND position <= $3 ORDER BY position LIMIT $4 FOR UPDATE SKIP LOCKED
"""
# A task moves between these tables atomically, so one snapshot finds it. A job in none never changes again.
_BUSY = """
SELECT job_id FROM running_task WHERE job_id = ANY ($1)
UNION ALL SELECT job_id FROM ended_task WHERE job_id = ANY ($1)
UNION ALL SELECT job_id FROM chore WHERE job_id = ANY ($1)
"""
_DELETE_JOBS = f"""
WITH ended AS (DELETE FROM ended_job WHERE job_id = {any_id(1)}),
    sent AS (DELETE FROM broadcast_sent WHERE job_id = {any_id(1)}),
    comments AS (DELETE FROM job_comment WHERE job_id = {any_id(1)}),
    failed AS (DELETE FROM failed_job WHERE job_id = {any_id(1)}),
    parents AS (DELETE FROM job_dependency WHERE job_id = {any_id(1)}),
    jobs AS (DELETE FROM job WHERE id = {any_id(1)} RETURNING id, spec_id)
SELECT * FROM jobs WHERE id <= $2
"""
_DELETE_TASKS = f"""
WITH tasks AS (DELETE FROM task WHERE job_id = {any_id(1)} RETURNING job_id, replica, credit),
    counted AS (UPDATE purged_credit SET credit = credit + (SELECT coalesce(sum(credit), 0) FROM tasks))
SELECT job_id, replica FROM tasks WHERE job_id <= $2
"""
_COUNT_PURGED = """
UPDATE batch_progress SET purged = purged + $2 WHERE batch_id = $1
RETURNING purged = (SELECT jobs FROM batch WHERE id = $1)
"""
DELETE_BATCH = """
WITH specs AS (DELETE FROM job_spec WHERE batch_id = $1),
    parents AS (DELETE FROM batch_dependency WHERE batch_id = $1),
    followed AS (DELETE FROM followed_batch WHERE batch_id = $1),
    progress AS (DELETE FROM batch_progress WHERE batch_id = $1)
DELETE FROM batch WHERE id = $1
"""


class PurgeCursor(Struct):
    """The positions of a batch that remain to be looked at."""

    batch_id: int
    last: int
    fetched: int
    after: int = 0


async def batches_to_purge(connection: Connection, ended_by: float, unfetched: bool) -> list[PurgeCursor]:
    assimilating = [
        app_id for app_id, handling in (await load_handlings(connection)).items() if not handling.kept
    ]
    return [PurgeCursor(*row) for row in await connection.fetch(_BATCHES, ended_by, unfetched, assimilating)]


async def _is_needed(connection: Connection, batch_id: int) -> bool:
    """By a later stage, or one that is being submitted. If not, none can be until the transaction ends."""
    if not await connection.fetchval("SELECT true FROM batch WHERE id = $1 FOR UPDATE SKIP LOCKED", batch_id):
        return True
    return await find_dependant(connection, [batch_id], or_retriable=True) is not None


async def purge_page(connection: Connection, cursor: PurgeCursor, ended_by: float, limit: int) -> bool:
    """Purges one page and advances the cursor. Returns whether the batch may have more to purge."""
    async with keyed_transaction(connection):
        if not await may_delete_files(connection) or await _is_needed(connection, cursor.batch_id):
            return False
        oldest = await connection.fetch(_PAGE, cursor.batch_id, cursor.after, cursor.last, 1)
        if not oldest or oldest[0]["ended_at"] > ended_by:
            return False
        rows = await connection.fetch(_PAGE, cursor.batch_id, cursor.after, cursor.last, limit)
        ids = {
            job_id
            for job_id, position, ended_at, kept in rows
            if ended_at <= ended_by and (position <= cursor.fetched or not kept)
        }
        ids -= {row[0] for row in await connection.fetch(_BUSY, ids)}
        if ids:
            await purge_jobs(connection, cursor.batch_id, sorted(ids))
    cursor.after = rows[-1]["position"]
    return len(rows) == limit


async def purge_jobs(connection: Connection, batch_id: int, ids: list[int]) -> None:
    """Only jobs that may have unlisted outputs are read back."""
    arguments = int_array(ids), await last_unlisted_job(connection)
    spec_ids = {row[0]: row[1] for row in await connection.fetch(_DELETE_JOBS, *arguments)}
    specs = await load_specs(connection, spec_ids.values())
    unlisted = [
        OutputKey(job_id, replica, number)
        for job_id, replica in await connection.fetch(_DELETE_TASKS, *arguments)
        for number in range(len(specs[spec_ids[job_id]].outputs))
    ]
    await discard_job_outputs(connection, ids, unlisted)
    if await connection.fetchval(_COUNT_PURGED, batch_id, len(ids)):
        await connection.execute(DELETE_BATCH, batch_id)


class PurgeTask(BackgroundTask):
    def __init__(self, backend: BackendContext) -> None:
        super().__init__(backend)
        self._remaining: list[PurgeCursor] = []

    async def step(self) -> float:
        settings = self.settings.lifecycle
        ended_by = self.backend.clock() - settings.purge_after_days * DAY
        cursor = None
        async with self.backend.connection() as connection:
            if not self._remaining:
                self._remaining = await batches_to_purge(connection, ended_by, settings.purge_unfetched)
            if self._remaining:
                cursor = self._remaining.pop()  # one that fails waits for the next round
                if await purge_page(connection, cursor, ended_by, BATCH):
                    self._remaining.append(cursor)
        if cursor:
            await delete_discarded_outputs(self.backend, BATCH)
        return 0 if self._remaining else INTERVAL
