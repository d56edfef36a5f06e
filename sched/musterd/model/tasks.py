"""The numbers stored with tasks, and a host's record with an app version."""

from enum import IntEnum
from typing import Literal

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
    STARTED = 1  # a replica is in progress, and more are needed
    RETRY = 2  # an earlier task gave no canonical result
    URGENT = 3  # a copy of a task that holds up its batch: quick, dependable hosts only
    SECOND_OPINION = 4  # a result needs confirming, or a task timed out: trusted hosts only
    LAST_RESORT = 5  # a retry that only those who have failed it are left to run
    BLOCKED = 6  # it waits for other jobs, and has no unsent task until then


class Outcome(IntEnum):
    """How a task ended."""

    SUCCESS = 1
    ERROR = 2
    NO_REPLY = 3  # its deadline passed; the host may still report it
    LOST = 4  # the host no longer has it, and it was not sent again
    USER_ABORT = 5
    PROJECT_ABORT = 6


class Verdict(IntEnum):
    """What validation made of a task."""

    NONE = 0  # it did not succeed, or its job ended without a canonical result
    PENDING = 1
    INCONCLUSIVE = 2  # well-formed, but too few other results match it so far
    VALID = 3
    INVALID = 4


class Ending(IntEnum):
    """How a job ended. Every value above CANCELLED is a failure."""

    DONE = 1
    CANCELLED = 2
    TOO_MANY_ERRORS = 3
    TOO_MANY_TASKS = 4
    NO_AGREEMENT = 5
    REFUSED = 6  # by its queue, for the reason that is stored with it
    DEPENDENCY = 7  # a job that it waits for did not succeed, which the stored reason names

    @property
    def state(self) -> Literal["done", "failed", "cancelled"]:
        return "done" if self is Ending.DONE else "cancelled" if self is Ending.CANCELLED else "failed"

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


class WorkKind(IntEnum):
    VALIDATE = 1
    ASSIMILATE = 2
    DELETE_FILES = 3  # release its inputs, and delete all outputs but the canonical result's
    COLLECT_INPUTS = 4  # make its parents' outputs its inputs, and release it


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
    confirmed: int = 0
    """Results that another user's result matched, since its last invalid one."""
    strikes: int = 0
    """Failures and unconfirmed results since its last valid result."""
    resume_at: float = 0.0
    """While it is throttled, or paused for false run times: when it may have its next task."""
    succeeded_at: float = 0.0
    """When its last valid result was reported. 0: it has had none."""
    failure_rate: float = 0.0
    """The share of its latest tasks that failed, timed out or were invalid."""
    slowness: float = 1.0
    """Its run times over those of other hosts that claim the same speed."""
    computed: float = 0.0
    held: float = 0.0
    """Seconds that its latest tasks ran, and that it held them once their turn had come."""
    unclaimed: float = 0.0
    """Operations by which its unreplicated tasks were credited below their estimates."""


class VersionRecord(Struct, gc=False):
    """How an app version has done on all hosts: a row of `version_record`."""

    samples: int = 0
    peak_ratio: float = 0.0
    """The mean of elapsed time * peak FLOPS over the job's estimate."""
