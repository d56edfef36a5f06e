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
            parse_size(self.mem)


class PeriodSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that may differ between prime and non-prime time."""

    round_robin: bool | None = None
    by_queue: bool | None = None
    sort_queues: bool | None = None
    sort_by: SortBy | None = None
    key: tuple[SortKey, ...] | None = None
    strict_fifo: bool | None = None
    fair_share: bool | None = None
    help_starving_jobs: bool | None = None
    load_balancing: bool | None = None
    load_balancing_rr: bool | None = None


class QueueSettings(PeriodSettings, frozen=True, kw_only=True):
    prime: PeriodSettings = PeriodSettings()
    non_prime: PeriodSettings = PeriodSettings()

    max_starve: float | str | None = None
    half_life: float | str | None = None
    sync_time: float | str | None = None
    unknown_shares: Count | None = None
    dedicated_prefix: str | None = None
    ignore_queue: tuple[str, ...] | None = None
    log_filter: Count | None = None

    max_running: Count | None = None
    max_user_run: Count | None = None
    max_group_run: Count | None = None
    resources_available: ResourceSettings = ResourceSettings()
    resources_max: ResourceSettings = ResourceSettings()

    node_timeout: Annotated[float, Meta(ge=1, le=1e9)] = 600.0
    """A node that has not called for this many seconds is down."""

    def __post_init__(self) -> None:
        for duration in (self.max_starve, self.sync_time):
            if duration is not None:
                parse_duration(duration)
        if self.half_life is not None and parse_duration(self.half_life) < 1:
            raise ValueError("a half-life must be at least a second")
