"""What a load test is to do."""

from enum import StrEnum

from msgspec import Struct

from musterd.synthetic.fleet import Fleet


class Workload(StrEnum):
    STEADY = "steady"
    BULK = "bulk"
    IDLE = "idle"
    FILES = "files"
    FLEET = "fleet"


TASKS_PER_CALL = {Workload.STEADY: 1, Workload.BULK: 10, Workload.IDLE: 0, Workload.FILES: 10}


class Plan(Struct, frozen=True, kw_only=True):
    """The hosts, and how they reach the project."""

    url: str
    keys: tuple[str, ...]
    fleet: Fleet
    hosts: int = 1000
    workload: Workload = Workload.STEADY
    transfers: bool = False
    keep_alive: bool = False
    """A host's transfers use the connection of its scheduler call."""
    output_bytes: int = 16
    distinct_outputs: bool = False
    processes: int = 1
    timeout: float = 30.0
    allow_remote: bool = False


class Pace(StrEnum):
    WARM_UP = "warm-up"  # each host calls until it is registered
    CLOSED = "closed loop"
    OPEN = "open loop"
    STAMPEDE = "stampede"  # each host calls until it is served, and backs off in between
    WIND_DOWN = "wind-down"  # each host hands back what it holds


class Phase(Struct, frozen=True, kw_only=True):
    pace: Pace
    seconds: float
    concurrency: int
    rate: float = 0.0
    """Calls a second. In a stampede, first calls only, and 0 is all at once."""
    speedup: float = 1.0
    """How much faster than real time the waits of a stampede pass."""
    max_tasks: int = 0
    """The phase ends early once so many tasks have come. 0: no limit."""

    @property
    def tick(self) -> float:
        """The length of one sample."""
        return max(0.25, self.seconds / 240)
