"""musterd retry"""

import time

from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import JsonOption, open_project, print_json, with_connection
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.jobs.references import find_batches, find_jobs
from musterd.results.retry import retry_jobs


def command(
    jobs: JobsArgument = None,
    batch: BatchOption = None,
    owner: OwnerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run failed jobs again, with the failed jobs that they wait for and those that failed with them."""
    if not jobs and batch is None:
        raise MusterdError("name the failed jobs to retry, or their batch with --batch")
    project = open_project()

    async def retry(connection: Connection) -> int:
        job_ids = await find_jobs(connection, jobs or [], owner)
        batch_ids = [] if batch is None else await find_batches(connection, batch, owner)
        return await retry_jobs(connection, open_files(project), job_ids, batch_ids, time.time())

    retried = with_connection(project, retry)
    if as_json:
        print_json({"retried": retried})
    else:
        print(f"Retrying {retried:,} failed job{'s' * (retried != 1)}.")
