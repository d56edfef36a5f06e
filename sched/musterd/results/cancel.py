"""Cancels or fails open jobs, and aborts their running tasks. Jobs that have ended stay as they are."""

from collections.abc import Iterable, Mapping

from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.model.tasks import Ending
from musterd.results.repository import JobRepository

_CHUNK = 5000  # jobs in one transaction, during which their reports wait

_OPEN_OF_BATCH = """
SELECT id, (SELECT batch_id FROM job WHERE job.id = open_job.id) FROM open_job
WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3
"""


async def _give_up(
    connection: Connection, reasons: Mapping[int, str | None], ending: Ending, now: float
) -> int:
    ids, count = sorted(reasons), 0
    for start in range(0, len(ids), _CHUNK):
        async with keyed_transaction(connection):
            repository = JobRepository(connection)
            await repository.load(ids[start : start + _CHUNK], wait=True)
            jobs = [job for job in repository.jobs.values() if job.stored_unsent is not None]
            await repository.load_tasks(job for job in jobs if job.sent and not job.spec.broadcast)
            for job in jobs:
                job.give_up(ending)
                job.reason = reasons[job.id]
            await repository.save_jobs(now)
        count += len(jobs)
    return count


async def cancel_jobs(connection: Connection, job_ids: Iterable[int], now: float) -> int:
    """Returns how many it cancelled."""
    return await _give_up(connection, dict.fromkeys(job_ids), Ending.CANCELLED, now)


async def fail_jobs(
    connection: Connection, reasons: Mapping[int, str], now: float, ending: Ending = Ending.REFUSED
) -> int:
    """Fails jobs that can never run."""
    return await _give_up(connection, reasons, ending, now)


async def cancel_batch(connection: Connection, batch_id: int, now: float) -> int:
    batch = await connection.fetchrow("SELECT first_job - 1, last_job FROM batch WHERE id = $1", batch_id)
    after, last = batch or (0, 0)
    count = 0
    while True:
        async with keyed_transaction(connection):
            rows = await connection.fetch(_OPEN_OF_BATCH, after, last, _CHUNK)
        if not rows:
            return count
        count += await cancel_jobs(connection, (row[0] for row in rows if row[1] == batch_id), now)
        after = rows[-1][0]
