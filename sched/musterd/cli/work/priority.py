"""musterd priority"""

from typing import Annotated

from typer import Argument

from musterd.cli.access import ask
from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import JsonOption, print_json, progress
from musterd.model import routes

CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # so that -5 is a priority


def command(
    priority: Annotated[int, Argument(metavar="P", help="Higher goes first. It may be negative.")],
    jobs: JobsArgument = None,
    batch: BatchOption = None,
    owner: OwnerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change the priority of jobs or a whole batch. Tasks that are out run on."""
    with progress("Changing the priority"):
        changed = ask(
            routes.PRIORITY,
            routes.PriorityRequest(priority=priority, jobs=jobs or [], batch=batch, owner=owner),
        ).changed
    if as_json:
        print_json({"changed": changed})
    else:
        print(f"Gave {changed:,} job{'s' * (changed != 1)} priority {priority}.")
