"""musterd cancel"""

from musterd.cli.access import ask
from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import JsonOption, print_json, progress
from musterd.model import routes


def command(
    jobs: JobsArgument = None,
    batch: BatchOption = None,
    owner: OwnerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cancel jobs or a whole batch, and abort their running tasks. Jobs that have ended stay as they are."""
    with progress("Cancelling"):
        cancelled = ask(routes.CANCEL, routes.Selection(jobs=jobs or [], batch=batch, owner=owner)).cancelled
    if as_json:
        print_json({"cancelled": cancelled})
    else:
        print(f"Cancelled {cancelled:,} job{'s' * (cancelled != 1)}.")
