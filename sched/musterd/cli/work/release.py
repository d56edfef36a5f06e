"""musterd release"""

import sys

from musterd.cli.access import ask
from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.common import JsonOption, print_json
from musterd.model import routes


def command(
    jobs: JobsArgument = None,
    batch: BatchOption = None,
    owner: OwnerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let held jobs start, in their old places."""
    count = ask(routes.RELEASE, routes.Selection(jobs=jobs or [], batch=batch, owner=owner)).changed
    if as_json:
        print_json({"changed": count})
    else:
        print(f"Released {count} job{'s' * (count != 1)}.", file=sys.stderr)
