"""A worker's scheduler: gathers concurrent requests into batches, and answers each after its commit."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from itertools import cycle
from typing import Any

from musterd.boinc.reply import Reply, ReplyWriter, refusal
from musterd.boinc.request_parser import MalformedRequest, parse_request
from musterd.clock import Clock
from musterd.db.connections import Pool
from musterd.db.row_locks import Locked
from musterd.db.sessions import DATABASE_ERRORS, KeyedSessions
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.scheduler.batch import BatchRunner, Outcomes
from musterd.scheduler.host_lookup import HostLookup
from musterd.scheduler.meter import Meter
from musterd.scheduler.rpc import Rpc
from musterd_ext.counters import Counters
from musterd_ext.slots import SlotArray

MAX_BATCH = 128
MAX_ADMITTED = 2048
MAX_ADMITTED_WITHOUT_REPORTS = 1024
"""The rest of the room is kept for requests that bring results."""
REPORTS_PER_PLACE = 4
"""This many reports cost about as much as a request. Counting them bounds the queue to a second or two."""
MAX_ADMITTED_BYTES = 2**27
QUEUE_SECONDS = 20.0
"""A request that has waited longer is turned away, well before its host could give up and send another."""
BATCHES_AT_ONCE = 2
LOOKUPS_AT_ONCE = 2
CONNECTIONS = BATCHES_AT_ONCE + LOOKUPS_AT_ONCE + 1  # and one for blocked requests
DATABASE_SECONDS = 30.0
LOCK_SECONDS = 0.1
"""The longest that a batch waits for a lock. The requests that need it are then tried apart from the rest."""
BLOCKED_SECONDS = 10.0
"""How long a request that needs a locked row is retried before it is turned away."""
FEEDER_SECONDS = 0.5
"""The longest that a request waits for the feeder at a time."""
MAINTENANCE = "The project is down for maintenance."

_BLOCKED_PAUSE = 0.2
_WORTH_A_BATCH = 64  # while another batch is under way
_BUSY = "The server is busy."
_UNAVAILABLE = "The project is briefly unavailable."

log = logging.getLogger(__name__)


def _places(rpc: Rpc) -> int:
    return 1 + min(len(rpc.request.reports) // REPORTS_PER_PLACE, MAX_ADMITTED_WITHOUT_REPORTS // 4)


def _take_batch(queue: deque[Rpc]) -> list[Rpc]:
    batch: dict[int, Rpc] = {}
    repeats = []
    for _ in range(min(len(queue), MAX_BATCH)):
        rpc = queue.popleft()
        if batch.setdefault(rpc.host_id, rpc) is not rpc:
            repeats.append(rpc)
    queue.extend(repeats)
    return list(batch.values())


class Scheduler:
    """`pool` is its own, with room for CONNECTIONS. `feeder_pass` replaces the feeder's process."""

    def __init__(
        self,
        project: Project,
        pool: Pool,
        slots: SlotArray,
        keys: Keys,
        clock: Clock,
        rng: random.Random,
        feeder_pass: Callable[[], Awaitable[object]] | None = None,
        counters: Counters | None = None,
    ) -> None:
        server = project.settings.server
        self.max_request_bytes = server.max_request_bytes
        self._maintenance_delay = server.maintenance_delay
        self._sessions = KeyedSessions(pool, DATABASE_SECONDS, LOCK_SECONDS)
        self._runner = BatchRunner(project, slots, keys, clock, rng)
        self._writer = ReplyWriter(project.settings, keys.upload_secret)
        self._meter = Meter(project.settings.monitoring, counters)
        self._slots, self._clock, self._rng = slots, clock, rng
        self._feeder_pass = feeder_pass or self._next_feeder_pass
        self._queue: deque[Rpc] = deque()
        self._blocked: deque[Rpc] = deque()
        self._host_lookup = HostLookup(self._sessions, self._runner, clock)
        self._tasks: set[asyncio.Task[None]] = set()
        self._admitted = self._batches = self._lookups = 0
        self._is_away = self._is_retrying = False
        self._bytes_left = 0 if server.maintenance else max(MAX_ADMITTED_BYTES, 2 * self.max_request_bytes)
        self._excuse = MAINTENANCE if server.maintenance else _BUSY
        # Rendered once for all client versions, since it must be cheapest under overload.
        self._excuses = cycle([self._writer.render(self._later(self._excuse), 0, b"") for _ in range(256)])

    def submit(self, body: bytes, master_url: bytes, respond: Callable[[bytes], object]) -> None:
        """Calls `respond` once, now or later, with the reply."""
        if self.lacks_room(body):
            respond(self.turn_away())
            return
        try:
            request = parse_request(body)
        except MalformedRequest as error:
            respond(self.refuse(str(error)))
            return
        rpc = Rpc(request, master_url, respond, request.hostid, time.monotonic(), len(body))
        self._admitted += _places(rpc)
        self._bytes_left -= rpc.nbytes
        if short := self._runner.dispatcher.screen(request, self._clock()):
            if not short.delay:
                short.next_rpc_delay = self._runner.polling.delay()
            self._answer(rpc, short)
        elif request.hostid > 0:
            self._enqueue(rpc)
        else:
            self._look_up(rpc)

    def lacks_room(self, body: bytes) -> bool:
        return len(body) >= self._bytes_left or (
            self._admitted >= MAX_ADMITTED_WITHOUT_REPORTS
            and (self._admitted >= MAX_ADMITTED or b"<result>" not in body)
        )

    async def handle(self, body: bytes, master_url: bytes) -> bytes:
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self.submit(body, master_url, lambda text: None if reply.done() else reply.set_result(text))
        return await reply

    def refuse(self, text: str, delay: float = 0.0) -> bytes:
        self._meter.turned_away(text, busy=False)
        return self._writer.render(refusal(text, delay), 0, b"")

    def turn_away(self) -> bytes:
        """The reply to a request for which there is no room."""
        self._meter.turned_away(self._excuse, busy=True)
        return next(self._excuses)

    async def close(self) -> None:
        """Finishes every request that was admitted."""
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._sessions.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _answer(self, rpc: Rpc, reply: Reply) -> None:
        if not rpc.answered:
            rpc.respond(self._finish(rpc, reply))

    def _finish(self, rpc: Rpc, reply: Reply) -> bytes:
        rpc.answered = True
        self._admitted -= _places(rpc)
        self._bytes_left += rpc.nbytes
        try:
            text = self._writer.render(reply, rpc.request.client_version, rpc.master_url)
        except Exception as error:  # the rest of its batch must still be answered
            self._note_failure(error)
            reply = self._later(_UNAVAILABLE)
            text = self._writer.render(reply, 0, b"")
        self._meter.answered(rpc, reply)
        return text

    def _later(self, text: str) -> Reply:
        """Acknowledges nothing and says nothing of the host, so the client just comes again.

        Without `project_is_down`, a client that had asked for work would stay away for ten minutes or more.
        """
        reply = refusal(text, self._maintenance_delay * self._rng.uniform(0.5, 1.5))
        reply.project_is_down = True
        return reply

    def _shed_the_stale(self, queue: deque[Rpc]) -> None:
        arrived_by = time.monotonic() - QUEUE_SECONDS
        while queue and queue[0].arrived < arrived_by:
            self._answer(queue.popleft(), self._later(_BUSY))

    def _enqueue(self, rpc: Rpc) -> None:
        self._queue.append(rpc)
        if not self._batches or (self._batches < BATCHES_AT_ONCE and len(self._queue) >= _WORTH_A_BATCH):
            self._batches += 1
            self._spawn(self._run_batches())

    async def _run_batches(self) -> None:
        """The next batch forms while this one commits, so a lone request waits for no timer."""
        try:
            while len(self._queue) >= (_WORTH_A_BATCH if self._batches > 1 else 1):
                await self._run_batch(_take_batch(self._queue))
                self._shed_the_stale(self._queue)
        finally:
            self._batches -= 1

    async def _run_batch(self, rpcs: list[Rpc]) -> None:
        outcomes, has_failed, started = Outcomes(), False, time.monotonic()
        try:
            async with self._sessions.connection() as connection:
                await self._runner.run(connection, rpcs, outcomes)
            self._is_away = False
        except Exception as error:
            self._note_failure(error)
            has_failed = True
        self._meter.batch_ended(len(rpcs), started, outcomes.refused_claims)
        # All are written before any is sent: system calls in between would empty the CPU's caches.
        for rpc, text in [(rpc, self._finish(rpc, reply)) for rpc, reply in outcomes.replies]:
            rpc.respond(text)
        if has_failed:
            for rpc in rpcs:
                self._answer(rpc, self._later(_UNAVAILABLE))
            return
        for rpc in outcomes.unknown_hosts:
            self._look_up(rpc)
        if outcomes.for_feeder:
            self._spawn(self._retry_after_feeder(outcomes.for_feeder))
        for rpc in outcomes.blocked:
            self._block(rpc)

    def _block(self, rpc: Rpc) -> None:
        if time.monotonic() - rpc.arrived >= BLOCKED_SECONDS:
            self._answer(rpc, self._later(_BUSY))
            return
        self._blocked.append(rpc)
        if not self._is_retrying:
            self._is_retrying = True
            self._spawn(self._retry_blocked())

    async def _retry_blocked(self) -> None:
        """In batches of their own, for which no other request waits."""
        try:
            while self._blocked:
                await asyncio.sleep(_BLOCKED_PAUSE)
                due, self._blocked = self._blocked, deque()
                with_id = deque(rpc for rpc in due if rpc.host_id > 0)
                for rpc in due:
                    if rpc.host_id <= 0:
                        self._look_up(rpc)
                while with_id:
                    await self._run_batch(_take_batch(with_id))
                    self._shed_the_stale(with_id)
        finally:
            self._is_retrying = False

    def _note_failure(self, error: Exception) -> None:
        if not isinstance(error, DATABASE_ERRORS):
            log.error("cannot handle a request", exc_info=error)
        elif not self._is_away:
            log.warning("the database is away (%s: %s)", type(error).__name__, error)
            self._is_away = True

    async def _retry_after_feeder(self, rpcs: list[Rpc]) -> None:
        try:
            await self._feeder_pass()
        finally:
            for rpc in rpcs:
                rpc.waits += 1
                self._enqueue(rpc)

    async def _next_feeder_pass(self) -> None:
        """Waits for two passes to end, since the current one may have begun before the refill request."""
        seen, until = self._slots.passes, time.monotonic() + FEEDER_SECONDS
        while 0 <= self._slots.passes - seen < 2 and time.monotonic() < until:
            await asyncio.sleep(0.004)

    def _look_up(self, rpc: Rpc) -> None:
        if rpc.identified:  # its account or host changed just now
            self._answer(rpc, refusal("This computer's record has just changed.", self._maintenance_delay))
            return
        self._host_lookup.waiting.append(rpc)
        if self._lookups < LOOKUPS_AT_ONCE:
            self._lookups += 1
            self._spawn(self._run_lookups())

    async def _run_lookups(self) -> None:
        try:
            while self._host_lookup.waiting:
                rpcs = self._host_lookup.take_next()
                try:
                    if short := await self._host_lookup.resolve(rpcs):
                        self._answer(rpcs[0], short)
                except Locked:
                    self._block(rpcs[0])
                except Exception as error:
                    self._note_failure(error)
                    for rpc in rpcs:
                        self._answer(rpc, self._later(_UNAVAILABLE))
                for rpc in rpcs:
                    if rpc.identified:
                        self._enqueue(rpc)
                self._shed_the_stale(self._host_lookup.waiting)
        finally:
            self._lookups -= 1
