"""Offers a task more widely once the hosts for which it was reserved have not come for it."""

from random import Random

from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.lifecycle.rules import Lifecycle
from musterd.model.tasks import Stage
from musterd.results.available_hosts import load_fleets
from musterd.results.credit import load_records
from musterd.results.repository import JobRepository
from musterd.settings import Settings

_EXPIRED = (
    "SELECT id FROM open_job WHERE unsent > 0 AND reserved_until <= $1 ORDER BY reserved_until LIMIT $2"
)
# A retry that could not be sent, or whose turn has not come, has not been refused by anybody.
_EXTEND = f"""
WITH recent AS MATERIALIZED (
    SELECT DISTINCT line_id, user_id, host_id FROM running_task
    WHERE replica > 0 AND sent_at > $2::float8 - $3::float8
)
UPDATE open_job o SET reserved_until = $2 + $3 WHERE id = ANY (ARRAY(
    SELECT id FROM open_job o WHERE id = ANY ($1) AND stage = {Stage.RETRY} AND (
        held
        OR (SELECT NOT started FROM line JOIN queue ON queue.name = line.queue WHERE line.id = o.line_id)
        OR EXISTS (SELECT FROM recent WHERE line_id = o.line_id AND NOT barred && ARRAY[user_id, -host_id])
    )
))
RETURNING id
"""


async def end_reservations(
    connection: Connection, settings: Settings, random: Random, now: float, limit: int
) -> int:
    """Returns how many had run out."""
    if not await connection.fetch(_EXPIRED, now, 1):
        return 0
    async with keyed_transaction(connection):
        ids = [
            row[0] for row in await connection.fetch(f"{_EXPIRED} FOR NO KEY UPDATE SKIP LOCKED", now, limit)
        ]
        extended = await connection.fetch(_EXTEND, ids, now, settings.lifecycle.retry_elsewhere_seconds)
        repository, lifecycle = JobRepository(connection), Lifecycle(settings, random)
        await repository.load(list(set(ids) - {row[0] for row in extended}))
        jobs = [job for job in repository.jobs.values() if job.unsent]
        await repository.load_tasks(jobs)
        await load_records(connection, lifecycle.hosts, (task for job in jobs for task in job.tasks.values()))
        await load_fleets(connection, lifecycle, jobs, now)
        for job in jobs:
            job.retry = lifecycle.replenish(job, expired=True)
        await repository.save_jobs(now)
    return len(ids)
