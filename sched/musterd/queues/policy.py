"""The queue policy in force: the defaults, overridden by `sched_config`, overridden by the settings."""

import math
from typing import Any, TypeVar

from msgspec import Struct, structs

from musterd.clock import DAY, HOUR
from musterd.queues.calendar import Calendar
from musterd.queues.model import NO_LIMITS, Limits, Queue, Reason, Resources
from musterd.queues.shares import Entry, ShareTree
from musterd.settings.queues import PeriodSettings, QueueSettings, ResourceSettings, SortBy, SortKey
from musterd.settings.units import parse_duration, parse_size


class Options(Struct, frozen=True, kw_only=True):
    """Of prime or of non-prime time. These are the values of options that a `sched_config` leaves out."""

    round_robin: bool = False
    by_queue: bool = False
    sort_queues: bool = False
    sort_by: SortBy = "no_sort"
    key: tuple[SortKey, ...] = ()
    strict_fifo: bool = False
    backfill: bool = False
    fair_share: bool = False
    help_starving_jobs: bool = False
    load_balancing: bool = False
    load_balancing_rr: bool = False

    @property
    def sort_keys(self) -> tuple[SortKey, ...]:
        keys = self.key if self.sort_by == "multi_sort" else (self.sort_by,)
        return tuple(key for key in keys if key != "no_sort")


_DEFAULT_OPTIONS = Options(by_queue=True, sort_queues=True, sort_by="high_priority_first")


class Policy(Struct, frozen=True, kw_only=True):
    prime: Options = _DEFAULT_OPTIONS
    non_prime: Options = _DEFAULT_OPTIONS
    max_starve: float = DAY
    half_life: float = DAY
    sync_time: float = HOUR
    unknown_shares: int = 10
    dedicated_prefix: str = "ded"
    ignore_queue: tuple[str, ...] = ()
    log_filter: int = 256
    limits: Limits = NO_LIMITS
    calendar: Calendar = Calendar()
    tree: ShareTree = ShareTree()

    def options_at(self, now: float) -> Options:
        return self.prime if self.calendar.is_prime(now) else self.non_prime

    def is_dedicated(self, queue: str) -> bool:
        return bool(self.dedicated_prefix) and queue.startswith(self.dedicated_prefix)

    def starving_before(self, queue: str, now: float) -> float:
        """A job of this queue starves if it was submitted before then."""
        return -math.inf if self.is_dedicated(queue) else now - self.max_starve

    def exclusion(self, queue: Queue, now: float) -> Reason | None:
        """Why no job of this queue may start now."""
        if not queue.started:
            return Reason.QUEUE_STOPPED
        if self.is_dedicated(queue.name) != self.calendar.is_dedicated(now):
            return Reason.DEDICATED_ONLY if self.is_dedicated(queue.name) else Reason.DEDICATED_NOW
        return Reason.QUEUE_IGNORED if queue.name in self.ignore_queue else None

    def next_opening(self, queue: str, earliest: float, walltime: float) -> float | None:
        """When dedicated time first lets a job of this queue start, if ever."""
        calendar, dedicated = self.calendar, self.is_dedicated(queue)
        turns = (math.nextafter(each.start, math.inf) if dedicated else each.end for each in calendar.windows)
        for moment in (earliest, *(turn for turn in turns if turn > earliest)):
            if calendar.is_dedicated(moment) == dedicated and not calendar.would_overlap(moment, walltime):
                return moment
        return None


DURATIONS = ("max_starve", "half_life", "sync_time")
_PLAIN = ("unknown_shares", "dedicated_prefix", "ignore_queue", "log_filter")
_S = TypeVar("_S", bound=Struct)


def make_policy(
    settings: QueueSettings,
    sched_config: Policy | None = None,
    groups: tuple[Entry, ...] = (),
    calendar: Calendar | None = None,
) -> Policy:
    base = sched_config or Policy()
    if sched_config is None and settings.max_starve is not None:
        helping = structs.replace(_DEFAULT_OPTIONS, help_starving_jobs=True)
        base = Policy(prime=helping, non_prime=helping)
    base = _overlay(base, settings, _PLAIN)
    durations: dict[str, Any] = {
        name: parse_duration(given, pbs=True)
        for name in DURATIONS
        if (given := getattr(settings, name)) is not None
    }
    names = PeriodSettings.__struct_fields__
    return structs.replace(
        base,
        **durations,
        prime=_overlay(_overlay(base.prime, settings, names), settings.prime, names),
        non_prime=_overlay(_overlay(base.non_prime, settings, names), settings.non_prime, names),
        limits=Limits(
            max_running=settings.max_running,
            max_user_run=settings.max_user_run,
            max_group_run=settings.max_group_run,
            resources_available=_resources(settings.resources_available),
            resources_max=_resources(settings.resources_max),
        ),
        calendar=calendar or Calendar(),
        tree=ShareTree(groups, base.unknown_shares if groups else 1),
    )


def _overlay(base: _S, settings: Struct, names: tuple[str, ...]) -> _S:
    given = {name: value for name in names if (value := getattr(settings, name)) is not None}
    return structs.replace(base, **given)


def _resources(given: ResourceSettings) -> Resources:
    mem = None if given.mem is None else parse_size(given.mem, pbs=True)
    return Resources(mem=mem, ncpus=given.ncpus, nodect=given.nodect)
