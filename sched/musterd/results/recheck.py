"""Submits doubtful jobs again. The old ones stay as they are, for comparison."""

from collections.abc import Iterator
from itertools import groupby

import asyncpg

from musterd.db.connections import Connection
from musterd.files.store import FileStore
from musterd.jobs.specs import load_specs
from musterd.jobs.submit import Batch, submit
from musterd.model.jobs import JobSpec, NewJob, decode_inputs
from musterd.queues.admission import as_submitted, own_args
from musterd.results.trust import reset_trust, take_unchecked

SUFFIX = ".retry"
NOT_SUBMITTED_AGAIN = f"""(
    SELECT true FROM job j WHERE (j.name, j.batch_owner) = (job.name || '{SUFFIX}', job.batch_owner)
) IS NULL"""
"""SQL that is true of a `job` with no such copy."""

_JOBS = f"""
SELECT batch.name AS batch, job.name, app_id, owner, spec_id, args, inputs
FROM job JOIN batch ON batch.id = batch_id WHERE job.id = ANY ($1) AND {NOT_SUBMITTED_AGAIN}
ORDER BY batch_id, job.id
"""


async def recheck_host(connection: Connection, files: FileStore, host_id: int, now: float) -> list[Batch]:
    """Runs again the recent jobs whose canonical result came from this host and was not replicated.

    Each batch's jobs go into a new one of the same name.
    """
    batches = []
    async with connection.transaction():
        rows = await connection.fetch(_JOBS, await take_unchecked(connection, host_id, now))
        specs = await load_specs(connection, (row["spec_id"] for row in rows))
        for (name, *_), group in groupby(rows, lambda row: (row["batch"], row["app_id"], row["owner"])):
            old = list(group)
            first, jobs = as_submitted(specs[old[0]["spec_id"]]), _new_jobs(old, specs)
            batches.append(await submit(connection, first, jobs, now=now, name=name, files=files))
    if batches:  # or the host could settle the new jobs alone too
        await reset_trust(connection, host_id)
    return batches


def _new_jobs(old: list[asyncpg.Record], specs: dict[int, JobSpec]) -> Iterator[NewJob]:
    for row in old:
        inputs = decode_inputs(row["inputs"] or "[]")
        name, spec = row["name"], specs[row["spec_id"]]
        args = row["args"] and own_args(spec, row["args"])
        yield NewJob(name=name + SUFFIX, args=args, inputs=inputs, spec=as_submitted(spec), origin=name)
