"""What `musterd status` tells the operator beside the counts. A field may be added but never renamed."""

from msgspec import Struct


class CodeFailure(Struct, frozen=True):
    """Jobs that wait because an app's validator or assimilator fails."""

    app: str
    step: str
    jobs: int
    error: str


class StorageFault(Struct, frozen=True):
    machine: str
    error: str
    since: float


class CaughtHost(Struct):
    host: int
    unchecked: int
    """How many of its recent results were accepted without replication."""
