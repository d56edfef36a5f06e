"""Serves refill requests: searches the database for hosts that can run none of the cached jobs."""

import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import Lane, Subqueue, Subqueues
from musterd.dispatch.partitions import WHOLE
from musterd.dispatch.search import LAST_ID, Criteria, Order, Search
from musterd.feeder.queue_reads import SubqueueReader
from musterd.feeder.search import take_step, with_job_range
from musterd.queues.offers import RefillRequest

PASS_SECONDS = 0.02
"""After this long a pass starts no new search. Hosts whose requests were not served post them again."""
SEARCH_SECONDS = 0.2
"""A search that takes longer goes on in later passes, for its host's next request."""
MOST_UNFINISHED = 64
REFILL_JOBS = 10

_Key = tuple[Lane, Criteria]


class RefillServer:
    def __init__(self, subqueues: Subqueues, reader: SubqueueReader, capacity: int) -> None:
        self._subqueues, self._reader = subqueues, reader
        self.recently_cached: deque[int] = deque(maxlen=max(1, min(capacity // 10, 200)))
        """These jobs are evicted last."""
        self.unfinished: dict[_Key, list[Search]] = {}
        self._most = min(REFILL_JOBS, self.recently_cached.maxlen or 1)

    async def serve(
        self, connection: Connection, refills: Sequence[RefillRequest], empty: set[int], *, thorough: bool
    ) -> None:
        """`empty` are the lanes that had no job when the pass began. A `thorough` pass has no time limit."""
        slot_writer, lanes = self._subqueues.slot_writer, self._subqueues.lanes
        slot_writer.prefer_jobs_for(refills)
        time_factor = float("inf") if thorough else 1.0
        until = time.monotonic() + PASS_SECONDS * time_factor
        for key, refill in {self._key(lanes[refill["lane"]], refill): refill for refill in refills}.items():
            lane = key[0]
            just_cached = lane.index in empty and any(subqueue.cached for subqueue in lane.subqueues)
            if (just_cached and not thorough) or time.monotonic() >= until:
                continue
            searches = self.unfinished.pop(key, None) or await self._begin(connection, *key, refill)
            await self._continue(connection, key, searches, time.monotonic() + SEARCH_SECONDS * time_factor)
        while self.unfinished and time.monotonic() < until:
            key = next(iter(self.unfinished))
            await self._continue(connection, key, self.unfinished.pop(key), until)

    def _key(self, lane: Lane, refill: RefillRequest) -> _Key:
        criteria = Criteria.of(refill)
        return lane, criteria if lane.key.stage else replace(criteria, bars=())  # fresh jobs exclude nobody

    async def _begin(
        self, connection: Connection, lane: Lane, room: Criteria, refill: RefillRequest
    ) -> list[Search]:
        slot_writer = self._subqueues.slot_writer
        held_back = slot_writer.held_back_tags(refill)
        room = replace(await with_job_range(connection, room), walltime=slot_writer.most_walltime())
        orders = [Order.IN_TURN, Order.BY_NEEDS]
        if room.bars:
            orders.append(Order.BY_BARS)
        if room.min_job > 0 or room.max_job < LAST_ID:
            orders.append(Order.BY_ID)
        return [
            Search(
                scope,
                replace(room, memory=min(room.memory, slot_writer.most_memory(bands[0].job_class.queue))),
                bands[0].job_class.easiest,
                self._most,
                orders=orders,
                is_known=partial(_is_cached, bands),
                cursor=bands[0].cursor,
            )
            for scope, bands in _by_scope(lane.subqueues).items()
            if not any(subqueue.tag in held_back for subqueue in bands)
        ]

    async def _continue(
        self, connection: Connection, key: _Key, searches: list[Search], until: float
    ) -> None:
        while active := [search for search in searches if search.starts]:
            await take_step(connection, active)
            if time.monotonic() >= until:
                break
        await self._load(connection, key[0], searches)
        is_served = any(search.found for search in searches)
        if not is_served and any(s.starts for s in searches) and len(self.unfinished) < MOST_UNFINISHED:
            self.unfinished[key] = searches

    async def _load(self, connection: Connection, lane: Lane, searches: list[Search]) -> None:
        """Other machines' jobs are taken only if none of this one's was found."""
        part, bands = self._subqueues.part, _by_scope(lane.subqueues)
        if not any(part.holds(job_id) for search in searches for job_id in search.found):
            part = WHOLE
        chosen = {}
        for search in searches:
            found = sorted((place, job_id) for job_id, place in search.found.items() if part.holds(job_id))
            for subqueue in bands.get(search.scope, ()):
                first, last = subqueue.key.first_place, subqueue.key.last_place
                if job_ids := [job_id for place, job_id in found if first <= place <= last]:
                    chosen[subqueue] = job_ids[: self._most]
        if chosen:
            jobs = await self._reader.named(connection, chosen)
            self.recently_cached.extend(job.id for each in jobs.values() for job in each)
            self._subqueues.load(jobs, self.recently_cached)


def _is_cached(subqueues: list[Subqueue], job_id: int) -> bool:
    return any(job_id in subqueue.cached for subqueue in subqueues)


def _by_scope(subqueues: Iterable[Subqueue]) -> dict[tuple[int, ...], list[Subqueue]]:
    """Groups the subqueues that differ only in their band of priorities, to be searched as one."""
    groups: dict[tuple[int, ...], list[Subqueue]] = {}
    for subqueue in sorted(subqueues, key=lambda subqueue: subqueue.key):
        if subqueue.waiting:
            groups.setdefault(subqueue.key[:4], []).append(subqueue)
    return groups
