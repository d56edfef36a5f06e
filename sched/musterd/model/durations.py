"""Lengths of time, as people read them."""

from musterd.clock import DAY, HOUR


def duration(seconds: float) -> str:
    for unit, length, least in ("days", DAY, 2), ("h", HOUR, 1.5), ("min", 60, 1.5):
        if seconds >= least * length:
            count = seconds / length
            return f"{count:,.0f} {unit}" if count >= 10 else f"{count:.1f}".removesuffix(".0") + f" {unit}"
    return f"{max(seconds, 0):.0f} s"
