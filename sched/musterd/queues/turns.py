"""Fair share for volunteer queues, kept as virtual time.

An owner's level is its usage over its share, so the lowest level is the largest share over usage. Usage is
counted in declared seconds (a job's fpops at the reference speed), which are known when a task is sent.
"""

from collections.abc import Collection, Mapping
from operator import attrgetter

from msgspec import Struct

from musterd.clock import HOUR
from musterd.queues.shares import ShareTree

_TRUSTED_AFTER = HOUR  # of reported CPU time; until then an owner's estimates are taken as typical
_FAR_OFF = 2.0
_RECENT_TASKS = 50


class Record(Struct, gc=False):
    """An owner's tasks that have ended."""

    seconds: float
    declared: float
    tasks: int = 0


_NO_RECORD = Record(0.0, 0.0)


class Standing(Struct, gc=False, eq=False):
    level: float
    share: float = 1.0
    weight: float = 1.0
    used: float = 0.0
    expected: float = 0.0
    """The CPU time of its reported tasks, and what typical ones of their estimates took at the time."""
    priced_at: float = 1.0
    unsettled: float = 0.0
    """Declared seconds sent since its correction was `priced_at`."""
    last_turn: int = 0

    @property
    def correction(self) -> float:
        return (self.used + _TRUSTED_AFTER) / (self.expected + _TRUSTED_AFTER)

    def cost(self, declared: float) -> float:
        return declared * self.correction / self.weight


class Standings:
    def __init__(self) -> None:
        self.of: dict[str, Standing] = {}
        self._records: Mapping[str, Record] = {}
        self._typical = 0.0
        """The CPU time that a declared second took in recent tasks. 0: not yet known."""
        self._waiting: set[str] = set()
        self._turns = 0
        self._tree: ShareTree | None = None

    def charge(self, owner: str, declared: float) -> None:
        standing = self.of[owner]
        standing.level += standing.cost(declared)
        standing.unsettled += declared
        standing.last_turn = self._turns = self._turns + 1

    def halve(self, times: int) -> None:
        for standing in self.of.values():
            standing.level *= 0.5**times
            standing.unsettled *= 0.5**times
            standing.used *= 0.5**times
            standing.expected *= 0.5**times

    def correct(self, records: Mapping[str, Record]) -> bool:
        """Corrects each owner's cost per declared second from the CPU time that its tasks reported.

        If a correction was far off, past charges are adjusted for every owner, and it returns True.
        """
        growth = {}
        for owner, standing in self.of.items():
            old, new = self._records.get(owner, _NO_RECORD), records.get(owner, _NO_RECORD)
            if new.seconds > old.seconds and new.declared > old.declared:  # else idle, or just decayed
                growth[standing] = Record(
                    new.seconds - old.seconds, new.declared - old.declared, new.tasks - old.tasks
                )
        self._records = records
        if not growth:
            return False
        self._learn(growth)
        if all(1 / _FAR_OFF < each.correction / each.priced_at < _FAR_OFF for each in self.of.values()):
            return False
        for each in self.of.values():
            each.level += each.unsettled * (each.correction - each.priced_at) / each.weight
            each.priced_at, each.unsettled = each.correction, 0.0
        return True

    def _learn(self, growth: Mapping[Standing, Record]) -> None:
        """Owners are compared over the same time, so a fleet that speeds up or slows down favours nobody."""
        priced = sum(record.declared * standing.correction for standing, record in growth.items())
        latest = sum(record.seconds for record in growth.values()) / priced
        tasks = max(len(growth), sum(record.tasks for record in growth.values()))
        self._typical += (latest - self._typical) * (min(1, tasks / _RECENT_TASKS) if self._typical else 1)
        for standing, record in growth.items():
            standing.used += record.seconds
            standing.expected += record.declared * self._typical

    def _from_records(self, owners: list[str]) -> dict[str, Standing]:
        """Initial standings from recorded usage. Their levels are not yet divided by their weights."""
        records = self._records.values()
        typical = (sum(each.seconds for each in records) or 1) / (sum(each.declared for each in records) or 1)
        standings = {}
        for owner in owners:
            record = self._records.get(owner, _NO_RECORD)
            standing = Standing(
                record.seconds / typical, used=record.seconds, expected=record.declared * typical
            )
            standing.priced_at, standings[owner] = standing.correction, standing
        return standings

    def set_waiting(self, owners: Collection[str], tree: ShareTree) -> bool:
        """Says whether anybody's standing changed.

        A newly waiting owner is raised to the level of the one served last, so idle time earns no turns.
        """
        joined = [owner for owner in owners if owner not in self._waiting]
        stayed, self._waiting = self._waiting.intersection(owners), set(owners)
        if not joined and tree is self._tree:
            return False
        self._tree = tree
        shares = tree.shares({*self.of, *owners, *self._records})
        new = self._from_records([owner for owner in joined if owner not in self.of])
        self.of |= new
        largest = max((shares[owner] for owner in self.of), default=0)
        for owner, standing in self.of.items():
            standing.share = shares[owner]
            standing.weight = shares[owner] / largest if shares[owner] else 1.0
        for standing in new.values():
            standing.level /= standing.weight
        if rivals := [self.of[owner] for owner in stayed if self.of[owner].last_turn]:
            level = max(rivals, key=attrgetter("last_turn")).level
            for owner in joined:
                self.of[owner].level = max(self.of[owner].level, level)
        return True
