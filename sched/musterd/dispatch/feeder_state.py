"""The feeder's state: which waiting jobs are cached in the slot array, and how many more to load.

A subqueue is the waiting jobs of one job class that share a stage, an HR class and a pinned version. They are
read in order, from a cursor. Subqueues that look the same to a host share a lane.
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
"""A job's place in the dispatch order: its negated priority, then its id."""

T = TypeVar("T")

MOST_PER_READ = 2000
_FILL = 0.9  # the rest of the slots are kept for refill requests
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


class JobClass(Struct, frozen=True, gc=False):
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
    class_id: int
    stage: int
    hr_class: int
    version_id: int
    first_place: int = -(2**31)
    last_place: int = 2**31 - 1
    """Where priority does not decide the order, each band of priorities has a subqueue of its own."""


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
    job_class: JobClass
    lane: Lane
    tag: int
    cursor: Position
    cached: dict[int, int] = {}
    """Job id -> minus its priority."""
    exhausted: bool = False
    """The last read found no more. The next queue scan clears this."""
    has_gaps: bool = False
    """A waiting job at or before the cursor may not be cached."""
    has_urgent: bool = False
    """The same, of a job with a higher priority than the cursor's."""
    waiting: bool = True
    demand: float = 0.0
    """How many of its jobs were sent recently. It is halved at each turn."""
    bulk: int = 1
    """How many slots' worth of payload its jobs take each."""


def _lane_key(key: SubqueueKey, job_class: JobClass) -> LaneKey:
    return LaneKey(
        job_class.app_id,
        key.version_id,
        job_class.version_num,
        key.hr_class,
        key.stage,
        job_class.size_class,
        job_class.keywords,
        job_class.memory_class,
        job_class.disk_class,
        job_class.outputs,
    )


def _easiest(subqueues: Iterable[Subqueue]) -> Needs:
    memory, disk, bandwidth, fpops, deadline = zip(*(s.job_class.easiest for s in subqueues), strict=True)
    return Needs(min(memory), min(disk), min(bandwidth), min(fpops), max(deadline))


class Subqueues:
    def __init__(self, slots: SlotArray) -> None:
        self.slot_writer = RankingSlotWriter(slots)
        self.by_key: dict[SubqueueKey, Subqueue] = {}
        self.lanes: dict[int, Lane] = {}
        self.turn = 0
        """Raised periodically by the feeder: subqueues take turns when they outnumber the slots or lanes."""
        self.part = WHOLE
        """This feeder's partition of the jobs. Others are loaded only for a refill request."""
        self._capacity = slots.capacity
        self._lanes_by_key: dict[LaneKey, Lane] = {}
        self._by_tag: dict[int, Subqueue] = {}
        self._tags = count()
        self._halved_in = 0
        self._changed: set[Subqueue] = set()
        self._allotment: tuple[float, float] | None = None

    def sweep(self) -> int:
        """Forgets the jobs that were sent or dropped, and returns how many."""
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

    def apply_scan(
        self,
        first_jobs: Mapping[SubqueueKey, Position],
        classes: Mapping[int, JobClass],
        conditions: Conditions | None = None,
    ) -> None:
        """Takes each subqueue's first waiting job. Without `conditions`, no queue policy applies."""
        if conditions:
            policy, now = conditions.policy, conditions.now
            running = {queue.name for queue in conditions.queues if not policy.exclusion(queue, now)}
            first_jobs = {
                key: first for key, first in first_jobs.items() if classes[key.class_id].queue in running
            }
        self._allotment = None
        owners = {classes[key.class_id].owner for key in first_jobs}
        if len(first_jobs) > MAX_LANES:
            first_jobs = self._taking_turns(first_jobs, classes)
        decay, self._halved_in = 1.0 if self._halved_in == self.turn else 0.5, self.turn
        for subqueue in self.by_key.values():
            subqueue.waiting, subqueue.exhausted = subqueue.key in first_jobs, False
            subqueue.demand *= decay
            if not subqueue.waiting and subqueue.cached:
                self.evict(subqueue, subqueue.cached)
            elif subqueue.waiting:
                self._check_first_job(subqueue, first_jobs[subqueue.key])
        if conditions:
            was_plain = self.slot_writer.plain
            self.slot_writer.update(conditions, owners)
            if self.slot_writer.plain != was_plain:
                self.start_over()
        self.sweep()
        finished = [s for s in self.by_key.values() if not (s.waiting or s.cached)]
        for subqueue in finished:
            self._remove(subqueue)
        added = [self._add(key, classes[key.class_id]) for key in first_jobs if key not in self.by_key]
        for lane in {*added, *(subqueue.lane for subqueue in finished)}:
            if lane and lane.subqueues:
                self.slot_writer.set_easiest(lane.index, _easiest(lane.subqueues))

    def take_part(self, part: Part) -> None:
        self.part = part
        self.start_over()

    def start_over(self) -> None:
        """Evicts every job, to be read again."""
        for subqueue in self.by_key.values():
            self.rewind(subqueue, (subqueue.key.first_place, 0))

    def evict(self, subqueue: Subqueue, job_ids: Collection[int]) -> None:
        self.slot_writer.withdraw(subqueue.lane.index, subqueue.tag, job_ids)

    def _taking_turns(
        self, first_jobs: Mapping[SubqueueKey, Position], classes: Mapping[int, JobClass]
    ) -> dict[SubqueueKey, Position]:
        lanes = {key: _lane_key(key, classes[key.class_id]) for key in first_jobs}
        chosen = set(self._window(sorted(set(lanes.values())), MAX_LANES))
        return {key: first for key, first in first_jobs.items() if lanes[key] in chosen}

    def _window(self, items: list[T], size: int) -> list[T]:
        start = self.turn * size % len(items) if len(items) > size else 0
        return (items[start:] + items[:start])[:size]

    def _check_first_job(self, subqueue: Subqueue, first: Position) -> None:
        stale = takewhile(lambda job_id: (subqueue.cached[job_id], job_id) < first, subqueue.cached)
        if job_ids := set(stale):  # cancelled, or sent from another machine
            self.evict(subqueue, job_ids)
        if first <= subqueue.cursor and first[1] not in subqueue.cached and self.part.holds(first[1]):
            if first[0] < subqueue.cursor[0]:
                subqueue.has_urgent = True
            else:
                subqueue.has_gaps = True

    def _add(self, key: SubqueueKey, job_class: JobClass) -> Lane | None:
        lane_key = _lane_key(key, job_class)
        if (lane := self._lanes_by_key.get(lane_key)) is None:
            if (index := self.slot_writer.open_lane(lane_key, job_class.easiest)) is None:
                return None
            lane = self._lanes_by_key[lane_key] = self.lanes[index] = Lane(lane_key, index)
        subqueue = Subqueue(key, job_class, lane, next(self._tags), cursor=(key.first_place, 0))
        self.slot_writer.charges[subqueue.tag] = job_class.owner, job_class.easiest.fpops
        self.by_key[key] = self._by_tag[subqueue.tag] = subqueue
        lane.subqueues.append(subqueue)
        return lane

    def _remove(self, subqueue: Subqueue) -> None:
        lane = subqueue.lane
        del self.by_key[subqueue.key], self._by_tag[subqueue.tag], self.slot_writer.charges[subqueue.tag]
        lane.subqueues.remove(subqueue)
        if not lane.subqueues:
            self.slot_writer.close_lane(lane.index)
            del self._lanes_by_key[lane.key], self.lanes[lane.index]

    def shortfalls(self) -> dict[Subqueue, int]:
        """How many jobs to read for each subqueue that is running low.

        Subqueues with more to read share the slots equally. If they are many, up to half the slots go by
        demand, and between queue scans only those that have changed are checked.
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
        if self.slot_writer.is_dynamic:  # cached jobs are ranked again and again, so keep few
            enough = max(_LEAST_CACHED, _LEAST_PER_SUBQUEUE * sharers, int(_SECONDS_CACHED * demand))
            budget = min(budget, enough)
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
        """Evicts the jobs past `position`, and moves the cursor there."""
        later = {job_id for job_id, place in subqueue.cached.items() if (place, job_id) > position}
        self.evict(subqueue, later)
        subqueue.cursor, subqueue.exhausted, subqueue.has_urgent = position, False, False

    def load(self, found: Mapping[Subqueue, list[DispatchJob]], keep: Collection[int] = ()) -> None:
        """Caches the jobs. To make room it evicts from the fullest subqueues, but no job in `keep`."""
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
            if added < len(entries) and self.slot_writer.occupied < self._capacity:  # no room for payloads
                bulkiest = max(self.by_key.values(), key=lambda s: s.bulk * len(s.cached))
                self._trim(bulkiest, len(bulkiest.cached) // 2, keep)

    def _make_room(self, slots: int, keep: Collection[int]) -> None:
        subqueues = self.by_key.values()
        # Subqueues of equal size take turns to be trimmed.
        sizes = [(-len(s.cached), (s.tag + self.turn) % len(subqueues), s.tag) for s in subqueues]
        heapq.heapify(sizes)
        cuts: dict[int, int] = {}
        kept = {s.tag: sum(job_id in s.cached for job_id in keep) for s in subqueues} if keep else {}
        while slots and sizes:
            size, age, tag = heapq.heappop(sizes)
            if -size > kept.get(tag, 0):
                cuts[tag], slots = cuts.get(tag, 0) + 1, slots - 1
                heapq.heappush(sizes, (size + 1, age, tag))
        for tag, cut in cuts.items():
            self._trim(self._by_tag[tag], cut, keep)
        self.sweep()

    def _trim(self, subqueue: Subqueue, jobs: int, keep: Collection[int]) -> None:
        evictable = ((place, job) for job, place in subqueue.cached.items() if job not in keep)
        if last := heapq.nlargest(jobs, evictable):
            self.evict(subqueue, {job_id for _, job_id in last})
            self._unread(subqueue, last[-1])

    def _unread(self, subqueue: Subqueue, position: Position) -> None:
        subqueue.cursor, subqueue.exhausted = min(subqueue.cursor, (position[0], position[1] - 1)), False
