"""The fair-share tree, and usage that decays."""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from msgspec import Struct

ROOT = "root"
UNKNOWN = "unknown"


class Entry(Struct, frozen=True):
    """A line of `resource_group`."""

    name: str
    parent: str
    shares: int


class ShareTree:
    """Parents come before their children. An owner who is not listed joins `unknown` with one share."""

    def __init__(self, entries: Iterable[Entry] = (), unknown_shares: int = 10) -> None:
        self.entries = {entry.name: entry for entry in (Entry(UNKNOWN, ROOT, unknown_shares), *entries)}

    def group_of(self, owner: str) -> str:
        entry = self.entries.get(owner)
        return entry.parent if entry else UNKNOWN

    def shares(self, owners: Collection[str]) -> dict[str, float]:
        """The part of the whole that is due to each entry and to each of `owners`, who are all there are."""
        unlisted = [Entry(owner, UNKNOWN, 1) for owner in owners if owner not in self.entries]
        entries = [*self.entries.values(), *unlisted]
        totals: Counter[str] = Counter()
        for entry in entries:
            totals[entry.parent] += entry.shares
        of_parent = {ROOT: 1.0}
        due = {}
        for entry in entries:
            due[entry.name] = entry.shares / (totals[entry.parent] or 1) * of_parent[entry.parent]
            of_parent.setdefault(entry.name, due[entry.name])
        return due


class Usage(Struct):
    """CPU seconds by owner. Everybody starts at 1."""

    decayed_at: float
    seconds: dict[str, float] = {}

    def charge(self, owner: str, seconds: float) -> None:
        self.seconds[owner] = self.seconds.get(owner, 1.0) + seconds

    def decay(self, now: float, half_life: float) -> bool:
        """Halves all usage once for each half-life that has passed, and says whether any has."""
        halvings = int((now - self.decayed_at) // half_life)
        if halvings <= 0:
            return False
        self.decayed_at += halvings * half_life
        factor = 0.5**halvings
        self.seconds = {owner: max(1, math.floor(used * factor)) for owner, used in self.seconds.items()}
        return True
