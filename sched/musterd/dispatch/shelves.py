"""The feeder's books: which waiting jobs are in the slot array, and how many more of each kind should be.

A shelf is the waiting jobs of one line that share a stage, an HR class and a pinned version. They are read
in order, from a cursor. Shelves that a host cannot tell apart share a lane.
"""

import heapq
from collections.abc import Collection, Iterable, Mapping
from itertools import count, takewhile
from typing import NamedTuple, TypeVar

from msgspec import Struct

from musterd.protocol.work import Job, encode_job
from musterd_ext.slots import BYTES_PER_SLOT, MAX_LANES, SlotArray
from musterd_ext.stock import Stockist

Position = tuple[int, int]
"""Minus the priority, and the job's id."""
START: Position = (-(2**31), 0)

T = TypeVar("T")

MOST_PER_READ = 2000
_FILL = 0.9  # the rest is kept for jobs that hosts ask for


class Needs(NamedTuple):
    memory: float
    disk: float
    bandwidth: float
    fpops: float
    deadline: float


class Line(Struct, frozen=True, gc=False):
    id: int
    app_id: int
    queue: str
    owner: str
    version_num: int
    size_class: int
    keywords: tuple[int, ...]
    memory_class: int
    disk_class: int
    easiest: Needs


class ShelfKey(NamedTuple):
    line_id: int
    stage: int
    hr_class: int
    version_id: int


class LaneKey(NamedTuple):
    app_id: int
    version_id: int
    version_num: int
    hr_class: int
    stage: int
    size_class: int
    keywords: tuple[int, ...]
    memory_class: int
    disk_class: int


class Lane(Struct, eq=False):
    key: LaneKey
    index: int
    shelves: "list[Shelf]" = []


class Shelf(Struct, eq=False):
    key: ShelfKey
    line: Line
    lane: Lane
    tag: int
    stocked: dict[int, int] = {}
    """Job id -> minus its priority."""
    cursor: Position = START
    exhausted: bool = False
    """The last read found no more. The next survey clears this."""
    has_gaps: bool = False
    """A waiting job at or before the cursor may be unstocked."""
    waiting: bool = True
    bulk: int = 1
    """How many slots' worth of payload its jobs take each."""


def _lane_key(key: ShelfKey, line: Line) -> LaneKey:
    return LaneKey(
        line.app_id,
        key.version_id,
        line.version_num,
        key.hr_class,
        key.stage,
        line.size_class,
        line.keywords,
        line.memory_class,
        line.disk_class,
    )


def _easiest(shelves: Iterable[Shelf]) -> Needs:
    memory, disk, bandwidth, fpops, deadline = zip(*(shelf.line.easiest for shelf in shelves), strict=True)
    return Needs(min(memory), min(disk), min(bandwidth), min(fpops), max(deadline))


class Shelves:
    def __init__(self, slots: SlotArray) -> None:
        self.stockist = Stockist(slots)
        self.by_key: dict[ShelfKey, Shelf] = {}
        self.lanes: dict[int, Lane] = {}
        self.turn = 0
        """Raise it now and then: shelves take turns when they outnumber the slots or the lanes."""
        self._capacity = slots.capacity
        self._lanes_by_key: dict[LaneKey, Lane] = {}
        self._by_tag: dict[int, Shelf] = {}
        self._tags = count()

    def sweep(self) -> int:
        """Takes sent and dropped jobs off the books, and returns how many."""
        gone = self.stockist.sweep()
        for tag, job_id, was_sent in gone:
            shelf = self._by_tag[tag]
            place = shelf.stocked.pop(job_id)
            if not was_sent and (place, job_id) <= shelf.cursor:
                shelf.has_gaps = True
        return len(gone)

    def survey(self, heads: Mapping[ShelfKey, Position], lines: Mapping[int, Line]) -> None:
        """`heads` has the first waiting job of every shelf."""
        if len(heads) > MAX_LANES:
            heads = self._taking_turns(heads, lines)
        for shelf in self.by_key.values():
            shelf.waiting, shelf.exhausted = shelf.key in heads, False
            if not shelf.waiting and shelf.stocked:
                self.stockist.evict(shelf.lane.index, shelf.stocked)
            elif shelf.waiting:
                self._check_head(shelf, heads[shelf.key])
        self.sweep()
        for shelf in [shelf for shelf in self.by_key.values() if not (shelf.waiting or shelf.stocked)]:
            self._remove(shelf)
        for key in heads:
            if key not in self.by_key:
                self._add(key, lines[key.line_id])

    def _taking_turns(
        self, heads: Mapping[ShelfKey, Position], lines: Mapping[int, Line]
    ) -> dict[ShelfKey, Position]:
        lanes = {key: _lane_key(key, lines[key.line_id]) for key in heads}
        chosen = set(self._window(sorted(set(lanes.values())), MAX_LANES))
        return {key: head for key, head in heads.items() if lanes[key] in chosen}

    def _window(self, items: list[T], size: int) -> list[T]:
        start = self.turn * size % len(items) if len(items) > size else 0
        return (items[start:] + items[:start])[:size]

    def _check_head(self, shelf: Shelf, head: Position) -> None:
        stale = takewhile(lambda job_id: (shelf.stocked[job_id], job_id) < head, shelf.stocked)
        if job_ids := set(stale):  # cancelled, or sent from another machine
            self.stockist.evict(shelf.lane.index, job_ids)
        if head <= shelf.cursor and head[1] not in shelf.stocked:
            shelf.has_gaps = True

    def _add(self, key: ShelfKey, line: Line) -> None:
        lane_key = _lane_key(key, line)
        if (lane := self._lanes_by_key.get(lane_key)) is None:
            if (index := self.stockist.open_lane(lane_key, line.easiest)) is None:
                return
            lane = self._lanes_by_key[lane_key] = self.lanes[index] = Lane(lane_key, index)
        shelf = Shelf(key, line, lane, next(self._tags))
        self.by_key[key] = self._by_tag[shelf.tag] = shelf
        lane.shelves.append(shelf)
        self.stockist.set_easiest(lane.index, _easiest(lane.shelves))

    def _remove(self, shelf: Shelf) -> None:
        lane = shelf.lane
        del self.by_key[shelf.key], self._by_tag[shelf.tag]
        lane.shelves.remove(shelf)
        if lane.shelves:
            self.stockist.set_easiest(lane.index, _easiest(lane.shelves))
        else:
            self.stockist.close_lane(lane.index)
            del self._lanes_by_key[lane.key], self.lanes[lane.index]

    def shortfalls(self) -> dict[Shelf, int]:
        """How many jobs to read for each shelf that is running low. Deep shelves share the slots equally."""
        deep = [shelf for shelf in self.by_key.values() if shelf.waiting and not shelf.exhausted]
        if not deep:
            return {}
        budget = max(1, int(self._capacity * _FILL))
        shallow = sorted(len(s.stocked) for s in self.by_key.values() if s.waiting and s.exhausted)
        sharers = len(deep) + len(shallow)
        for size in shallow:
            if size * sharers <= budget:
                budget, sharers = budget - size, sharers - 1
        if budget < sharers:
            return {shelf: 1 for shelf in self._window(deep, max(1, budget)) if not shelf.stocked}
        wanted = {}
        for shelf in deep:
            share = max(1, budget // sharers // shelf.bulk)
            missing = share - len(shelf.stocked)
            if missing >= min(share / 4, MOST_PER_READ / 4):
                wanted[shelf] = min(missing, MOST_PER_READ)
        return wanted

    def advance(self, shelf: Shelf, jobs: list[Job], asked: int) -> None:
        """Notes the result of a read from the cursor."""
        shelf.exhausted = len(jobs) < asked
        if jobs:
            shelf.cursor = (-jobs[-1].priority, jobs[-1].id)

    def rewind(self, shelf: Shelf, position: Position) -> None:
        """Gives up what is stocked past `position`, to go on reading from there."""
        later = {job_id for job_id, place in shelf.stocked.items() if (place, job_id) > position}
        self.stockist.evict(shelf.lane.index, later)
        shelf.cursor, shelf.exhausted = position, False

    def rank(self, shelf: Shelf, job: Job) -> float:
        """Among jobs of one score and priority, the lowest rank is sent first."""
        return job.id

    def stock(self, found: Mapping[Shelf, list[Job]], keep: Collection[int] = ()) -> None:
        """Makes room if need be, at the cost of the fullest shelves but not of the jobs in `keep`."""
        by_lane: dict[Lane, list[tuple[Job, float, int, bytes]]] = {}
        for shelf, jobs in found.items():
            stocked, tag = shelf.stocked, shelf.tag
            entries = [
                (job, self.rank(shelf, job), tag, encode_job(job)) for job in jobs if job.id not in stocked
            ]
            if entries:
                shelf.bulk = 1 + len(entries[0][3]) // BYTES_PER_SLOT
                by_lane.setdefault(shelf.lane, []).extend(entries)
        excess = self.stockist.occupied + sum(map(len, by_lane.values())) - self._capacity
        if excess > 0:
            self._make_room(excess, keep)
        for lane, entries in by_lane.items():
            entries.sort(key=lambda entry: (-entry[0].priority, entry[1]))
            added = self.stockist.stock(lane.index, entries)
            for job, _, tag, _ in entries[:added]:
                self._by_tag[tag].stocked[job.id] = -job.priority
            for job, _, tag, _ in entries[added:]:
                self._unread(self._by_tag[tag], (-job.priority, job.id))
            if added < len(entries) and self.stockist.occupied < self._capacity:  # out of room for payloads
                bulkiest = max(self.by_key.values(), key=lambda shelf: shelf.bulk * len(shelf.stocked))
                self._trim(bulkiest, len(bulkiest.stocked) // 2, keep)

    def _make_room(self, slots: int, keep: Collection[int]) -> None:
        # Among equals, shelves take turns to give way.
        sizes = [
            (-len(s.stocked), (s.tag + self.turn) % len(self.by_key), s.tag) for s in self.by_key.values()
        ]
        heapq.heapify(sizes)
        cuts: dict[int, int] = {}
        kept = (
            {s.tag: sum(job_id in s.stocked for job_id in keep) for s in self.by_key.values()} if keep else {}
        )
        while slots and sizes:
            size, age, tag = heapq.heappop(sizes)
            if -size > kept.get(tag, 0):
                cuts[tag], slots = cuts.get(tag, 0) + 1, slots - 1
                heapq.heappush(sizes, (size + 1, age, tag))
        for tag, cut in cuts.items():
            self._trim(self._by_tag[tag], cut, keep)
        self.sweep()

    def _trim(self, shelf: Shelf, jobs: int, keep: Collection[int]) -> None:
        last = heapq.nlargest(jobs, ((place, job) for job, place in shelf.stocked.items() if job not in keep))
        if last:
            self.stockist.evict(shelf.lane.index, {job_id for _, job_id in last})
            self._unread(shelf, last[-1])

    def _unread(self, shelf: Shelf, position: Position) -> None:
        shelf.cursor, shelf.exhausted = min(shelf.cursor, (position[0], position[1] - 1)), False
