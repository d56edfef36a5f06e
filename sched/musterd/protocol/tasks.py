"""The numbers stored with tasks, and a host's record with an app version."""

from enum import IntEnum

from msgspec import Struct


class Resource(IntEnum):
    CPU = 0
    NVIDIA = 1
    AMD = 2
    INTEL = 3
    APPLE = 4
    OTHER = 5


class Stage(IntEnum):
    """Where a job with unsent tasks stands."""

    FRESH = 0
    STARTED = 1  # a replica is out, and more are wanted
    RETRY = 2  # an earlier task did not settle it
    URGENT = 3  # an extra task for a batch's end: fast, reliable hosts only


class Outcome(IntEnum):
    """How a task ended."""

    SUCCESS = 1
    ERROR = 2
    NO_REPLY = 3  # its deadline passed; the host may still report it
    LOST = 4  # the host no longer has it, and it was not sent again
    USER_ABORT = 5
    PROJECT_ABORT = 6


class Abort(IntEnum):
    NO = 0
    IF_NOT_STARTED = 1
    ALWAYS = 2


class TrackRecord(Struct, gc=False):
    """How one host has done with one app version: a row of `host_version`."""

    quota: int = 0
    """Tasks per processor and day. 0: the project's `daily_result_quota`."""
    streak: int = 0
    """Valid tasks in a row."""
    speed_samples: int = 0
    seconds_per_fpop: float = 0.0
    """The mean of elapsed time over the job's estimate."""
    turnaround_samples: int = 0
    turnaround: float = 0.0
