"""The background task that releases or fails blocked jobs as their parents end.

It reads each parent batch's ended jobs by position, so applying a report does nothing for graphs. Examining a
job looks only at its parents' present states, so doing it twice is harmless.
"""

from musterd.background import BackgroundTask
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.store import FileStore
from musterd.graphs.release import are_small, fail_dependants, load_handover, release_jobs
from musterd.jobs.dependencies import (
    WHOLE_BATCH,
    check_parents,
    examine_later,
    follow_batches,
    lock_graphs,
    only_blocked,
)
from musterd.model.tasks import Ending, Stage, WorkKind

BATCH = 2000
INTERVAL = 0.2
_BATCHES_PER_STEP = 50
_MAX_DIRECT_INPUTS = 16  # a job with more gets a work item, like one with a large input

_BEHIND = "followed_batch JOIN batch_progress USING (batch_id) WHERE positions > position"
# Those with the least to do go first, so a small campaign never waits for a large one.
_FOLLOWED = f"""
SELECT batch_id, position, after_job, positions,
    done + failed + cancelled = (SELECT jobs FROM batch WHERE id = batch_id) AS has_ended
FROM {_BEHIND} ORDER BY positions - position LIMIT {_BATCHES_PER_STEP}
"""
_DEPENDANTS = f"""
SELECT position, ending <> {Ending.DONE}, dependant FROM (
    SELECT job_id, position, ending FROM ended_job WHERE batch_id = $1 AND position > $2 AND position <= $4
    ORDER BY position LIMIT $5
) e LEFT JOIN LATERAL (
    SELECT job_id FROM job_dependency
    WHERE parent_id = e.job_id AND job_id > CASE position WHEN $2 + 1 THEN $3::bigint ELSE 0 END
    ORDER BY job_id LIMIT $5
) d (dependant) ON true
ORDER BY position, dependant LIMIT $5
"""
_WAITING_FOR_ALL = f"""
SELECT ARRAY(
    SELECT batch_id FROM batch_dependency
    WHERE parent_id = $1 AND {WHOLE_BATCH} AND ($2 OR NOT even_if_failed)
)
"""
_UNEXAMINED = f"""
SELECT batch_id, after_job, first_job, last_job FROM unexamined_batch LEFT JOIN batch ON id = batch_id
ORDER BY last_job - greatest(after_job, first_job) NULLS FIRST LIMIT {_BATCHES_PER_STEP}
"""
_PARENT_BATCHES = """
SELECT array_agg(parent_id), bool_or(positions IS NOT NULL OR batch.id IS NULL)
FROM batch_dependency d LEFT JOIN batch ON batch.id = parent_id
LEFT JOIN batch_progress p ON p.batch_id = parent_id WHERE d.batch_id = $1
"""
_OPEN = f"SELECT id, stage = {Stage.BLOCKED} FROM open_job WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3"
_GATHERING = "SELECT batch_id FROM batch_dependency WHERE batch_id = ANY ($1) AND kind = 'gather'"
_ADD_WORK_ITEMS = f"""
INSERT INTO chore (job_id, app_id, kind, due_at)
SELECT job.id, app_id, {WorkKind.COLLECT_INPUTS}, $2 FROM job JOIN batch ON batch.id = ANY (ARRAY[batch_id])
WHERE job.id = ANY ($1) ON CONFLICT DO NOTHING
"""
_NEXT_DUE = f"SELECT 0 FROM {_BEHIND} UNION ALL SELECT 0 FROM unexamined_batch LIMIT 1"


async def _dependants_of_ended(connection: Connection, limit: int) -> tuple[list[int], bool]:
    """Moves on in the followed batches. Returns the jobs to examine, and whether there may be more."""
    found: list[int] = []
    batches = await connection.fetch(_FOLLOWED)
    for batch_id, position, after_job, last, has_ended in batches:
        rows = await connection.fetch(_DEPENDANTS, batch_id, position, after_job, last, limit)
        found += [row[2] for row in rows if row[2]]
        limit -= len(rows)
        position, after_job = last, 0
        if not limit:
            position, after_job = (rows[-1][0] - 1, rows[-1][2]) if rows[-1][2] else (rows[-1][0], 0)
        if is_finished := has_ended and position == last:
            await connection.execute("DELETE FROM followed_batch WHERE batch_id = $1", batch_id)
        else:
            move_on = "UPDATE followed_batch SET position = $2, after_job = $3 WHERE batch_id = $1"
            await connection.execute(move_on, batch_id, position, after_job)
        if is_finished or any(row[1] for row in rows):
            await examine_later(
                connection, await connection.fetchval(_WAITING_FOR_ALL, batch_id, is_finished)
            )
        if not limit:
            return found, True
    return found, len(batches) == _BATCHES_PER_STEP


async def _follow_parents(connection: Connection, batch_id: int) -> bool:
    """Returns whether any job of a parent may have ended before now."""
    parents = await connection.fetchval(_PARENT_BATCHES, batch_id)
    await follow_batches(connection, parents or ())
    return bool(await connection.fetchval(_PARENT_BATCHES, batch_id, column=1))


async def _unexamined(connection: Connection, limit: int) -> tuple[list[int], bool]:
    """Moves on in the unexamined batches. Returns the jobs to examine, and whether there may be more."""
    found: list[int] = []
    batches = await connection.fetch(_UNEXAMINED)
    for batch_id, after_job, first_job, last_job in batches:
        rows = []
        if first_job is not None and (after_job or await _follow_parents(connection, batch_id)):
            rows = await connection.fetch(_OPEN, max(after_job, first_job - 1), last_job, limit)
        found += [row[0] for row in rows if row[1]]
        if not (limit := limit - len(rows)):
            move_on = "UPDATE unexamined_batch SET after_job = $2 WHERE batch_id = $1"
            await connection.execute(move_on, batch_id, rows[-1][0])
            return found, True
        await connection.execute("DELETE FROM unexamined_batch WHERE batch_id = $1", batch_id)
    return found, len(batches) == _BATCHES_PER_STEP


async def _examine(connection: Connection, files: FileStore, job_ids: list[int], now: float) -> None:
    found = await check_parents(connection, job_ids)
    if not (found.ready or found.failed):
        return
    blocked = await only_blocked(connection, [*found.ready, *found.failed], lock=True)
    ready = {job_id: found.ready[job_id] for job_id in blocked if job_id in found.ready}
    gathering = {
        row[0] for row in await connection.fetch(_GATHERING, {job.batch_id for job in ready.values()})
    }
    direct = {
        job_id: job
        for job_id, job in ready.items()
        if job.sources <= _MAX_DIRECT_INPUTS and job.batch_id not in gathering
    }
    handover = await load_handover(connection, [job_id for job_id, job in direct.items() if job.sources])
    for job_id, outputs in handover.outputs.items():
        if len(outputs) > _MAX_DIRECT_INPUTS or not are_small(outputs):
            del direct[job_id]
    await release_jobs(connection, direct, handover, files, now)
    if slow := ready.keys() - direct.keys():
        await connection.execute(_ADD_WORK_ITEMS, slow, now)
    causes = {job_id: found.failed[job_id] for job_id in blocked if job_id in found.failed}
    await fail_dependants(connection, causes, handover.unusable, now)


async def advance_graphs(connection: Connection, files: FileStore, now: float, limit: int) -> bool:
    """Examines up to twice `limit` blocked jobs. Returns whether there may be more to do at once."""
    async with keyed_transaction(connection):
        if not await lock_graphs(connection, wait=False):
            return False
        dependants, more_ended = await _dependants_of_ended(connection, limit)
        others, more_unexamined = await _unexamined(connection, limit)
        await _examine(connection, files, sorted({*dependants, *others}), now)
    return more_ended or more_unexamined


class GraphTask(BackgroundTask):
    def next_due(self) -> str:
        return _NEXT_DUE

    async def step(self) -> float:
        backend = self.backend
        async with backend.connection() as connection:
            return 0 if await advance_graphs(connection, backend.files, backend.clock(), BATCH) else INTERVAL
