"""Submits failed jobs again. The failed ones stay as they are, to show what went wrong."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import asyncpg
import msgspec

from musterd.protocol.jobs import InputFile, JobSpec, NewJob
from musterd.protocol.tasks import Ending
from musterd.queues.admission import as_submitted, own_args
from musterd.store.database import Connection
from musterd.store.files import FileStore
from musterd.store.ledger import load_specs
from musterd.store.submit import Batch, submit

SUFFIX = ".retry"

_FAILED = f"""
SELECT batch.name AS batch, job.name, app_id, owner, spec_id, args, inputs
FROM ended_job e JOIN job ON job.id = e.job_id JOIN batch ON batch.id = e.batch_id
WHERE ending > {Ending.CANCELLED} AND (e.job_id = ANY ($1) OR e.batch_id = ANY ($2))
  AND NOT EXISTS (SELECT FROM job j WHERE (j.name, j.batch_owner) = (job.name || '{SUFFIX}', owner))
ORDER BY e.batch_id, job.id
"""


async def retry_jobs(
    connection: Connection, files: FileStore, job_ids: Sequence[int], batch_ids: Sequence[int], now: float
) -> list[Batch]:
    """Each batch's jobs go into a new one of the same name. No job is retried twice."""
    async with connection.transaction():
        rows = await connection.fetch(_FAILED, job_ids, batch_ids)
        specs = await load_specs(connection, (row["spec_id"] for row in rows))
        batches = []
        for (name, *_), group in groupby(rows, lambda row: (row["batch"], row["app_id"], row["owner"])):
            failed = list(group)
            first, jobs = as_submitted(specs[failed[0]["spec_id"]]), _new_jobs(failed, specs)
            batches.append(await submit(connection, first, jobs, now=now, name=name, files=files))
    return batches


def _new_jobs(failed: list[asyncpg.Record], specs: dict[int, JobSpec]) -> Iterator[NewJob]:
    for row in failed:
        inputs = msgspec.json.decode(row["inputs"] or "[]", type=tuple[InputFile, ...])
        name, spec = row["name"], specs[row["spec_id"]]
        args = row["args"] and own_args(spec, row["args"])
        yield NewJob(name=name + SUFFIX, args=args, inputs=inputs, spec=as_submitted(spec), origin=name)
