"""Queue policies, under the names that PBS gives them.

None stands for "not given": a `sched_config` file, or else the default in `queues.policy`, then applies.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from musterd.settings.kinds import Count
from musterd.settings.units import parse_duration, parse_size

SortKey = Literal[
    "no_sort",
    "shortest_job_first",
    "longest_job_first",
    "short_walltime_first",
    "large_walltime_first",
    "smallest_memory_first",
    "largest_memory_first",
    "high_priority_first",
    "low_priority_first",
    "fair_share",
]
SortBy = SortKey | Literal["multi_sort"]


class ResourceSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    mem: float | str | None = None
    ncpus: Count | None = None
    nodect: Count | None = None

    def __post_init__(self) -> None:
        if self.mem is not None:
            parse_size(self.mem, pbs=True)


class PeriodSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that may differ between prime and non-prime time."""

    round_robin: bool | None = None  # One job from each queue in turn. It wins over `by_queue`.
    by_queue: bool | None = None  # All of one queue, then the next. With neither, all jobs form one list.
    sort_queues: bool | None = None  # Higher queue priority first. Otherwise, and on a tie, older first.
    sort_by: SortBy | None = None  # The order of jobs. Ties keep submission order.
    key: tuple[SortKey, ...] | None = None  # The sort keys for `multi_sort`.
    strict_fifo: bool | None = None  # Cluster queues: a job that cannot start holds up the rest of its queue.
    backfill: bool | None = None  # Cluster queues: reserve a blocked job's start; others may run until then.
    fair_share: bool | None = None  # The next job is that of the owner with the largest share over usage.
    help_starving_jobs: bool | None = None  # Starving jobs go first, oldest first. On if `max_starve` is set.
    load_balancing: bool | None = None  # Cluster queues: use the least loaded node.
    load_balancing_rr: bool | None = None  # Cluster queues: use the nodes in turn.


class QueueSettings(PeriodSettings, frozen=True, kw_only=True):
    prime: PeriodSettings = PeriodSettings()  # A table of the options above, for prime time only.
    non_prime: PeriodSettings = PeriodSettings()  # The same, for non-prime time.

    max_starve: float | str | None = None  # How long a job waits before it starves.
    half_life: float | str | None = None  # Fair share's usage is halved this often.
    sync_time: float | str | None = None  # Has no effect: usage is saved with every batch of reports.
    unknown_shares: Count | None = None  # The shares of the group `unknown`, which has all unlisted owners.
    dedicated_prefix: str | None = None  # Queues named so run only in dedicated time, others only outside it.
    ignore_queue: tuple[str, ...] | None = None  # Queues that start nothing.
    log_filter: Count | None = None  # Log classes to drop, summed: 8 cluster starts and failures, 64 waits.

    max_running: Count | None = None  # The most jobs that run at once. 0 lets none run.
    max_user_run: Count | None = None  # The same, for each owner.
    max_group_run: Count | None = None  # The same, for each group: an owner's parent in `resource_group`.
    resources_available: ResourceSettings = ResourceSettings()  # The most that all running jobs hold.
    resources_max: ResourceSettings = ResourceSettings()  # The most for one job. A larger one stays queued.

    node_timeout: Annotated[float, Meta(ge=1, le=1e9)] = 600.0  # Seconds of silence until a node is down.

    def __post_init__(self) -> None:
        for duration in (self.max_starve, self.sync_time):
            if duration is not None:
                parse_duration(duration, pbs=True)
        if self.half_life is not None and parse_duration(self.half_life, pbs=True) < 1:
            raise ValueError("a half-life must be at least a second")
