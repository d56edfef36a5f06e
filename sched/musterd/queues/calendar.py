"""Prime time and dedicated time."""

from datetime import datetime, tzinfo

from msgspec import Struct

MINUTES_IN_DAY = 24 * 60
PrimeHours = tuple[int, int]
"""Minutes after midnight: [prime start, non-prime start). It wraps if the first is the later."""
ALL_DAY: PrimeHours = (0, MINUTES_IN_DAY)
NEVER: PrimeHours = (0, 0)


class Holidays(Struct, frozen=True, kw_only=True):
    year: int | None = None
    """None: it is always prime time."""
    weekday: PrimeHours = ALL_DAY
    saturday: PrimeHours = ALL_DAY
    sunday: PrimeHours = ALL_DAY
    days: frozenset[int] = frozenset()


class Window(Struct, frozen=True, order=True):
    """Dedicated time, in Unix seconds."""

    start: float
    end: float


class Calendar(Struct, frozen=True, kw_only=True):
    holidays: Holidays = Holidays()
    windows: tuple[Window, ...] = ()
    """In order, and not overlapping."""
    zone: tzinfo | None = None
    """None: this machine's."""

    def is_prime(self, now: float) -> bool:
        holidays = self.holidays
        if holidays.year is None:
            return True
        local = datetime.fromtimestamp(now, self.zone).timetuple()
        if local.tm_yday in holidays.days:
            return False
        start, end = {5: holidays.saturday, 6: holidays.sunday}.get(local.tm_wday, holidays.weekday)
        minute = local.tm_hour * 60 + local.tm_min
        return start <= minute < end if start <= end else not end <= minute < start

    def is_stale(self, now: float) -> bool:
        """Whether the holidays are those of another year."""
        return self.holidays.year not in (None, datetime.fromtimestamp(now, self.zone).year)

    def is_dedicated(self, now: float) -> bool:
        return any(window.start < now < window.end for window in self.windows)

    def boundary(self, now: float) -> float | None:
        """When dedicated time next begins or ends."""
        for window in self.windows:
            if now < window.end:
                return window.end if window.start < now else window.start
        return None

    def would_overlap(self, now: float, walltime: float) -> bool:
        """Whether a job that starts now may run past the next boundary. With no walltime, it may."""
        boundary = self.boundary(now)
        return boundary is not None and (not walltime or now + walltime > boundary)
