"""Deletes inputs after their last job, and outputs that are not their job's canonical result."""

import asyncio
from itertools import compress

from musterd.background import BackgroundTask
from musterd.clock import HOUR
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.deletion_lock import may_delete_files
from musterd.files.input_uses import UPLOAD_GRACE, keep_for_retry, release_inputs
from musterd.files.small_inputs import delete_released, delete_shared, release_own
from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import discard_task_outputs, last_unlisted_job
from musterd.lifecycle.rules import OUTVOTED
from musterd.model.jobs import decode_inputs
from musterd.model.small_inputs import is_small_name
from musterd.model.tasks import Outcome, Verdict, WorkKind
from musterd.results.repository import JobRepository, StoredJob
from musterd.results.work_items import due_work_items, next_due_query
from musterd.retention.output_files import delete_discarded_outputs

BATCH = 2000
FROM_BUCKET = 16
EXPIRIES = 10
"""Groups of jobs whose own small inputs go in one statement."""
INTERVAL = 1.0

_TAKE = f"""
SELECT job_id,
    (SELECT true FROM chore other WHERE other.job_id = c.job_id AND kind <> {WorkKind.DELETE_FILES}
     UNION ALL SELECT true FROM running_task r WHERE r.job_id = c.job_id AND NOT overdue LIMIT 1),
    (SELECT inputs FROM job WHERE id = job_id)
FROM chore c WHERE app_id = $1 AND kind = {WorkKind.DELETE_FILES} AND due_at <= $2
ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
"""
_POSTPONE = f"""
UPDATE chore SET attempts = attempts + 1, due_at = $2::float8 + 2 ^ least(attempts, 12)
WHERE job_id = ANY ($1) AND kind = {WorkKind.DELETE_FILES}
"""
_FINISH = f"DELETE FROM chore WHERE job_id = ANY ($1) AND kind = {WorkKind.DELETE_FILES}"
_UNUSED = """
SELECT name, held_at FROM input_file WHERE uses = 0 AND keep_until <= $1
ORDER BY keep_until LIMIT $2 FOR UPDATE SKIP LOCKED
"""
_KEEP_LONGER = "UPDATE input_file SET keep_until = $2, held_at = DEFAULT WHERE name = ANY ($1)"
_NEXT_DUE = f"""
SELECT least(
    (SELECT 0 FROM discarded_output ORDER BY job_id LIMIT 1),
    {{delay}} + ({next_due_query([WorkKind.DELETE_FILES])}),
    {{delay}} + (SELECT min(keep_until) FROM input_file WHERE uses = 0),
    {{delay}} + (SELECT min(keep_until) FROM input_expiry)
)
"""


async def _discard_surplus_outputs(connection: Connection, jobs: list[StoredJob]) -> None:
    """What shows a disagreement stays: outvoted results, and all those of a job without a canonical one."""
    surplus = [
        (job, task.replica)
        for job in jobs
        if job.canonical is not None
        for task in job.tasks.values()
        if task.replica != job.canonical
        and task.outcome != Outcome.NO_REPLY
        and task.verdict != Verdict.PENDING
        and not (task.remark or "").startswith(OUTVOTED)
    ]
    if surplus:
        last_unlisted = await last_unlisted_job(connection)
        unlisted = [
            OutputKey(job.id, replica, number)
            for job, replica in surplus
            if job.id <= last_unlisted
            for number in range(len(job.spec.outputs))
        ]
        await discard_task_outputs(connection, [(job.id, replica) for job, replica in surplus], unlisted)


async def delete_job_files(connection: Connection, app_id: int, ended_by: float, limit: int) -> int:
    """Does the app's due file deletions, postponing jobs still in use. Returns how many it looked at."""
    async with keyed_transaction(connection):
        if not await may_delete_files(connection):
            return 0
        rows = await connection.fetch(_TAKE, app_id, ended_by, limit)
        own_inputs = {job_id: decode_inputs(inputs or "[]") for job_id, busy, inputs in rows if not busy}
        repository = JobRepository(connection)
        await repository.load(list(own_inputs), lock=False)
        inputs = {job.id: (job.spec.inputs + own_inputs[job.id], 1) for job in repository.jobs.values()}
        released = await release_inputs(connection, inputs, ended_by)
        jobs = [repository.jobs[job_id] for job_id in released]
        failed = (file for job in jobs if job.may_run_again for file in inputs[job.id][0])
        await keep_for_retry(connection, failed, ended_by)
        await release_own(
            connection, {job.id: job.may_run_again for job in jobs if own_inputs[job.id]}, ended_by
        )
        await repository.load_tasks(job for job in jobs if job.spec.outputs)
        await _discard_surplus_outputs(connection, jobs)
        await connection.execute(_FINISH, released)
        await connection.execute(_POSTPONE, [row[0] for row in rows], ended_by)
    return len(rows)


async def delete_unused_inputs(connection: Connection, files: FileStore, ended_by: float, limit: int) -> int:
    """A file stored again since it was last held is kept: a submission may be about to use it."""
    async with keyed_transaction(connection):
        rows = await connection.fetch(_UNUSED, ended_by, limit)
        if not rows or not await may_delete_files(connection):
            return 0
        gone = [name for name, _ in rows if is_small_name(name)]
        # The rows must stay locked until their files are gone, so a bucket gets one round of requests.
        large = [row for row in rows if not is_small_name(row[0])][: None if files.is_local else FROM_BUCKET]
        deleted = await asyncio.to_thread(files.each, lambda row: files.delete_input(*row), large)
        gone += [row[0] for row in compress(large, deleted)]
        await delete_shared(connection, gone)
        await connection.execute("DELETE FROM input_file WHERE name = ANY ($1)", gone)
        await connection.execute(_KEEP_LONGER, [row[0] for row in large], ended_by + UPLOAD_GRACE)
    return len(rows)


class FileDeletionTask(BackgroundTask):
    def next_due(self) -> str:
        return _NEXT_DUE.format(delay=f"'{self.settings.lifecycle.delete_delay_hours * HOUR}'::float8")

    async def step(self) -> float:
        files = self.backend.files
        ended_by = self.backend.clock() - self.settings.lifecycle.delete_delay_hours * HOUR
        async with self.backend.connection() as connection:
            counts = [
                await delete_job_files(connection, app_id, ended_by, BATCH)
                for _, app_id in await due_work_items(connection, [WorkKind.DELETE_FILES], ended_by)
            ]
            counts.append(await delete_unused_inputs(connection, files, ended_by, BATCH))
            expired = await delete_released(connection, ended_by, EXPIRIES)
        counts.append(await delete_discarded_outputs(self.backend, BATCH))
        return 0 if BATCH in counts or expired == EXPIRIES else INTERVAL
