"""Whose turn it is among hosts that pull: fair share as virtual time.

An owner's level is its usage over its share, so the lowest level is the largest share over usage. Usage is
counted in declared seconds (a job's fpops at the reference speed), which are known when a task is sent.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct

from musterd.clock import HOUR
from musterd.queues.shares import ShareTree

_TRUSTED_AFTER = HOUR  # of reported CPU time; until then an owner's estimates are taken as typical
_FAR_OFF = 2.0


class Record(Struct, gc=False):
    """An owner's tasks that have ended."""

    seconds: float
    declared: float


class Standing(Struct, gc=False, eq=False):
    level: float
    share: float = 1.0
    weight: float = 1.0
    correction: float = 1.0
    """Its CPU time for a declared second, over that of everybody."""
    priced_at: float = 1.0
    unsettled: float = 0.0
    """Declared seconds sent since its correction was `priced_at`."""

    def cost(self, declared: float) -> float:
        return declared * self.correction / self.weight


class Standings:
    def __init__(self) -> None:
        self.of: dict[str, Standing] = {}
        self._records: Mapping[str, Record] = {}
        self._typical = 1.0
        self._waiting: set[str] = set()
        self._served_last = ""
        self._tree: ShareTree | None = None

    def charge(self, owner: str, declared: float) -> None:
        standing = self.of[owner]
        standing.level += standing.cost(declared)
        standing.unsettled += declared
        self._served_last = owner

    def halve(self, times: int) -> None:
        for standing in self.of.values():
            standing.level *= 0.5**times
            standing.unsettled *= 0.5**times

    def correct(self, records: Mapping[str, Record]) -> bool:
        """Prices tasks by what they turned out to take.

        If a price was far off, all are made good in arrears, and it returns True.
        """
        self._records = records
        if declared := sum(record.declared for record in records.values()):
            self._typical = sum(record.seconds for record in records.values()) / declared
        for owner, standing in self.of.items():
            standing.correction = self._correction(owner)
        if all(1 / _FAR_OFF < each.correction / each.priced_at < _FAR_OFF for each in self.of.values()):
            return False
        for each in self.of.values():
            each.level += each.unsettled * (each.correction - each.priced_at) / each.weight
            each.priced_at, each.unsettled = each.correction, 0.0
        return True

    def _correction(self, owner: str) -> float:
        if (record := self._records.get(owner)) is None:
            return 1.0
        return (record.seconds + _TRUSTED_AFTER) / (record.declared * self._typical + _TRUSTED_AFTER)

    def set_waiting(self, owners: Collection[str], tree: ShareTree) -> bool:
        """Says whether anybody's standing changed.

        Whoever starts waiting is brought level with the owner being served, and so cannot save up turns.
        """
        joined = [owner for owner in owners if owner not in self._waiting]
        rival = self._served_last in self._waiting and self._served_last in owners
        self._waiting = set(owners)
        if not joined and tree is self._tree:
            return False
        self._tree = tree
        shares = tree.shares({*self.of, *owners, *self._records})
        new = [owner for owner in joined if owner not in self.of]
        for owner in new:
            self.of[owner] = Standing(0.0, correction=(price := self._correction(owner)), priced_at=price)
        largest = max((shares[owner] for owner in self.of), default=0)
        for owner, standing in self.of.items():
            standing.share = shares[owner]
            standing.weight = shares[owner] / largest if shares[owner] else 1.0
        for owner in new:
            if record := self._records.get(owner):
                self.of[owner].level = record.seconds / self._typical / self.of[owner].weight
        for owner in joined if rival else ():
            self.of[owner].level = max(self.of[owner].level, self.of[self._served_last].level)
        return True
