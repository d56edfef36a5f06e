"""musterd delete"""

from typing import Annotated

from typer import Option

from musterd.cli.access import ask
from musterd.cli.arguments import OwnerOption
from musterd.cli.common import JsonOption, print_json, progress
from musterd.model import routes


def command(
    batch: Annotated[str, Option(metavar="B", help="The batch with this number or name.")],
    owner: OwnerOption = None,
    yes: Annotated[bool, Option("--yes", help="Even if jobs have not ended, or are not fetched.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete a batch with its jobs and their files. It cannot be undone."""
    with progress("Deleting"):
        deleted = ask(routes.DELETE, routes.DeleteRequest(batch=batch, owner=owner, force=yes)).deleted
    if as_json:
        print_json({"deleted": deleted})
    else:
        print(f"Deleted {deleted:,} job{'s' * (deleted != 1)}.")
