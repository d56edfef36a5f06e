"""The feeder's books: which waiting jobs are in the slot array, and how many more of each kind should be.

A shelf is the waiting jobs of one line that share a stage, an HR class and a pinned version. They are read
in order, from a cursor. Shelves that a host cannot tell apart share a lane.
"""

import heapq
from collections.abc import Collection, Iterable, Mapping
from itertools import count, takewhile
from typing import NamedTuple, TypeVar

from msgspec import Struct

from musterd.boinc.workunits import Job, encode_job
from musterd.dispatch.partitions import WHOLE, Part
from musterd.queues.offers import Conditions, RankingStockist
from musterd_ext.slots import BYTES_PER_SLOT, MAX_LANES, SlotArray

Position = tuple[int, int]
"""Minus the priority, and the job's id."""

T = TypeVar("T")

MOST_PER_READ = 2000
_FILL = 0.9  # the rest is kept for jobs that hosts ask for
_MANY_SHELVES = 32
_SECONDS_STOCKED = 2.0
_LEAST_STOCK = 500
_LEAST_ON_SHELF = 8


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
    outputs: bool = False


class ShelfKey(NamedTuple):
    line_id: int
    stage: int
    hr_class: int
    version_id: int
    first_place: int = -(2**31)
    last_place: int = 2**31 - 1
    """Where priority does not decide the order, each band of priorities has a shelf of its own."""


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
    outputs: bool


class Lane(Struct, eq=False):
    key: LaneKey
    index: int
    shelves: "list[Shelf]" = []


class Shelf(Struct, eq=False):
    key: ShelfKey
    line: Line
    lane: Lane
    tag: int
    cursor: Position
    stocked: dict[int, int] = {}
    """Job id -> minus its priority."""
    exhausted: bool = False
    """The last read found no more. The next survey clears this."""
    has_gaps: bool = False
    """A waiting job at or before the cursor may be unstocked."""
    waiting: bool = True
    demand: float = 0.0
    """Its jobs that were sent lately: halved at each turn."""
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
        line.outputs,
    )


def _easiest(shelves: Iterable[Shelf]) -> Needs:
    memory, disk, bandwidth, fpops, deadline = zip(*(shelf.line.easiest for shelf in shelves), strict=True)
    return Needs(min(memory), min(disk), min(bandwidth), min(fpops), max(deadline))


class Shelves:
    def __init__(self, slots: SlotArray) -> None:
        self.stockist = RankingStockist(slots)
        self.by_key: dict[ShelfKey, Shelf] = {}
        self.lanes: dict[int, Lane] = {}
        self.turn = 0
        """Raise it now and then: shelves take turns when they outnumber the slots or the lanes."""
        self.part = WHOLE
        """The jobs that are read from the cursors. Others are stocked only when a host wants them."""
        self._capacity = slots.capacity
        self._lanes_by_key: dict[LaneKey, Lane] = {}
        self._by_tag: dict[int, Shelf] = {}
        self._tags = count()
        self._halved_in = 0
        self._changed: set[Shelf] = set()
        self._allotment: tuple[float, float] | None = None

    def sweep(self) -> int:
        """Takes sent and dropped jobs off the books, and returns how many."""
        gone = self.stockist.sweep()
        for tag, job_id, was_sent in gone:
            shelf = self._by_tag[tag]
            place = shelf.stocked.pop(job_id)
            if was_sent:
                shelf.demand += 1
            elif (place, job_id) <= shelf.cursor:
                shelf.has_gaps = True
        if self._allotment:
            self._changed.update(self._by_tag[tag] for tag, _, _ in gone)
        return len(gone)

    def survey(
        self,
        heads: Mapping[ShelfKey, Position],
        lines: Mapping[int, Line],
        conditions: Conditions | None = None,
    ) -> None:
        """`heads` has the first waiting job of every shelf. Without `conditions`, no queue policy applies."""
        if conditions:
            policy, now = conditions.policy, conditions.now
            running = {queue.name for queue in conditions.queues if not policy.exclusion(queue, now)}
            heads = {key: head for key, head in heads.items() if lines[key.line_id].queue in running}
        self._allotment = None
        owners = {lines[key.line_id].owner for key in heads}
        if len(heads) > MAX_LANES:
            heads = self._taking_turns(heads, lines)
        fading, self._halved_in = 1.0 if self._halved_in == self.turn else 0.5, self.turn
        for shelf in self.by_key.values():
            shelf.waiting, shelf.exhausted = shelf.key in heads, False
            shelf.demand *= fading
            if not shelf.waiting and shelf.stocked:
                self.evict(shelf, shelf.stocked)
            elif shelf.waiting:
                self._check_head(shelf, heads[shelf.key])
        if conditions:
            self._follow(conditions, owners)
        self.sweep()
        finished = [shelf for shelf in self.by_key.values() if not (shelf.waiting or shelf.stocked)]
        for shelf in finished:
            self._remove(shelf)
        added = [self._add(key, lines[key.line_id]) for key in heads if key not in self.by_key]
        for lane in {*added, *(shelf.lane for shelf in finished)}:
            if lane and lane.shelves:
                self.stockist.set_easiest(lane.index, _easiest(lane.shelves))

    def _follow(self, conditions: Conditions, owners: set[str]) -> None:
        was_plain = self.stockist.plain
        self.stockist.update(conditions, owners)
        if self.stockist.plain != was_plain:
            self._start_over()

    def take_part(self, part: Part) -> None:
        self.part = part
        self._start_over()

    def _start_over(self) -> None:
        for shelf in self.by_key.values():
            self.rewind(shelf, (shelf.key.first_place, 0))

    def evict(self, shelf: Shelf, job_ids: Collection[int]) -> None:
        self.stockist.withdraw(shelf.lane.index, shelf.tag, job_ids)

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
            self.evict(shelf, job_ids)
        if head <= shelf.cursor and head[1] not in shelf.stocked and self.part.holds(head[1]):
            shelf.has_gaps = True

    def _add(self, key: ShelfKey, line: Line) -> Lane | None:
        lane_key = _lane_key(key, line)
        if (lane := self._lanes_by_key.get(lane_key)) is None:
            if (index := self.stockist.open_lane(lane_key, line.easiest)) is None:
                return None
            lane = self._lanes_by_key[lane_key] = self.lanes[index] = Lane(lane_key, index)
        shelf = Shelf(key, line, lane, next(self._tags), cursor=(key.first_place, 0))
        self.stockist.lines[shelf.tag] = line.owner, line.easiest.fpops
        self.by_key[key] = self._by_tag[shelf.tag] = shelf
        lane.shelves.append(shelf)
        return lane

    def _remove(self, shelf: Shelf) -> None:
        lane = shelf.lane
        del self.by_key[shelf.key], self._by_tag[shelf.tag], self.stockist.lines[shelf.tag]
        lane.shelves.remove(shelf)
        if not lane.shelves:
            self.stockist.close_lane(lane.index)
            del self._lanes_by_key[lane.key], self.lanes[lane.index]

    def shortfalls(self) -> dict[Shelf, int]:
        """How many jobs to read for each shelf that is running low.

        Deep shelves share the slots equally. If they are many, up to half the slots go where the demand is,
        and between surveys only those that have changed are looked at.
        """
        changed, self._changed = self._changed, set()
        if self._allotment:
            return self._short([s for s in changed if s.waiting and not s.exhausted], *self._allotment)
        deep = [shelf for shelf in self.by_key.values() if shelf.waiting and not shelf.exhausted]
        if not deep:
            return {}
        budget, demand = max(1, int(self._capacity * _FILL)), sum(shelf.demand for shelf in deep)
        shallow = sorted(len(s.stocked) for s in self.by_key.values() if s.waiting and s.exhausted)
        sharers = len(deep) + len(shallow)
        for size in shallow:
            if size * sharers <= budget:
                budget, sharers = budget - size, sharers - 1
        if budget < sharers:
            return {shelf: 1 for shelf in self._window(deep, max(1, budget)) if not shelf.stocked}
        if self.stockist.is_dynamic:  # stock only seconds of demand, since it is gone through again and again
            budget = min(budget, max(_LEAST_STOCK, _LEAST_ON_SHELF * sharers, int(_SECONDS_STOCKED * demand)))
        if len(deep) <= _MANY_SHELVES:
            return self._short(deep, budget / sharers, 0.0)
        self._allotment = budget / sharers / 2, min(_SECONDS_STOCKED, budget / 2 / max(demand, 1))
        return self._short(deep, *self._allotment)

    def _short(self, shelves: list[Shelf], equal: float, per_demand: float) -> dict[Shelf, int]:
        wanted = {}
        for shelf in shelves:
            share = int(equal + per_demand * shelf.demand) // shelf.bulk or 1
            missing = share - len(shelf.stocked)
            if missing >= (share / 2 if per_demand else min(share, MOST_PER_READ) / 4):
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
        self.evict(shelf, later)
        shelf.cursor, shelf.exhausted = position, False

    def stock(self, found: Mapping[Shelf, list[Job]], keep: Collection[int] = ()) -> None:
        """Makes room if need be, at the cost of the fullest shelves but not of the jobs in `keep`."""
        by_lane: dict[Lane, list[tuple[Job, int, int, bytes]]] = {}
        for shelf, jobs in found.items():
            stocked, tag = shelf.stocked, shelf.tag
            entries = [(job, job.id, tag, encode_job(job)) for job in jobs if job.id not in stocked]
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
            self.evict(shelf, {job_id for _, job_id in last})
            self._unread(shelf, last[-1])

    def _unread(self, shelf: Shelf, position: Position) -> None:
        shelf.cursor, shelf.exhausted = min(shelf.cursor, (position[0], position[1] - 1)), False
