"""Offers copies of the tasks that hold up a batch."""

import logging
from random import Random

from musterd.db.connections import Connection
from musterd.db.transactions import execute_each
from musterd.learning.copies import choose_copies, suspects
from musterd.learning.model import BatchView, Pace, Plan
from musterd.lifecycle.copies import one_result_settles, results_awaited
from musterd.lifecycle.host_records import HostRecords
from musterd.model.tasks import Stage
from musterd.results.credit import load_records, load_vouched
from musterd.results.repository import JobRepository

_MOST_JOBS = 500

log = logging.getLogger(__name__)

# The job was read without a lock, so it is left alone if it has changed.
_OFFER = f"""
UPDATE open_job SET unsent = 1, stage = {Stage.URGENT}, reserved_until = NULL,
    barred = array_replace(barred, $3, $4)
WHERE id = (SELECT id FROM open_job WHERE id = $1 AND unsent = 0 AND sent = $2 AND NOT held
            FOR NO KEY UPDATE SKIP LOCKED)
"""


async def offer_copies(
    connection: Connection, batch: BatchView, plan: Plan, app: Pace, random: Random, now: float
) -> None:
    if not (late := suspects(batch, plan, app, now)):
        return
    repository, hosts = JobRepository(connection), HostRecords(full_quota=0)
    await repository.load(random.sample(list(late), min(len(late), _MOST_JOBS)), lock=False)
    jobs = {job.id: job for job in repository.jobs.values() if not (job.ending or job.unsent)}
    await repository.load_tasks(jobs.values())
    await load_records(connection, hosts, (task for job in jobs.values() for task in job.tasks.values()))
    needs = {job.id: results_awaited(job, hosts.records) for job in jobs.values()}
    chosen = choose_copies(batch, plan, late, needs, now)
    await load_vouched(connection, hosts, (task.user_id for task in chosen))
    offers = []
    for task in chosen:
        job = jobs[task.job_id]
        bar = -task.host_id if one_result_settles(job, task.user_id in hosts.vouched) else task.user_id
        offers.append((job.id, job.sent + job.first_replica, task.user_id, bar))
    await execute_each(connection, _OFFER, offers)
    if offers:
        log.info("batch %d: offering copies of %d tasks that are slow or seem lost", batch.id, len(offers))
