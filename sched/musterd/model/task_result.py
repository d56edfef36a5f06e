"""What a project's validator or assimilator is given."""

from msgspec import Struct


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
