"""musterd cancel"""

import time

from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import JsonOption, in_project, print_json, progress
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.references import find_batches, find_jobs
from musterd.results.cancel import cancel_batch, cancel_jobs


def command(
    jobs: JobsArgument = None,
    batch: BatchOption = None,
    owner: OwnerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cancel jobs or a whole batch, and abort their running tasks. Jobs that have ended stay as they are."""
    if not jobs and batch is None:
        raise MusterdError("name the jobs to cancel, or a whole batch with --batch")

    async def cancel(connection: Connection) -> int:
        job_ids = await find_jobs(connection, jobs or [], owner)
        batch_ids = [] if batch is None else await find_batches(connection, batch, owner)
        cancelled = await cancel_jobs(connection, job_ids, time.time())
        with progress("Cancelling"):
            for batch_id in batch_ids:
                cancelled += await cancel_batch(connection, batch_id, time.time())
        return cancelled

    cancelled = in_project(cancel)
    if as_json:
        print_json({"cancelled": cancelled})
    else:
        print(f"Cancelled {cancelled:,} job{'s' * (cancelled != 1)}.")
