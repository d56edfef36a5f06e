"""What a project's validator or assimilator is given."""

from collections.abc import Callable

from msgspec import Struct

find_inputs: Callable[[], dict[str, str]] = dict
"""Set by the process that calls project code."""


class TaskResult(Struct, frozen=True, kw_only=True):
    job_id: int
    job_name: str
    batch_id: int
    args: str
    state: str
    """done, failed or cancelled for an assimilator, and running for a validator."""
    replica: int | None = None
    """None, with no files, for a job without a canonical result."""
    elapsed: float = 0.0
    files: dict[str, str] = {}
    """The path of each output, by the name under which the program wrote it."""
    stderr: str = ""
    host: int | None = None
    user: int | None = None
    version: str = ""
    """Of the app. Empty for a host's own program, whose platform is "anonymous"."""
    platform: str = ""
    plan_class: str = ""

    @property
    def inputs(self) -> dict[str, str]:
        """The path of each of the job's inputs, by the name that the program opened. Read, do not change.

        They are fetched on first use, so code that needs none pays nothing.
        """
        return find_inputs()
