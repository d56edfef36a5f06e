"""The feeder's books: which waiting jobs are in the slot array, and how many more of each kind should be.

A shelf is the waiting jobs of one line that share a stage, an HR class and a pinned version. They are read
in order, from a cursor. Shelves that a host cannot tell apart share a lane.
"""

import heapq
from collections.abc import Collection, Iterable, Mapping
from itertools import count, takewhile
from typing import NamedTuple, TypeVar

from msgspec import Struct

from musterd.boinc.workunits import DispatchJob, encode_job
from musterd.dispatch.partitions import WHOLE, Part
from musterd.queues.offers import Conditions, RankingSlotWriter
from musterd_ext.slots import BYTES_PER_SLOT, MAX_LANES, SlotArray

Position = tuple[int, int]
"""Minus the priority, and the job's id."""

T = TypeVar("T")

MOST_PER_READ = 2000
_FILL = 0.9  # the rest is kept for jobs that hosts ask for
_MANY_SUBQUEUES = 32
_SECONDS_CACHED = 2.0
_LEAST_CACHED = 500
_LEAST_PER_SUBQUEUE = 8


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


class SubqueueKey(NamedTuple):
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
    subqueues: "list[Subqueue]" = []


class Subqueue(Struct, eq=False):
    key: SubqueueKey
    line: Line
    lane: Lane
    tag: int
    cursor: Position
    cached: dict[int, int] = {}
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


def _lane_key(key: SubqueueKey, line: Line) -> LaneKey:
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


def _easiest(subqueues: Iterable[Subqueue]) -> Needs:
    memory, disk, bandwidth, fpops, deadline = zip(
        *(subqueue.line.easiest for subqueue in subqueues), strict=True
    )
    return Needs(min(memory), min(disk), min(bandwidth), min(fpops), max(deadline))


class Subqueues:
    def __init__(self, slots: SlotArray) -> None:
        self.slot_writer = RankingSlotWriter(slots)
        self.by_key: dict[SubqueueKey, Subqueue] = {}
        self.lanes: dict[int, Lane] = {}
        self.turn = 0
        """Raise it now and then: shelves take turns when they outnumber the slots or the lanes."""
        self.part = WHOLE
        """The jobs that are read from the cursors. Others are stocked only when a host wants them."""
        self._capacity = slots.capacity
        self._lanes_by_key: dict[LaneKey, Lane] = {}
        self._by_tag: dict[int, Subqueue] = {}
        self._tags = count()
        self._halved_in = 0
        self._changed: set[Subqueue] = set()
        self._allotment: tuple[float, float] | None = None

    def sweep(self) -> int:
        """Takes sent and dropped jobs off the books, and returns how many."""
        gone = self.slot_writer.sweep()
        for tag, job_id, was_sent in gone:
            subqueue = self._by_tag[tag]
            place = subqueue.cached.pop(job_id)
            if was_sent:
                subqueue.demand += 1
            elif (place, job_id) <= subqueue.cursor:
                subqueue.has_gaps = True
        if self._allotment:
            self._changed.update(self._by_tag[tag] for tag, _, _ in gone)
        return len(gone)

    def survey(
        self,
        heads: Mapping[SubqueueKey, Position],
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
        for subqueue in self.by_key.values():
            subqueue.waiting, subqueue.exhausted = subqueue.key in heads, False
            subqueue.demand *= fading
            if not subqueue.waiting and subqueue.cached:
                self.evict(subqueue, subqueue.cached)
            elif subqueue.waiting:
                self._check_head(subqueue, heads[subqueue.key])
        if conditions:
            self._follow(conditions, owners)
        self.sweep()
        finished = [
            subqueue for subqueue in self.by_key.values() if not (subqueue.waiting or subqueue.cached)
        ]
        for subqueue in finished:
            self._remove(subqueue)
        added = [self._add(key, lines[key.line_id]) for key in heads if key not in self.by_key]
        for lane in {*added, *(subqueue.lane for subqueue in finished)}:
            if lane and lane.subqueues:
                self.slot_writer.set_easiest(lane.index, _easiest(lane.subqueues))

    def _follow(self, conditions: Conditions, owners: set[str]) -> None:
        was_plain = self.slot_writer.plain
        self.slot_writer.update(conditions, owners)
        if self.slot_writer.plain != was_plain:
            self._start_over()

    def take_part(self, part: Part) -> None:
        self.part = part
        self._start_over()

    def _start_over(self) -> None:
        for subqueue in self.by_key.values():
            self.rewind(subqueue, (subqueue.key.first_place, 0))

    def evict(self, subqueue: Subqueue, job_ids: Collection[int]) -> None:
        self.slot_writer.withdraw(subqueue.lane.index, subqueue.tag, job_ids)

    def _taking_turns(
        self, heads: Mapping[SubqueueKey, Position], lines: Mapping[int, Line]
    ) -> dict[SubqueueKey, Position]:
        lanes = {key: _lane_key(key, lines[key.line_id]) for key in heads}
        chosen = set(self._window(sorted(set(lanes.values())), MAX_LANES))
        return {key: head for key, head in heads.items() if lanes[key] in chosen}

    def _window(self, items: list[T], size: int) -> list[T]:
        start = self.turn * size % len(items) if len(items) > size else 0
        return (items[start:] + items[:start])[:size]

    def _check_head(self, subqueue: Subqueue, head: Position) -> None:
        stale = takewhile(lambda job_id: (subqueue.cached[job_id], job_id) < head, subqueue.cached)
        if job_ids := set(stale):  # cancelled, or sent from another machine
            self.evict(subqueue, job_ids)
        if head <= subqueue.cursor and head[1] not in subqueue.cached and self.part.holds(head[1]):
            subqueue.has_gaps = True

    def _add(self, key: SubqueueKey, line: Line) -> Lane | None:
        lane_key = _lane_key(key, line)
        if (lane := self._lanes_by_key.get(lane_key)) is None:
            if (index := self.slot_writer.open_lane(lane_key, line.easiest)) is None:
                return None
            lane = self._lanes_by_key[lane_key] = self.lanes[index] = Lane(lane_key, index)
        subqueue = Subqueue(key, line, lane, next(self._tags), cursor=(key.first_place, 0))
        self.slot_writer.lines[subqueue.tag] = line.owner, line.easiest.fpops
        self.by_key[key] = self._by_tag[subqueue.tag] = subqueue
        lane.subqueues.append(subqueue)
        return lane

    def _remove(self, subqueue: Subqueue) -> None:
        lane = subqueue.lane
        del self.by_key[subqueue.key], self._by_tag[subqueue.tag], self.slot_writer.lines[subqueue.tag]
        lane.subqueues.remove(subqueue)
        if not lane.subqueues:
            self.slot_writer.close_lane(lane.index)
            del self._lanes_by_key[lane.key], self.lanes[lane.index]

    def shortfalls(self) -> dict[Subqueue, int]:
        """How many jobs to read for each shelf that is running low.

        Deep shelves share the slots equally. If they are many, up to half the slots go where the demand is,
        and between surveys only those that have changed are looked at.
        """
        changed, self._changed = self._changed, set()
        if self._allotment:
            return self._short([s for s in changed if s.waiting and not s.exhausted], *self._allotment)
        deep = [subqueue for subqueue in self.by_key.values() if subqueue.waiting and not subqueue.exhausted]
        if not deep:
            return {}
        budget, demand = max(1, int(self._capacity * _FILL)), sum(subqueue.demand for subqueue in deep)
        shallow = sorted(len(s.cached) for s in self.by_key.values() if s.waiting and s.exhausted)
        sharers = len(deep) + len(shallow)
        for size in shallow:
            if size * sharers <= budget:
                budget, sharers = budget - size, sharers - 1
        if budget < sharers:
            return {subqueue: 1 for subqueue in self._window(deep, max(1, budget)) if not subqueue.cached}
        if (
            self.slot_writer.is_dynamic
        ):  # stock only seconds of demand, since it is gone through again and again
            budget = min(
                budget, max(_LEAST_CACHED, _LEAST_PER_SUBQUEUE * sharers, int(_SECONDS_CACHED * demand))
            )
        if len(deep) <= _MANY_SUBQUEUES:
            return self._short(deep, budget / sharers, 0.0)
        self._allotment = budget / sharers / 2, min(_SECONDS_CACHED, budget / 2 / max(demand, 1))
        return self._short(deep, *self._allotment)

    def _short(self, subqueues: list[Subqueue], equal: float, per_demand: float) -> dict[Subqueue, int]:
        wanted = {}
        for subqueue in subqueues:
            share = int(equal + per_demand * subqueue.demand) // subqueue.bulk or 1
            missing = share - len(subqueue.cached)
            if missing >= (share / 2 if per_demand else min(share, MOST_PER_READ) / 4):
                wanted[subqueue] = min(missing, MOST_PER_READ)
        return wanted

    def advance(self, subqueue: Subqueue, jobs: list[DispatchJob], asked: int) -> None:
        """Notes the result of a read from the cursor."""
        subqueue.exhausted = len(jobs) < asked
        if jobs:
            subqueue.cursor = (-jobs[-1].priority, jobs[-1].id)

    def rewind(self, subqueue: Subqueue, position: Position) -> None:
        """Gives up what is stocked past `position`, to go on reading from there."""
        later = {job_id for job_id, place in subqueue.cached.items() if (place, job_id) > position}
        self.evict(subqueue, later)
        subqueue.cursor, subqueue.exhausted = position, False

    def load(self, found: Mapping[Subqueue, list[DispatchJob]], keep: Collection[int] = ()) -> None:
        """Makes room if need be, at the cost of the fullest shelves but not of the jobs in `keep`."""
        by_lane: dict[Lane, list[tuple[DispatchJob, int, int, bytes]]] = {}
        for subqueue, jobs in found.items():
            cached, tag = subqueue.cached, subqueue.tag
            entries = [(job, job.id, tag, encode_job(job)) for job in jobs if job.id not in cached]
            if entries:
                subqueue.bulk = 1 + len(entries[0][3]) // BYTES_PER_SLOT
                by_lane.setdefault(subqueue.lane, []).extend(entries)
        excess = self.slot_writer.occupied + sum(map(len, by_lane.values())) - self._capacity
        if excess > 0:
            self._make_room(excess, keep)
        for lane, entries in by_lane.items():
            entries.sort(key=lambda entry: (-entry[0].priority, entry[1]))
            added = self.slot_writer.load(lane.index, entries)
            for job, _, tag, _ in entries[:added]:
                self._by_tag[tag].cached[job.id] = -job.priority
            for job, _, tag, _ in entries[added:]:
                self._unread(self._by_tag[tag], (-job.priority, job.id))
            if (
                added < len(entries) and self.slot_writer.occupied < self._capacity
            ):  # out of room for payloads
                bulkiest = max(
                    self.by_key.values(), key=lambda subqueue: subqueue.bulk * len(subqueue.cached)
                )
                self._trim(bulkiest, len(bulkiest.cached) // 2, keep)

    def _make_room(self, slots: int, keep: Collection[int]) -> None:
        # Among equals, shelves take turns to give way.
        sizes = [
            (-len(s.cached), (s.tag + self.turn) % len(self.by_key), s.tag) for s in self.by_key.values()
        ]
        heapq.heapify(sizes)
        cuts: dict[int, int] = {}
        kept = (
            {s.tag: sum(job_id in s.cached for job_id in keep) for s in self.by_key.values()} if keep else {}
        )
        while slots and sizes:
            size, age, tag = heapq.heappop(sizes)
            if -size > kept.get(tag, 0):
                cuts[tag], slots = cuts.get(tag, 0) + 1, slots - 1
                heapq.heappush(sizes, (size + 1, age, tag))
        for tag, cut in cuts.items():
            self._trim(self._by_tag[tag], cut, keep)
        self.sweep()

    def _trim(self, subqueue: Subqueue, jobs: int, keep: Collection[int]) -> None:
        last = heapq.nlargest(
            jobs, ((place, job) for job, place in subqueue.cached.items() if job not in keep)
        )
        if last:
            self.evict(subqueue, {job_id for _, job_id in last})
            self._unread(subqueue, last[-1])

    def _unread(self, subqueue: Subqueue, position: Position) -> None:
        subqueue.cursor, subqueue.exhausted = min(subqueue.cursor, (position[0], position[1] - 1)), False
