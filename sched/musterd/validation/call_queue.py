"""Decides which call of project code runs next, so that calls that hang hold up no others.

Nothing tells a hung call from a slow one. So calls go in the order of how long they have run without a
reply before, and one that runs unusually long is preempted for one that waits. The oldest running calls never
are, so slow code always makes progress.
"""

import asyncio
import heapq
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

MIN_PREEMPT_SECONDS = 1.0
"""No call is preempted sooner."""
SLOW_FACTOR = 4
"""A call is unusually long at this multiple of the 90th percentile."""
OVERDUE_PER_PROCESS = 4
"""How many calls that may not be stopped can keep running beyond the process limit."""

_WATCH_SECONDS = 0.1
_TIMED_CALLS = 50


@dataclass(eq=False)
class QueuedCall:
    stalled_for: float = 0.0
    """The longest that a call for the same job has run without an answer."""
    users: Collection[int] = ()
    """The users whose results it handles."""
    began: float | None = None
    """When the code itself began, after any start of a process."""
    stop: Callable[[], None] | None = None
    """Ends the call early. None if it must run on."""
    granted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def seconds(self) -> float:
        return 0.0 if self.began is None else time.monotonic() - self.began


class CallQueue:
    def __init__(self, processes: int) -> None:
        self.processes = processes
        self._waiting: list[tuple[float, int, int, QueuedCall]] = []
        self._running: list[QueuedCall] = []
        """Oldest first."""
        self._overdue: set[QueuedCall] = set()
        self._cancelled: set[QueuedCall] = set()
        """Cancelled, but still in the heap."""
        self._arrivals = count()
        self._durations: deque[float] = deque(maxlen=_TIMED_CALLS)
        self._stalls: Counter[int] = Counter()
        """Stalls by user. Their calls go last, so that one user's bad results do not delay others."""
        self._watch: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def take(self, call: QueuedCall) -> AsyncIterator[None]:
        heapq.heappush(self._waiting, self._entry(call, next(self._arrivals)))
        self._grant()
        try:
            await call.granted.wait()
            yield
        finally:
            if call in self._running:
                self._running.remove(call)
            elif not call.granted.is_set():
                self._cancelled.add(call)
            self._overdue.discard(call)
            self._grant()

    def note_reply(self, call: QueuedCall) -> None:
        self._durations.append(call.seconds)

    def note_stall(self, call: QueuedCall) -> None:
        self._stalls.update(call.users)
        self._waiting = sorted(self._entry(each, arrival) for _, _, arrival, each in self._waiting)

    def forget_stalls(self) -> None:
        self._stalls.clear()

    def _entry(self, call: QueuedCall, arrival: int) -> tuple[float, int, int, QueuedCall]:
        return call.stalled_for, max((self._stalls[user] for user in call.users), default=0), arrival, call

    def _next(self) -> QueuedCall | None:
        while self._waiting and self._waiting[0][-1] in self._cancelled:
            self._cancelled.remove(heapq.heappop(self._waiting)[-1])
        return self._waiting[0][-1] if self._waiting else None

    def _blockers(self, call: QueuedCall) -> list[QueuedCall]:
        """The running calls of which one must end first. Those that have stalled leave a process free."""
        if call.stalled_for:
            stalled = [each for each in self._running if each.stalled_for]
            if len(stalled) >= max(1, self.processes - 1):
                return stalled
        return self._running if len(self._running) >= self.processes else []

    def _grant(self) -> None:
        while (call := self._next()) and not self._blockers(call):
            heapq.heappop(self._waiting)
            self._running.append(call)
            call.granted.set()
        if call and not self._watch:
            self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._preempt_slow_call)

    def _preempt_slow_call(self) -> None:
        self._watch = None
        if call := self._next():
            usual = sorted(self._durations)[len(self._durations) * 9 // 10] if self._durations else 0.0
            allowed = max(MIN_PREEMPT_SECONDS, SLOW_FACTOR * usual, SLOW_FACTOR * call.stalled_for)
            oldest = self._running[: max(1, self.processes // 2)]
            overdue = (each for each in self._blockers(call) if each.seconds > allowed)
            if slowest := next((each for each in overdue if each not in oldest), None):
                self._preempt(slowest)
        self._grant()

    def _preempt(self, call: QueuedCall) -> None:
        if call.stop:
            call.stop()
        elif len(self._overdue) < OVERDUE_PER_PROCESS * self.processes:
            self._running.remove(call)
            self._overdue.add(call)
            self.note_stall(call)
