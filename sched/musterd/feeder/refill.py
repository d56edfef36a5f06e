"""The feeder: keeps every lane of the slot array stocked from the database."""

import logging
import time
from collections.abc import Callable
from itertools import islice, repeat

from musterd.clock import Clock
from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import Line, Shelves
from musterd.dispatch.partitions import WHOLE, Part
from musterd.feeder.queue_reads import ShelfReader, find_taken, read_heads, read_lines
from musterd.feeder.refill_requests import WantServer
from musterd.jobs.fair_share_usage import load_records
from musterd.jobs.queues import load_queues, load_running
from musterd.jobs.waiting import JobReader
from musterd.queues.limits import Tally
from musterd.queues.offers import Conditions
from musterd.queues.policy import Policy, make_policy
from musterd.queues.ranking import follows_priority
from musterd.settings import Settings
from musterd_ext.slots import SlotArray

SURVEY_SECONDS = 0.2
REWIND_SECONDS = 2.0
"""How often every shelf is checked for jobs that came to lie behind its cursor."""
TURN_SECONDS = 1.0
RANK_SECONDS = 0.1
CORRECT_SECONDS = 1.0
CONTEST_SECONDS = 0.05

_GAP_JOBS = 500
_CONTESTED_JOBS = 200  # of a shelf: other machines help themselves from its front

log = logging.getLogger(__name__)


class _Pace:
    """Lets a chore run every so often, and less often if it would take more than its share of the time."""

    def __init__(self) -> None:
        self.began = self._ended = float("-inf")
        self._took = 0.0

    def is_due(self, seconds: float, share: float) -> bool:
        return time.monotonic() - self._ended >= max(seconds, self._took / share)

    def __enter__(self) -> None:
        self.began = time.monotonic()

    def __exit__(self, *error: object) -> None:
        self._ended = time.monotonic()
        self._took = min(self._ended - self.began, 1.0)


class Feeder:
    def __init__(
        self, slots: SlotArray, settings: Settings, clock: Clock, policy: Callable[[], Policy] | None = None
    ) -> None:
        """`policy` gives the queue policy in force. Without it, the settings alone make one."""
        self._shelves = Shelves(slots)
        self._shelves.stockist.reliable_priority = settings.dispatch.reliable_on_priority
        self._policy = policy or repeat(make_policy(settings.queues)).__next__
        self._reader = ShelfReader(JobReader())
        self._clock = clock
        self._lines: dict[int, Line] = {}
        self._surveys, self._rewinds, self._wants = _Pace(), _Pace(), _Pace()
        self._rankings, self._corrections, self._contests = _Pace(), _Pace(), _Pace()
        self._want_server = WantServer(self._shelves, self._reader, slots.capacity)
        self._recently_wanted = self._want_server.recently_stocked
        self._is_filling = False

    async def run_pass(self, connection: Connection, *, thorough: bool = True, part: Part = WHOLE) -> None:
        """A pass that is not `thorough` leaves out the chores that were done lately."""
        shelves, stockist = self._shelves, self._shelves.stockist
        if is_new_part := part != shelves.part:
            log.log(
                logging.DEBUG if part.of == shelves.part.of else logging.INFO, "machines at work: %d", part.of
            )
            shelves.take_part(part)
        if part != WHOLE and (thorough or self._contests.is_due(CONTEST_SECONDS, 0.02)):
            with self._contests:
                await self._evict_taken(connection)
        changed = shelves.sweep() > 0 or self._is_filling
        called = is_new_part or (stockist.called and self._surveys.is_due(0, 0.3))
        if thorough or called or self._surveys.is_due(SURVEY_SECONDS, 0.05):
            with self._surveys:
                await self._survey(connection, thorough)
            await self._fill_gaps(connection, thorough)
            changed = True
        bare = {index for index, lane in shelves.lanes.items() if not any(s.stocked for s in lane.shelves)}
        if changed:
            await self._read_onward(connection)
        is_due = thorough or self._wants.is_due(0, 0.3)
        if is_due and ((wants := stockist.take_wants()) or self._want_server.unfinished):
            with self._wants:
                await self._want_server.serve(connection, wants, bare, thorough=thorough)
        if stockist.ranking.stale and (thorough or self._rankings.is_due(RANK_SECONDS, 0.1)):
            with self._rankings:
                stockist.rank_afresh()
        stockist.end_pass(self._surveys.began)

    async def _evict_taken(self, connection: Connection) -> None:
        """Withdraws the jobs that other machines have sent."""
        shelves = [shelf for shelf in self._shelves.by_key.values() if shelf.stocked]
        if fronts := {job_id for shelf in shelves for job_id in islice(shelf.stocked, _CONTESTED_JOBS)}:
            taken = await find_taken(connection, fronts.union(self._recently_wanted))
            for shelf in shelves:
                if job_ids := shelf.stocked.keys() & taken:
                    self._shelves.evict(shelf, job_ids)

    async def _survey(self, connection: Connection, thorough: bool) -> None:
        self._shelves.stockist.begin_survey()
        policy, now = self._policy(), self._clock()
        heads = await read_heads(connection, by_priority=not follows_priority(policy.options_at(now)))
        line_ids = {key.line_id for key in heads}
        if unknown := line_ids - self._lines.keys():
            known = {line_id: line for line_id, line in self._lines.items() if line_id in line_ids}
            self._lines = known | await read_lines(connection, unknown)
        self._shelves.turn = int(now / TURN_SECONDS)
        self._shelves.survey(
            {key: head for key, head in heads.items() if key.line_id in self._lines},
            self._lines,
            await self._conditions(connection, policy, now, thorough),
        )

    async def _conditions(
        self, connection: Connection, policy: Policy, now: float, thorough: bool
    ) -> Conditions:
        queues = [queue for queue in (await load_queues(connection)).values() if not queue.cluster]
        tally = Tally(policy, queues)
        running = await load_running(connection, with_memory=tally.counts_memory) if tally.limited else ()
        records, was_fair = None, self._shelves.stockist.ranking.options.fair_share
        is_due = thorough or not was_fair or self._corrections.is_due(CORRECT_SECONDS, 0.005)
        if policy.options_at(now).fair_share and is_due:
            with self._corrections:
                records = await load_records(connection)
        return Conditions(now=now, policy=policy, queues=queues, running=running, records=records)

    async def _fill_gaps(self, connection: Connection, thorough: bool) -> None:
        waiting = [shelf for shelf in self._shelves.by_key.values() if shelf.waiting]
        rewinding = thorough or self._rewinds.is_due(REWIND_SECONDS, 0.005)
        if not (gapped := waiting if rewinding else [shelf for shelf in waiting if shelf.has_gaps]):
            return
        for shelf in gapped:
            shelf.has_gaps = False
        with self._rewinds if rewinding else _Pace():
            found = await self._reader.gaps(connection, gapped, _GAP_JOBS, self._shelves.part)
        for shelf, jobs in found.items():
            if len(jobs) == _GAP_JOBS:  # many jobs of a higher priority
                self._shelves.rewind(shelf, (-jobs[-1].priority, jobs[-1].id))
        self._shelves.stock(found, self._recently_wanted)

    async def _read_onward(self, connection: Connection) -> None:
        counts = self._shelves.shortfalls()
        self._is_filling = bool(counts)
        if counts:
            found = await self._reader.onward(connection, counts, self._shelves.part)
            for shelf, jobs in found.items():
                self._shelves.advance(shelf, jobs, counts[shelf])
            self._shelves.stock(found, self._recently_wanted)
