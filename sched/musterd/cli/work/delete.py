"""musterd delete"""

import time
from typing import Annotated

from typer import Option

from musterd.cli.arguments import OwnerOption
from musterd.cli.common import JsonOption, in_project, print_json, progress
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.jobs.references import find_batches
from musterd.retention.delete import count_undelivered, delete_batches


def command(
    batch: Annotated[str, Option(metavar="B", help="The batch with this number or name.")],
    owner: OwnerOption = None,
    yes: Annotated[bool, Option("--yes", help="Even if jobs have not ended, or are not fetched.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete a batch with its jobs and their files. It cannot be undone."""

    async def delete(connection: Connection) -> int:
        batch_ids = await find_batches(connection, batch, owner)
        if not yes and (undelivered := await count_undelivered(connection, batch_ids)):
            raise MusterdError(
                f"{undelivered:,} of the jobs of {batch} have not ended or are not fetched; "
                "add --yes to lose them"
            )
        with progress("Deleting"):
            return await delete_batches(connection, batch_ids, time.time())

    deleted = in_project(delete)
    if as_json:
        print_json({"deleted": deleted})
    else:
        print(f"Deleted {deleted:,} job{'s' * (deleted != 1)}.")
