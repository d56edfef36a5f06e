"""How long a request may take to arrive, or a reply to leave: as long as clients wait, within a bound."""

from musterd.clock import HOUR

GRACE_SECONDS = 65.0
LEAST_RATE = 10
"""Bytes a second. A client gives up once it has been slower than this for five minutes."""
PAUSE_SECONDS = 300.0
LONGEST_SECONDS = 8 * HOUR


class Pace:
    __slots__ = ("_nbytes", "_started", "deadline")

    def __init__(self, now: float) -> None:
        self._started, self._nbytes = now, 0
        self.deadline = now + GRACE_SECONDS
        """By when more bytes must have passed."""

    def advance(self, nbytes: int, now: float) -> None:
        self._nbytes += nbytes
        earned = min(GRACE_SECONDS + self._nbytes / LEAST_RATE, LONGEST_SECONDS)
        self.deadline = min(self._started + earned, now + PAUSE_SECONDS)
