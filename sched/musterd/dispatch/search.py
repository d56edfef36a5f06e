"""Finds jobs that one host can run, however many that it cannot run come before them.

No one index suits every reason for refusal, so the search reads several in step, and stops when one runs out.
In each it reads a few entries, then skips all that would be refused for the same reason as the last.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from msgspec import Struct

from musterd.dispatch.feeder_state import Needs, Position
from musterd.dispatch.needs import Amounts, next_fitting

INDEXED_BARS = 12
LAST_ID = 2**63 - 1

_STEP_ENTRIES = 16
_FIRST_IN_TURN = 200
_STEPS_AFTER_A_FIND = 8  # a later group of jobs may have a higher priority
_FIRST_PLACE, _LAST_PLACE = -(2**31), 2**31 - 1
_LEAST: dict[str, Any] = {"needs": b"", "barred": (), "place": _FIRST_PLACE, "id": 0}


class Order(Enum):
    """The columns of an index."""

    IN_TURN = ("place", "id")
    BY_NEEDS = ("needs", "barred", "place", "id")
    BY_BARS = ("barred", "needs", "place", "id")
    BY_ID = ("id",)


class Entry(NamedTuple):
    id: int
    place: int
    needs: bytes
    barred: Sequence[int]
    eligible: bool
    """It passes the tests that no index can make."""


Start = tuple[Any, ...]
"""A value for each column of an order."""


class Criteria(Struct, frozen=True, kw_only=True):
    """What a host can take with one app version. See `Room` and `RefillRequest` in musterd_ext."""

    memory: float
    disk: float
    bandwidth: float
    delay: float
    seconds_per_fpop: float
    priority_limit: int
    walltime: float = float("inf")
    bars: tuple[int, ...] = ()
    min_job: int = 0
    max_job: int = LAST_ID
    min_batch: int = 0
    max_batch: int = LAST_ID

    @classmethod
    def of(cls, refill: Mapping[str, Any]) -> "Criteria":
        ranges = {name: refill[name] for name in ("min_job", "max_job", "min_batch", "max_batch")}
        return cls(**refill["room"], **ranges, bars=(refill["bar"], -refill["host_id"]))


class Search:
    """A search among the jobs that share `scope`, none of which needs less than `easiest`.

    A scope is a job class, a stage, an HR class and a pinned version, after the target if there is one.
    """

    def __init__(
        self,
        scope: tuple[int, ...],
        criteria: Criteria,
        easiest: Needs,
        most: int,
        *,
        orders: Iterable[Order],
        is_known: Callable[[int], bool] = lambda job_id: False,
        cursor: Position | None = None,
    ) -> None:
        """Jobs that are `is_known` do not count. Those just after `cursor` are looked at first."""
        self.scope, self.criteria = scope, criteria
        self.found: dict[int, int] = {}
        """Job id -> place."""
        self.starts = {order: _least(order) for order in orders}
        """Where to read on. Empty once the search has ended."""
        if cursor:
            self.starts[Order.IN_TURN] = cursor
        self._easiest, self._most, self._is_known = easiest, most, is_known
        self._began_midway = cursor is not None
        self._is_first, self._steps_left = True, _STEPS_AFTER_A_FIND
        self._found_by_needs: Counter[bytes] = Counter()
        if criteria.min_job > criteria.max_job or not self._fits(Amounts(0, 0, 0, 0, 0, easiest.deadline)):
            self.starts.clear()

    def size(self, order: Order) -> int:
        """How many entries to read next."""
        return _FIRST_IN_TURN if self._is_first and order is Order.IN_TURN else _STEP_ENTRIES

    def advance(self, order: Order, entries: Sequence[Entry]) -> None:
        """Processes the entries that were read from `starts[order]`."""
        refused = None
        for entry in entries:
            if entry.needs != refused and self._is_new_and_allowed(entry):
                if self._next_allowed("needs", entry.needs) == entry.needs:
                    self.found[entry.id] = entry.place
                    self._found_by_needs[entry.needs] += 1
                else:
                    refused = entry.needs
        start = self._after(order, entries[-1]) if len(entries) == self.size(order) else None
        if order is Order.IN_TURN:
            self._is_first = False
            self._steps_left -= bool(self.found)
            if not self._steps_left:
                start = None
            elif start is None and self._began_midway:
                start, self._began_midway = _least(order), False
        if start is None:
            self.starts.clear()
        else:
            self.starts[order] = start

    def _is_new_and_allowed(self, entry: Entry) -> bool:
        criteria = self.criteria
        return (
            entry.eligible
            and -entry.place < criteria.priority_limit
            and criteria.min_job <= entry.id <= criteria.max_job
            and not any(bar in entry.barred for bar in criteria.bars)
            and entry.id not in self.found
            and not self._is_known(entry.id)
        )

    def _fits(self, job: Amounts) -> bool:
        room, easiest = self.criteria, self._easiest
        seconds = max(job.fpops, easiest.fpops) * room.seconds_per_fpop
        return (
            max(job.memory, easiest.memory) <= room.memory
            and max(job.disk, easiest.disk) <= room.disk
            and max(job.bandwidth, easiest.bandwidth) <= room.bandwidth
            and job.walltime <= room.walltime
            and room.delay + seconds <= min(job.deadline, easiest.deadline)
        )

    def _after(self, order: Order, entry: Entry) -> Start | None:
        """Where the next entry that is worth reading may be."""
        entry = entry._replace(barred=tuple(entry.barred[:INDEXED_BARS]))
        key = [getattr(entry, column) for column in order.value]
        spent = len(key)
        for n, column in enumerate(order.value):
            allowed = self._next_allowed(column, key[n])
            if allowed is None:
                spent = n
                break
            if allowed != key[n]:
                return (*key[:n], allowed, *_least(order)[n + 1 :])
        if order is Order.BY_NEEDS and self._found_by_needs[entry.needs] >= self._most:
            spent = 1
        # Skip the remaining entries that share the first `spent` columns.
        for n in reversed(range(spent)):
            if (following := _successor(order.value[n], key[n])) is not None:
                return (*key[:n], following, *_least(order)[n + 1 :])
        return None

    def _next_allowed(self, column: str, value: Any) -> Any:
        """The value if it is allowed. Else a greater one with none allowed in between, or None."""
        criteria = self.criteria
        if column == "needs":
            return next_fitting(value, self._fits)
        if column == "barred":
            return next(((*value[:n], bar + 1) for n, bar in enumerate(value) if bar in criteria.bars), value)
        if column == "place":
            return max(value, 1 - criteria.priority_limit)
        return max(value, criteria.min_job) if value <= criteria.max_job else None


def _least(order: Order) -> Start:
    return tuple(_LEAST[column] for column in order.value)


def _successor(column: str, value: Any) -> Any:
    if column == "needs":
        return value + b"\0"
    if column == "barred":
        return (*value, -LAST_ID)
    return None if column == "place" and value == _LAST_PLACE else value + 1
