"""Stocks jobs for hosts that can run none of those in the slots."""

import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import Lane, Shelf, Shelves
from musterd.dispatch.partitions import WHOLE
from musterd.dispatch.search import Criteria, Order, Search
from musterd.feeder.queue_reads import ShelfReader
from musterd.feeder.search import take_step, with_job_range
from musterd.queues.offers import Want

PASS_SECONDS = 0.02
"""After so long, a pass begins no further search. Requests that were not served ask again."""
SEARCH_SECONDS = 0.2
"""A search that takes longer goes on in later passes, for its host's next request."""
MOST_UNFINISHED = 64
WANTED_JOBS = 10

_Key = tuple[Lane, Criteria]


class WantServer:
    def __init__(self, shelves: Shelves, reader: ShelfReader, capacity: int) -> None:
        self._shelves, self._reader = shelves, reader
        self.recently_stocked: deque[int] = deque(maxlen=max(1, min(capacity // 10, 200)))
        """These jobs are the last to give way to others."""
        self.unfinished: dict[_Key, list[Search]] = {}
        self._most = min(WANTED_JOBS, self.recently_stocked.maxlen or 1)

    async def serve(
        self, connection: Connection, wants: Sequence[Want], bare: set[int], *, thorough: bool
    ) -> None:
        """`bare` are the lanes that were empty when the pass began. A `thorough` pass has no time limit."""
        stockist, lanes = self._shelves.stockist, self._shelves.lanes
        stockist.make_way(wants)
        patience = float("inf") if thorough else 1.0
        until = time.monotonic() + PASS_SECONDS * patience
        for key, want in {self._key(lanes[want["lane"]], want): want for want in wants}.items():
            lane = key[0]
            just_stocked = lane.index in bare and any(shelf.stocked for shelf in lane.shelves)
            if (just_stocked and not thorough) or time.monotonic() >= until:
                continue
            searches = self.unfinished.pop(key, None) or await self._begin(connection, *key, want)
            await self._go_on(connection, key, searches, time.monotonic() + SEARCH_SECONDS * patience)
        while self.unfinished and time.monotonic() < until:
            key = next(iter(self.unfinished))
            await self._go_on(connection, key, self.unfinished.pop(key), until)

    def _key(self, lane: Lane, want: Want) -> _Key:
        criteria = Criteria.of(want)
        return lane, criteria if lane.key.stage else replace(criteria, bars=())  # nobody has had a fresh job

    async def _begin(self, connection: Connection, lane: Lane, room: Criteria, want: Want) -> list[Search]:
        stockist = self._shelves.stockist
        held_back = stockist.held_back_tags(want)
        room = replace(await with_job_range(connection, room), walltime=stockist.most_walltime())
        orders = [Order.IN_TURN, Order.BY_NEEDS]
        if room.bars:
            orders.append(Order.BY_BARS)
        if room.limits_jobs:
            orders.append(Order.BY_ID)
        return [
            Search(
                scope,
                replace(room, memory=min(room.memory, stockist.most_memory(bands[0].line.queue))),
                bands[0].line.easiest,
                self._most,
                orders=orders,
                is_known=partial(_is_stocked, bands),
                cursor=bands[0].cursor,
            )
            for scope, bands in _by_scope(lane.shelves).items()
            if not any(shelf.tag in held_back for shelf in bands)
        ]

    async def _go_on(self, connection: Connection, key: _Key, searches: list[Search], until: float) -> None:
        while going := [search for search in searches if search.starts]:
            await take_step(connection, going)
            if time.monotonic() >= until:
                break
        await self._stock(connection, key[0], searches)
        is_served = any(search.found for search in searches)
        if not is_served and any(s.starts for s in searches) and len(self.unfinished) < MOST_UNFINISHED:
            self.unfinished[key] = searches

    async def _stock(self, connection: Connection, lane: Lane, searches: list[Search]) -> None:
        """Other machines' jobs are taken only if none of this one's was found."""
        part, bands = self._shelves.part, _by_scope(lane.shelves)
        if not any(part.holds(job_id) for search in searches for job_id in search.found):
            part = WHOLE
        chosen = {}
        for search in searches:
            found = sorted((place, job_id) for job_id, place in search.found.items() if part.holds(job_id))
            for shelf in bands.get(search.scope, ()):
                first, last = shelf.key.first_place, shelf.key.last_place
                if job_ids := [job_id for place, job_id in found if first <= place <= last]:
                    chosen[shelf] = job_ids[: self._most]
        if chosen:
            jobs = await self._reader.named(connection, chosen)
            self.recently_stocked.extend(job.id for each in jobs.values() for job in each)
            self._shelves.stock(jobs, self.recently_stocked)


def _is_stocked(shelves: list[Shelf], job_id: int) -> bool:
    return any(job_id in shelf.stocked for shelf in shelves)


def _by_scope(shelves: Iterable[Shelf]) -> dict[tuple[int, ...], list[Shelf]]:
    """Shelves that differ only in their band of priorities are searched as one."""
    groups: dict[tuple[int, ...], list[Shelf]] = {}
    for shelf in sorted(shelves, key=lambda shelf: shelf.key):
        if shelf.waiting:
            groups.setdefault(shelf.key[:4], []).append(shelf)
    return groups
