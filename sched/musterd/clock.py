"""Time is passed in, never read, so that tests and simulations can set it."""

from collections.abc import Callable

Clock = Callable[[], float]
"""Returns Unix seconds. The real one is `time.time`."""

HOUR = 3600.0
DAY = 24 * HOUR
