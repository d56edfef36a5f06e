"""What the cycle looks at: jobs, queues and nodes. An amount of 0 in a job means "not requested"."""

import math
from enum import StrEnum

from msgspec import Struct


class QueuedJob(Struct, kw_only=True, gc=False):
    id: int
    name: str = ""
    queue: str = "default"
    owner: str = "operator"
    submitted_at: float = 0.0
    priority: int = 0
    cput: float = 0.0
    walltime: float = 0.0
    ncpus: int = 1
    mem: float = 0.0
    nodes: int = 0
    """Whole nodes, for itself alone."""
    arch: frozenset[str] | None = None
    """The platforms on which it can run. None: any."""
    host: str = ""
    has_outputs: bool = False


class Running(Struct, gc=False):
    """What some running jobs of one owner in one queue hold between them."""

    queue: str
    owner: str
    jobs: int = 1
    mem: float = 0.0
    ncpus: int = 0
    nodect: int = 0
    nodes: tuple[str, ...] = ()
    ends: float = math.inf
    """At the latest. Only backfill looks at this and at `nodes`."""


class Resources(Struct, frozen=True, kw_only=True, omit_defaults=True):
    mem: float | None = None
    ncpus: int | None = None
    nodect: int | None = None


class Limits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Of the server or of a queue. None is no limit. Stored as JSON."""

    max_running: int | None = None
    max_user_run: int | None = None
    max_group_run: int | None = None
    resources_available: Resources = Resources()
    resources_max: Resources = Resources()


NO_LIMITS = Limits()


class Queue(Struct, frozen=True, kw_only=True):
    name: str
    cluster: bool = False
    priority: int = 0
    started: bool = True
    limits: Limits = NO_LIMITS


class Node(Struct, frozen=True, kw_only=True):
    name: str
    ncpus: int
    mem: float = float("inf")
    arch: frozenset[str] = frozenset()
    ideal_load: float | None = None
    max_load: float | None = None
    """Both default to `ncpus`."""
    in_service: bool = True
    """False while it is down or draining."""
    exclusive: bool = False
    """It has been given whole to one job."""
    load: float = 0.0
    mem_assigned: float = 0.0

    @property
    def capacity(self) -> float:
        return self.ncpus if self.max_load is None else self.max_load

    @property
    def ideal(self) -> float:
        return min(self.capacity, self.ncpus if self.ideal_load is None else self.ideal_load)


class Reason(StrEnum):
    """Why a job waits."""

    QUEUE_STOPPED = "its queue is stopped"
    DEDICATED_ONLY = "its queue runs only in dedicated time"
    DEDICATED_NOW = "its queue does not run in dedicated time"
    QUEUE_IGNORED = "its queue is named by ignore_queue"
    NOT_SENDING = "dont_send_jobs is set"
    MAINTENANCE = "the project is in maintenance"
    STORAGE = "it has outputs, and the project cannot store uploads"
    NO_VERSION = "its app has no version to send: each is deprecated, or a test version that no node allows"
    BEHIND = "waiting behind an earlier job"
    SERVER_JOBS = "server is at its job limit"
    SERVER_USER = "user is at the server's limit"
    SERVER_GROUP = "group is at the server's limit"
    QUEUE_JOBS = "queue is at its job limit"
    QUEUE_USER = "user is at the queue's limit"
    QUEUE_GROUP = "group is at the queue's limit"
    BOUNDARY = "would overlap a dedicated-time boundary"
    RESERVED = "would delay a job that has a reserved start"
    FEW_NODES = "too few matching nodes"
    NODES_BUSY = "every node is too busy"
    MEMORY = "not enough memory"
    CPUS = "not enough CPUs"
    NODES = "not enough nodes"


def held_back_for(starving: QueuedJob, waiting: QueuedJob) -> str:
    if starving.owner != waiting.owner:  # the waiting job's owner reads this
        return "held back for another owner's starving job"
    return f"held back for starving job {starving.name or starving.id}"
