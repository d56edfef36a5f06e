"""musterd release"""

import sys

from musterd.cli.access import ask
from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.model import routes


def command(jobs: JobsArgument = None, batch: BatchOption = None, owner: OwnerOption = None) -> None:
    """Let held jobs start, in their old places."""
    count = ask(routes.RELEASE, routes.Selection(jobs=jobs or [], batch=batch, owner=owner)).changed
    print(f"Released {count} job{'s' * (count != 1)}.", file=sys.stderr)
