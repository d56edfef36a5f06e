"""musterd priority"""

from typing import Annotated

from typer import Argument

from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import JsonOption, in_project, print_json, progress
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.priority import set_priority
from musterd.jobs.references import find_batches, find_jobs

CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # so that -5 is a priority


def command(
    priority: Annotated[int, Argument(metavar="P", help="Higher goes first. It may be negative.")],
    jobs: JobsArgument = None,
    batch: BatchOption = None,
    owner: OwnerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change the priority of jobs or a whole batch. Tasks that are out run on."""
    if not jobs and batch is None:
        raise MusterdError("name the jobs that get this priority, or a whole batch with --batch")

    async def change(connection: Connection) -> int:
        job_ids = await find_jobs(connection, jobs or [], owner)
        batch_ids = [] if batch is None else await find_batches(connection, batch, owner)
        with progress("Changing the priority"):
            return await set_priority(connection, priority, job_ids=job_ids, batch_ids=batch_ids)

    changed = in_project(change)
    if as_json:
        print_json({"changed": changed})
    else:
        print(f"Gave {changed:,} job{'s' * (changed != 1)} priority {priority}.")
