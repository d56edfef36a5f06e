"""musterd hold"""

import sys

from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import in_project
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.listing import JobFilter, select_jobs
from musterd.jobs.queues import set_held
from musterd.jobs.references import find_batches, find_jobs

_CHUNK = 5000


def change_hold(jobs: list[str] | None, batch: str | None, owner: str | None, held: bool) -> None:
    if (jobs and batch is not None) or (not jobs and batch is None and owner is None):
        raise MusterdError("either name jobs, or choose them with --batch or --owner")

    async def change(connection: Connection) -> int:
        if jobs:
            return await set_held(connection, await find_jobs(connection, jobs, owner), held)
        chosen = JobFilter(
            batches=None if batch is None else await find_batches(connection, batch, owner), owner=owner
        )
        count = after = 0
        while ids := await select_jobs(connection, chosen, after, _CHUNK):
            count, after = count + await set_held(connection, ids, held), ids[-1]
        return count

    count = in_project(change)
    print(f"{'Held' if held else 'Released'} {count} job{'' if count == 1 else 's'}.", file=sys.stderr)


def command(jobs: JobsArgument = None, batch: BatchOption = None, owner: OwnerOption = None) -> None:
    """Keep jobs from starting until they are released. Tasks that are out run on."""
    change_hold(jobs, batch, owner, held=True)
