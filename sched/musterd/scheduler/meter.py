"""Counts a worker's requests into the map that all workers share."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from enum import IntEnum

from musterd.boinc.reply import Reply
from musterd.model.messages import Cause
from musterd.scheduler.rpc import Rpc
from musterd.scheduler.tracing import Tracer
from musterd.settings.monitoring import MonitoringSettings
from musterd_ext.counters import Counters


class Answer(IntEnum):
    """How a request was answered. The values are the first counters."""

    SERVED = 0
    REFUSED = 1  # with a short reply: a bad key, a banned host, an unsupported platform
    UNREADABLE = 2
    BUSY = 3
    UNAVAILABLE = 4  # the database was away


# fmt: off
LATENCY_BOUNDS = (
    0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075,
    0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
)
# fmt: on

TASKS, ACKS, BATCHES, BATCHED, REFUSED_CLAIMS, MICROSECONDS, _FIRST_BUCKET = range(
    len(Answer), len(Answer) + 7
)
_FIRST_CAUSE = _FIRST_BUCKET + len(LATENCY_BOUNDS) + 1


def new_counters() -> Counters:
    return Counters(_FIRST_CAUSE + max(Cause) + 1)


def latency_buckets(totals: Sequence[int]) -> Sequence[int]:
    """One for each of LATENCY_BOUNDS, and one for all that is slower."""
    return totals[_FIRST_BUCKET:_FIRST_CAUSE]


def causes(totals: Sequence[int]) -> dict[Cause, int]:
    return {cause: totals[_FIRST_CAUSE + cause] for cause in Cause if cause}


class Meter:
    def __init__(self, settings: MonitoringSettings, counters: Counters | None = None) -> None:
        counters = counters or new_counters()
        counters.take_row()
        self._add = counters.add
        self._tracer = Tracer(settings) if settings.debug or settings.debug_hosts else None

    def answered(self, rpc: Rpc, reply: Reply) -> None:
        add, seconds = self._add, time.monotonic() - rpc.arrived
        answer = _SERVED if reply.host else Answer.UNAVAILABLE if reply.project_is_down else Answer.REFUSED
        add(answer, 1)
        add(_FIRST_BUCKET + bisect_left(LATENCY_BOUNDS, seconds), 1)
        add(MICROSECONDS, int(seconds * 1e6))
        if reply.acks:
            add(ACKS, len(reply.acks))
        if reply.tasks:
            add(TASKS, len(reply.tasks))
        elif cause := next((message.cause for message in reply.messages if message.cause), None):
            add(_FIRST_CAUSE + cause, 1)
        if self._tracer:
            self._tracer.answered(rpc, reply, answer.name.lower(), seconds)

    def turned_away(self, text: str, *, busy: bool) -> None:
        """A request that was answered unread."""
        answer = Answer.BUSY if busy else Answer.UNREADABLE
        self._add(answer, 1)
        if self._tracer:
            self._tracer.turned_away(answer.name.lower(), text)

    def batch_ended(self, size: int, started: float, refused_claims: int) -> None:
        self._add(BATCHES, 1)
        self._add(BATCHED, size)
        self._add(REFUSED_CLAIMS, refused_claims)
        if self._tracer:
            self._tracer.batch_ended(size, time.monotonic() - started)


_SERVED = Answer.SERVED  # looking up a member costs as much as counting
