"""What a reply tells the volunteer."""

from enum import IntEnum

from msgspec import Struct


class Cause(IntEnum):
    """The kind of reason why a host gets no task. The names label metrics."""

    NONE = 0
    NO_JOBS = 1
    MEMORY = 2
    DISK = 3
    BANDWIDTH = 4
    DEADLINE = 5
    QUOTA = 6
    IN_PROGRESS_LIMIT = 7
    HR_CLASS = 8
    HAS_REPLICA = 9
    NOT_RELIABLE = 10
    VERSION = 11
    PLAN_CLASS = 12
    PLATFORM = 13
    PREFERENCES = 14
    NOT_REQUESTED = 15
    TOO_SOON = 16
    PAUSED = 17
    BANNED = 18
    OTHER = 19
    THROTTLED = 20
    STORAGE = 21
    TOO_SLOW = 22


class Message(Struct, frozen=True, gc=False):
    text: str
    notice: bool = False
    """Shown among the client's notices, not only in its event log."""
    cause: Cause = Cause.NONE
