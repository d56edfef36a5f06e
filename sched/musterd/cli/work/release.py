"""musterd release"""

from musterd.cli.arguments import BatchOption, JobsArgument, OwnerOption
from musterd.cli.work.hold import change_hold


def command(jobs: JobsArgument = None, batch: BatchOption = None, owner: OwnerOption = None) -> None:
    """Let held jobs start, in their old places."""
    change_hold(jobs, batch, owner, held=False)
