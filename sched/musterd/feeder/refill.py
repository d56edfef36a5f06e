"""The feeder's pass: fills every lane of the slot array from the database."""

import logging
import time
from collections.abc import Callable
from itertools import islice, repeat

from musterd.clock import Clock
from musterd.db.connections import Connection
from musterd.dispatch.feeder_state import MOST_PER_READ, JobClass, Subqueues
from musterd.dispatch.partitions import WHOLE, Part
from musterd.feeder.priority_changes import PriorityChanges
from musterd.feeder.queue_reads import SubqueueReader, find_taken, read_first_jobs, read_job_classes
from musterd.feeder.refill_requests import RefillServer
from musterd.jobs.fair_share_usage import load_records
from musterd.jobs.progress import LAST_ID
from musterd.jobs.queues import load_queues, load_running
from musterd.jobs.waiting import JobReader
from musterd.queues.limits import Tally
from musterd.queues.offers import Conditions
from musterd.queues.policy import Options, Policy, make_policy
from musterd.queues.ranking import follows_priority
from musterd.settings import Settings
from musterd_ext.slots import SlotArray

QUEUE_SCAN_SECONDS = 0.2
IDLE_SCAN_SECONDS = 5.0
REWIND_SECONDS = 2.0
"""How often every subqueue is checked for jobs that have appeared before its cursor."""
TURN_SECONDS = 1.0
RANK_SECONDS = 0.1
CORRECT_SECONDS = 1.0
TAKEN_CHECK_SECONDS = 0.05

_GAP_JOBS = 500
_TAKEN_CHECK_JOBS = 200  # checked in each subqueue; other machines send its first jobs too

log = logging.getLogger(__name__)


class _RateLimiter:
    """Times a periodic step, and runs it less often if it would take more than `share` of the time."""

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
        self._priorities = PriorityChanges()
        self._clock = clock
        self._job_classes: dict[int, JobClass] = {}
        self._queue_scans, self._rewinds, self._refills = _RateLimiter(), _RateLimiter(), _RateLimiter()
        self._rankings, self._corrections, self._taken_checks = _RateLimiter(), _RateLimiter(), _RateLimiter()
        self._policy_checks = _RateLimiter()
        self._refill_server = RefillServer(self._subqueues, self._reader, slots.capacity)
        self._recently_refilled = self._refill_server.recently_cached
        self._is_filling = False
        self._scanned_under: tuple[Policy, Options] | None = None

    async def run_pass(
        self, connection: Connection, *, thorough: bool = True, part: Part = WHOLE, idle: bool = False
    ) -> None:
        """A pass that is not `thorough` skips the periodic steps that ran recently.

        `idle`: no machine has had a request or announced a change lately, so they are seldom needed.
        """
        subqueues, slot_writer = self._subqueues, self._subqueues.slot_writer
        if is_new_part := part != subqueues.part:
            level = logging.DEBUG if part.of == subqueues.part.of else logging.INFO
            log.log(level, "machines at work: %d", part.of)
            subqueues.take_part(part)
        idle = idle and not self._has_new_policy()
        scan_seconds = IDLE_SCAN_SECONDS if idle else QUEUE_SCAN_SECONDS
        check_seconds = IDLE_SCAN_SECONDS if idle else TAKEN_CHECK_SECONDS
        if part != WHOLE and (thorough or self._taken_checks.is_due(check_seconds, 0.02)):
            with self._taken_checks:
                await self._evict_taken(connection)
        changed = subqueues.sweep() > 0 or self._is_filling
        called = is_new_part or (slot_writer.called and self._queue_scans.is_due(0, 0.3))
        if thorough or called or self._queue_scans.is_due(scan_seconds, 0.05):
            with self._queue_scans:
                await self._scan_queues(connection, thorough)
            await self._fill_gaps(connection, thorough)
            changed = True
        empty = {n for n, lane in subqueues.lanes.items() if not any(s.cached for s in lane.subqueues)}
        if changed:
            await self._read_onward(connection)
        is_due = thorough or self._refills.is_due(0, 0.3)
        if is_due and ((refills := slot_writer.take_refills()) or self._refill_server.unfinished):
            with self._refills:
                await self._refill_server.serve(connection, refills, empty, thorough=thorough)
        if slot_writer.ranking.stale and (thorough or self._rankings.is_due(RANK_SECONDS, 0.1)):
            with self._rankings:
                slot_writer.rank_afresh()
        slot_writer.end_pass(self._queue_scans.began)

    def _has_new_policy(self) -> bool:
        """A policy file was edited, or prime time began or ended. The database announces neither."""
        if not self._policy_checks.is_due(QUEUE_SCAN_SECONDS, 0.05):
            return False
        with self._policy_checks:
            policy = self._policy()
            return self._scanned_under != (policy, policy.options_at(self._clock()))

    async def _evict_taken(self, connection: Connection) -> None:
        """Withdraws the jobs that other machines have sent."""
        subqueues = [subqueue for subqueue in self._subqueues.by_key.values() if subqueue.cached]
        if first := {job_id for sub in subqueues for job_id in islice(sub.cached, _TAKEN_CHECK_JOBS)}:
            taken = await find_taken(connection, first.union(self._recently_refilled))
            for subqueue in subqueues:
                if job_ids := subqueue.cached.keys() & taken:
                    self._subqueues.evict(subqueue, job_ids)

    async def _scan_queues(self, connection: Connection, thorough: bool) -> None:
        self._subqueues.slot_writer.begin_queue_scan()
        policy, now = self._policy(), self._clock()
        self._scanned_under = policy, policy.options_at(now)
        if await self._priorities.refresh(connection):
            self._subqueues.start_over()
        by_priority = not follows_priority(policy.options_at(now))
        first_jobs = await read_first_jobs(connection, by_priority=by_priority)
        class_ids = {key.class_id for key in first_jobs}
        if unknown := class_ids - self._job_classes.keys():
            known = {class_id: self._job_classes[class_id] for class_id in class_ids - unknown}
            self._job_classes = known | await read_job_classes(connection, unknown)
        self._subqueues.turn = int(now / TURN_SECONDS)
        self._subqueues.apply_scan(
            {key: first for key, first in first_jobs.items() if key.class_id in self._job_classes},
            self._job_classes,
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
        # Urgent jobs may keep arriving, so their reads stop short of the many that are cached.
        gapped = {
            sub: sub.cursor if rewinding or sub.has_gaps else (sub.cursor[0] - 1, LAST_ID)
            for sub in waiting
            if rewinding or sub.has_gaps or sub.has_urgent
        }
        if not gapped:
            return
        for subqueue in gapped:
            subqueue.has_gaps = subqueue.has_urgent = False
        # A rewind evicts all that is cached, so a steady flow of urgent jobs must stay below this.
        most = max(_GAP_JOBS, MOST_PER_READ // len(gapped))
        with self._rewinds if rewinding else _RateLimiter():
            found = await self._reader.gaps(connection, gapped, most, self._subqueues.part)
        found = self._priorities.without_outdated(found)
        for subqueue, jobs in found.items():
            if len(jobs) == most:  # many jobs of a higher priority
                self._subqueues.rewind(subqueue, (-jobs[-1].priority, jobs[-1].id))
        self._subqueues.load(found, self._recently_refilled)

    async def _read_onward(self, connection: Connection) -> None:
        counts = self._subqueues.shortfalls()
        self._is_filling = bool(counts)
        if counts:
            found = await self._reader.onward(connection, counts, self._subqueues.part)
            for subqueue, jobs in found.items():
                self._subqueues.advance(subqueue, jobs, counts[subqueue])
                self._priorities.skip_outdated(subqueue, jobs)
            self._subqueues.load(self._priorities.without_outdated(found), self._recently_refilled)
