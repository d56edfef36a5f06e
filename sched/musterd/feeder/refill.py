"""The feeder: keeps every lane of the slot array stocked from the database."""

import logging
import time
from collections.abc import Callable
from itertools import islice, repeat

from musterd.clock import Clock
from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import Line, Subqueues
from musterd.dispatch.partitions import WHOLE, Part
from musterd.feeder.queue_reads import SubqueueReader, find_taken, read_first_jobs, read_lines
from musterd.feeder.refill_requests import RefillServer
from musterd.jobs.fair_share_usage import load_records
from musterd.jobs.queues import load_queues, load_running
from musterd.jobs.waiting import JobReader
from musterd.queues.limits import Tally
from musterd.queues.offers import Conditions
from musterd.queues.policy import Policy, make_policy
from musterd.queues.ranking import follows_priority
from musterd.settings import Settings
from musterd_ext.slots import SlotArray

QUEUE_SCAN_SECONDS = 0.2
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
        self._subqueues = Subqueues(slots)
        self._subqueues.slot_writer.reliable_priority = settings.dispatch.reliable_on_priority
        self._policy = policy or repeat(make_policy(settings.queues)).__next__
        self._reader = SubqueueReader(JobReader())
        self._clock = clock
        self._lines: dict[int, Line] = {}
        self._surveys, self._rewinds, self._refills = _Pace(), _Pace(), _Pace()
        self._rankings, self._corrections, self._contests = _Pace(), _Pace(), _Pace()
        self._refill_server = RefillServer(self._subqueues, self._reader, slots.capacity)
        self._recently_refilled = self._refill_server.recently_cached
        self._is_filling = False

    async def run_pass(self, connection: Connection, *, thorough: bool = True, part: Part = WHOLE) -> None:
        """A pass that is not `thorough` leaves out the chores that were done lately."""
        subqueues, slot_writer = self._subqueues, self._subqueues.slot_writer
        if is_new_part := part != subqueues.part:
            log.log(
                logging.DEBUG if part.of == subqueues.part.of else logging.INFO,
                "machines at work: %d",
                part.of,
            )
            subqueues.take_part(part)
        if part != WHOLE and (thorough or self._contests.is_due(CONTEST_SECONDS, 0.02)):
            with self._contests:
                await self._evict_taken(connection)
        changed = subqueues.sweep() > 0 or self._is_filling
        called = is_new_part or (slot_writer.called and self._surveys.is_due(0, 0.3))
        if thorough or called or self._surveys.is_due(QUEUE_SCAN_SECONDS, 0.05):
            with self._surveys:
                await self._survey(connection, thorough)
            await self._fill_gaps(connection, thorough)
            changed = True
        bare = {index for index, lane in subqueues.lanes.items() if not any(s.cached for s in lane.subqueues)}
        if changed:
            await self._read_onward(connection)
        is_due = thorough or self._refills.is_due(0, 0.3)
        if is_due and ((refills := slot_writer.take_refills()) or self._refill_server.unfinished):
            with self._refills:
                await self._refill_server.serve(connection, refills, bare, thorough=thorough)
        if slot_writer.ranking.stale and (thorough or self._rankings.is_due(RANK_SECONDS, 0.1)):
            with self._rankings:
                slot_writer.rank_afresh()
        slot_writer.end_pass(self._surveys.began)

    async def _evict_taken(self, connection: Connection) -> None:
        """Withdraws the jobs that other machines have sent."""
        subqueues = [subqueue for subqueue in self._subqueues.by_key.values() if subqueue.cached]
        if fronts := {
            job_id for subqueue in subqueues for job_id in islice(subqueue.cached, _CONTESTED_JOBS)
        }:
            taken = await find_taken(connection, fronts.union(self._recently_refilled))
            for subqueue in subqueues:
                if job_ids := subqueue.cached.keys() & taken:
                    self._subqueues.evict(subqueue, job_ids)

    async def _survey(self, connection: Connection, thorough: bool) -> None:
        self._subqueues.slot_writer.begin_queue_scan()
        policy, now = self._policy(), self._clock()
        heads = await read_first_jobs(connection, by_priority=not follows_priority(policy.options_at(now)))
        line_ids = {key.line_id for key in heads}
        if unknown := line_ids - self._lines.keys():
            known = {line_id: line for line_id, line in self._lines.items() if line_id in line_ids}
            self._lines = known | await read_lines(connection, unknown)
        self._subqueues.turn = int(now / TURN_SECONDS)
        self._subqueues.survey(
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
        records, was_fair = None, self._subqueues.slot_writer.ranking.options.fair_share
        is_due = thorough or not was_fair or self._corrections.is_due(CORRECT_SECONDS, 0.005)
        if policy.options_at(now).fair_share and is_due:
            with self._corrections:
                records = await load_records(connection)
        return Conditions(now=now, policy=policy, queues=queues, running=running, records=records)

    async def _fill_gaps(self, connection: Connection, thorough: bool) -> None:
        waiting = [subqueue for subqueue in self._subqueues.by_key.values() if subqueue.waiting]
        rewinding = thorough or self._rewinds.is_due(REWIND_SECONDS, 0.005)
        if not (gapped := waiting if rewinding else [subqueue for subqueue in waiting if subqueue.has_gaps]):
            return
        for subqueue in gapped:
            subqueue.has_gaps = False
        with self._rewinds if rewinding else _Pace():
            found = await self._reader.gaps(connection, gapped, _GAP_JOBS, self._subqueues.part)
        for subqueue, jobs in found.items():
            if len(jobs) == _GAP_JOBS:  # many jobs of a higher priority
                self._subqueues.rewind(subqueue, (-jobs[-1].priority, jobs[-1].id))
        self._subqueues.load(found, self._recently_refilled)

    async def _read_onward(self, connection: Connection) -> None:
        counts = self._subqueues.shortfalls()
        self._is_filling = bool(counts)
        if counts:
            found = await self._reader.onward(connection, counts, self._subqueues.part)
            for subqueue, jobs in found.items():
                self._subqueues.advance(subqueue, jobs, counts[subqueue])
            self._subqueues.load(found, self._recently_refilled)
