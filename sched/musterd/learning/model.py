"""What the planner is told of a batch, and what it concludes."""

from math import inf

from msgspec import Struct

from musterd.model.tasks import TrackRecord

MOST_RUNNING = 2000
"""Of a batch's running tasks, those of its first jobs are looked at."""
MOST_RESULTS = 200
MOST_HOSTS = 10_000
USUAL_PROCESSORS = 4
MANY_HOSTS = 10
"""With fewer active hosts, there may be no better one than the host that asks."""


class Result(Struct, gc=False):
    """A task that ran to its end, or that its client stopped for running past its bound."""

    host_id: int
    plan_class: str | None
    """None: the host's own program."""
    fpops: float
    peak_flops: float
    elapsed: float
    turnaround: float
    availability: float
    """As the host claims it."""
    stopped_at: float = 0.0
    """For a task that was stopped: its bound over its fpops."""
    stranger: int = 0
    """Its user's id, unless the operator vouches for the user."""

    @property
    def source(self) -> int:
        """A stranger's hosts count as one."""
        return self.stranger or -self.host_id


class Running(Struct, gc=False):
    job_id: int
    host_id: int
    user_id: int
    plan_class: str | None
    fpops: float
    peak_flops: float
    sent_at: float
    deadline: float
    wait: float
    estimate: float
    """Like `wait`, as it seemed when the task was sent."""
    availability: float
    record: TrackRecord
    called_at: float = 0.0
    """When its host last called."""


class BatchView(Struct, kw_only=True):
    id: int
    created_at: float
    size: int
    open_jobs: int
    waiting: int
    """Jobs with a task on offer that is no copy."""
    retries: int = 0
    """Those of them that are retries."""
    copies: int = 0
    """Jobs with a copy on offer."""
    paused: int = 0
    """Jobs that are held, or wait for other jobs."""
    fpops: float
    deadline: float
    """Like `fpops`, of a job that stands for all."""
    for_any_host: bool = True
    """Otherwise it is not shared out, and gets no copies."""
    running: list[Running]
    results: list[Result]
    """The latest."""
    others_wait: bool
    is_behind: bool
    """Jobs of other batches wait for hosts, and those of earlier ones."""
    active_hosts: int
    """Up to `MOST_HOSTS`."""
    absence: float = inf
    """Where hosts poll: how long one that wants work may stay away."""

    @property
    def ended(self) -> int:
        return self.size - self.open_jobs

    @property
    def is_nearly_sent(self) -> bool:
        return 20 * self.waiting <= self.size


class Pace(Struct, frozen=True):
    """How long the jobs of an app, or of one batch, really take."""

    ratios: dict[str, float] = {}
    """By plan class: run time times the host's peak FLOPS, over the job's fpops."""
    typical: float = 0.0
    """Seconds for each fpop on the median host, with the time that it is off. 0: not known."""
    batch_id: int = 0
    """Whose results these are."""
    loss: float = 0.0
    """The share of its tasks that had to be copied because they seemed lost."""
    fpops: float = 0.0
    """What its jobs declare."""


class Plan(Struct, kw_only=True):
    """It is stored, so a field may be added but never renamed."""

    made_at: float
    due_at: float
    pace: Pace
    spread: float = 1.0
    """How many times the mean its longest jobs take."""
    factor: float = 2.0
    spare: float = inf
    """A host gets a job if it should return it in `factor` times the typical time, and these seconds."""
    off_penalty: float = 0.0
    """For that, a host's time grows by this many times the share of the day that it is off."""
    as_declared: bool = False
    """Its run time is not measured yet, but most hosts are still at their first task, as they should be."""
    competes: bool = False
    """Jobs of it wait for any host, and have not waited in vain for long."""
    careful: bool = False
    """Its retries are kept for hosts that have returned a result and seldom fail."""
    copies: int = 0
    lost: int = 0
    """The copies made so far for tasks that were only slow, and for those that seemed lost."""

    # How fast hosts take its jobs: `taken` jobs in `span` seconds, of which the older count less.
    waiting: int = 0
    taken: float = 0.0
    span: float = 0.0
    moved_at: float = 0.0
    """When a task was last sent that should meet its deadline, or none was on offer."""
    offered: int = 0
    """Jobs that wait, or have a copy on offer."""
    retried_at: float = 0.0
    """When no retry was waiting."""

    @property
    def drain(self) -> float:
        """Seconds until its waiting jobs have been sent."""
        return self.waiting * self.span / (self.taken + 1)
