"""Parses the version numbers that hosts report, and describes a value that is out of bounds."""

import re
from collections.abc import Callable

_NUMBERS = re.compile(r"(\d{1,9})(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?")


def version_in(text: str, *weights: int) -> int:
    """The dotted numbers that the text starts with, weighted and summed; 0 if there are none."""
    match = _NUMBERS.match(text)
    if match is None:
        return 0
    return sum(int(part or 0) * weight for part, weight in zip(match.groups(), weights, strict=False))


def plain(value: float) -> str:
    return f"{value:.0f}"


def two_part(value: float) -> str:
    return "{}.{}".format(*divmod(int(value), 100))


def outside(what: str, value: float, low: float, high: float, show: Callable[[float], str] = plain) -> str:
    """Why the value misses its bounds, or nothing. A bound of 0 is none."""
    if low and value < low:
        found = f"has {show(value)}" if value else "reports none"
        return f"needs {what} {show(low)} or higher, and this computer {found}"
    if high and value > high:
        return f"needs {what} {show(high)} or lower, and this computer has {show(value)}"
    return ""
