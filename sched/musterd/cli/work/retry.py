"""musterd retry"""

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
    """Run failed jobs again, with the failed jobs that they wait for and those that failed with them."""
    with progress("Retrying"):
        retried = ask(routes.RETRY, routes.Selection(jobs=jobs or [], batch=batch, owner=owner)).retried
    if as_json:
        print_json({"retried": retried})
    else:
        print(f"Retrying {retried:,} failed job{'s' * (retried != 1)}.")
