"""Decides which call of project code runs next, so that calls that hang hold up no others.

Nothing tells a hung call from a slow one. So calls go in the order of how long they have run without an
answer before, and one that runs unusually long gives way to one that waits. The oldest running calls never
do, so slow code always makes progress.
"""

import asyncio
import heapq
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

LEAST_PATIENCE = 1.0
"""No call gives way sooner."""
UNUSUAL = 4
"""A call is unusually long at this multiple of what nine in ten take."""
OVERDUE_PER_PROCESS = 4
"""How many calls that may not be stopped can run on outside the count."""

_WATCH_SECONDS = 0.1
_TIMED_CALLS = 50


@dataclass(eq=False)
class Turn:
    stalled_for: float = 0.0
    """The longest that a call for the same job has run without an answer."""
    users: Collection[int] = ()
    """Those whose results it is about."""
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
        self._waiting: list[tuple[float, int, int, Turn]] = []
        self._running: list[Turn] = []
        """Oldest first."""
        self._overdue: set[Turn] = set()
        self._left: set[Turn] = set()
        """Cancelled, but still in the heap."""
        self._arrivals = count()
        self._durations: deque[float] = deque(maxlen=_TIMED_CALLS)
        self._stalls: Counter[int] = Counter()
        """By user. One user's many bad results need not each be tried before another's good one."""
        self._watch: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def take(self, turn: Turn) -> AsyncIterator[None]:
        heapq.heappush(self._waiting, self._entry(turn, next(self._arrivals)))
        self._grant()
        try:
            await turn.granted.wait()
            yield
        finally:
            if turn in self._running:
                self._running.remove(turn)
            elif not turn.granted.is_set():
                self._left.add(turn)
            self._overdue.discard(turn)
            self._grant()

    def note_answer(self, turn: Turn) -> None:
        self._durations.append(turn.seconds)

    def note_stall(self, turn: Turn) -> None:
        self._stalls.update(turn.users)
        self._waiting = sorted(self._entry(each, arrival) for _, _, arrival, each in self._waiting)

    def forget_stalls(self) -> None:
        self._stalls.clear()

    def _entry(self, turn: Turn, arrival: int) -> tuple[float, int, int, Turn]:
        return turn.stalled_for, max((self._stalls[user] for user in turn.users), default=0), arrival, turn

    def _next(self) -> Turn | None:
        while self._waiting and self._waiting[0][-1] in self._left:
            self._left.remove(heapq.heappop(self._waiting)[-1])
        return self._waiting[0][-1] if self._waiting else None

    def _in_the_way(self, turn: Turn) -> list[Turn]:
        """The running calls of which one must end first. Those that have stalled leave a process free."""
        if turn.stalled_for:
            stalled = [each for each in self._running if each.stalled_for]
            if len(stalled) >= max(1, self.processes - 1):
                return stalled
        return self._running if len(self._running) >= self.processes else []

    def _grant(self) -> None:
        while (turn := self._next()) and not self._in_the_way(turn):
            heapq.heappop(self._waiting)
            self._running.append(turn)
            turn.granted.set()
        if turn and not self._watch:
            self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._make_way)

    def _make_way(self) -> None:
        self._watch = None
        if turn := self._next():
            usual = sorted(self._durations)[len(self._durations) * 9 // 10] if self._durations else 0.0
            patience = max(LEAST_PATIENCE, UNUSUAL * usual, UNUSUAL * turn.stalled_for)
            oldest = self._running[: max(1, self.processes // 2)]
            overdue = (each for each in self._in_the_way(turn) if each.seconds > patience)
            if slowest := next((each for each in overdue if each not in oldest), None):
                self._displace(slowest)
        self._grant()

    def _displace(self, turn: Turn) -> None:
        if turn.stop:
            turn.stop()
        elif len(self._overdue) < OVERDUE_PER_PROCESS * self.processes:
            self._running.remove(turn)
            self._overdue.add(turn)
            self.note_stall(turn)
