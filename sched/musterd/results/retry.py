"""Submits failed or doubtful jobs again. The old ones stay as they are, to show what went wrong."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import asyncpg

from musterd.db.connections import Connection
from musterd.files.store import FileStore
from musterd.jobs.specs import load_specs
from musterd.jobs.submit import Batch, submit
from musterd.model.jobs import JobSpec, NewJob, decode_inputs
from musterd.model.tasks import Ending
from musterd.queues.admission import as_submitted, own_args
from musterd.results.trust import reset_trust, take_unchecked

SUFFIX = ".retry"

_JOBS = f"""
SELECT batch.name AS batch, job.name, app_id, owner, spec_id, args, inputs
FROM ended_job e JOIN job ON job.id = e.job_id JOIN batch ON batch.id = e.batch_id
WHERE ending >= $3 AND (e.job_id = ANY ($1) OR e.batch_id = ANY ($2))
  AND NOT EXISTS (SELECT FROM job j WHERE (j.name, j.batch_owner) = (job.name || '{SUFFIX}', owner))
ORDER BY e.batch_id, job.id
"""


async def retry_jobs(
    connection: Connection, files: FileStore, job_ids: Sequence[int], batch_ids: Sequence[int], now: float
) -> list[Batch]:
    """Each batch's jobs go into a new one of the same name. No job is retried twice."""
    async with connection.transaction():
        rows = await connection.fetch(_JOBS, job_ids, batch_ids, Ending.CANCELLED + 1)
        return await _submit_again(connection, files, rows, now)


async def recheck_host(connection: Connection, files: FileStore, host_id: int, now: float) -> list[Batch]:
    """Runs again the recent jobs whose canonical result came from this host and was not replicated."""
    async with connection.transaction():
        rows = await connection.fetch(_JOBS, await take_unchecked(connection, host_id, now), [], Ending.DONE)
        batches = await _submit_again(connection, files, rows, now)
    if batches:  # or the host could settle the new jobs alone too
        await reset_trust(connection, host_id)
    return batches


async def _submit_again(
    connection: Connection, files: FileStore, rows: list[asyncpg.Record], now: float
) -> list[Batch]:
    specs = await load_specs(connection, (row["spec_id"] for row in rows))
    batches = []
    for (name, *_), group in groupby(rows, lambda row: (row["batch"], row["app_id"], row["owner"])):
        old = list(group)
        first, jobs = as_submitted(specs[old[0]["spec_id"]]), _new_jobs(old, specs)
        batches.append(await submit(connection, first, jobs, now=now, name=name, files=files))
    return batches


def _new_jobs(failed: list[asyncpg.Record], specs: dict[int, JobSpec]) -> Iterator[NewJob]:
    for row in failed:
        inputs = decode_inputs(row["inputs"] or "[]")
        name, spec = row["name"], specs[row["spec_id"]]
        args = row["args"] and own_args(spec, row["args"])
        yield NewJob(name=name + SUFFIX, args=args, inputs=inputs, spec=as_submitted(spec), origin=name)
