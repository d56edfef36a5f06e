"""musterd release"""

from musterd.cli.hold import JobsArgument, change_hold
from musterd.cli.status import BatchOption, OwnerOption


def command(jobs: JobsArgument = None, batch: BatchOption = None, owner: OwnerOption = None) -> None:
    """Let held jobs start, in their old places."""
    change_hold(jobs, batch, owner, held=False)
