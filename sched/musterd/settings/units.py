"""Numbers, sizes and durations as people type them and as spreadsheets save them.

With `pbs`, for the queues' settings, an amount is never negative, and two spellings that are otherwise
ambiguous mean what they do to PBS: 1.250 is a fraction, and 90:30 is minutes and seconds.
"""

import math
import re
from collections.abc import Iterable

from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError

_PLAIN = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([,.'\u2019\s_])(?:\d\d\2)*\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_FRACTION = re.compile(r"[-+]?\d*(?:(,)\d+(?:[eE][-+]?\d+)?|(\.)\d+)")  # 1.5e12 is typed so in every country
_OTHER_MARK = {",": ".", ".": ","}
_UNIT = re.compile(r"(.*?)\s*([a-z]*)", re.DOTALL)
_CLOCK = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d)")
_PBS_CLOCK = re.compile(r"(?:(\d{1,9}):)?(\d{1,9}):(\d{1,12}(?:\.\d+)?)")

_BYTES = {
    prefix + suffix: 1024**power * (8 if suffix == "w" else 1)  # PBS's words have 8 bytes
    for power, prefix in enumerate(("", *"kmgt"))
    for suffix in ("", "b", "w", "ib" if prefix else "")
}
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": HOUR, "d": DAY}


class BadAmount(MusterdError, ValueError):
    """As a ValueError, msgspec adds the setting's name to it."""


def parse_number(text: str) -> float:
    text = text.strip().replace("\u2212", "-")
    if _AMBIGUOUS.fullmatch(text):
        whole, fraction = re.split("[.,]", text)
        raise BadAmount(f"{text!r} can be read in two ways: write {whole}{fraction} or {whole}.{fraction}0")
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    raise BadAmount(f"{text!r} is not a number")


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers show: a point for 0.5, and for 200,000,000 too."""
    marks = set()
    for text in texts:
        if _AMBIGUOUS.fullmatch(text):
            continue
        if fraction := _FRACTION.fullmatch(text):
            marks.add(fraction[1] or fraction[2])
        elif grouped := _GROUPED.fullmatch(text):
            if grouped[3]:
                marks.add(text[grouped.start(3) - 1])
            elif grouped[2] in _OTHER_MARK:
                marks.add(_OTHER_MARK[grouped[2]])
    return marks


def with_one_reading(text: str, decimal_mark: str) -> str:
    """Rewrites an amount such as 3,600 or 1.250GB, which depends on the decimal mark."""
    match = _AMBIGUOUS.match(text)
    if not match or ((unit := text[match.end() :]) and not unit.strip().isalpha()):
        return text
    if decimal_mark in match[0]:
        return f"{match[0]}0{unit}"
    return text.replace(_OTHER_MARK[decimal_mark], "")


def parse_whole_number(text: str) -> int:
    number = parse_number(text)
    if not number.is_integer():
        raise BadAmount(f"{text!r} is not a whole number")
    return int(number)


def parse_size(value: str | float, *, pbs: bool = False) -> float:
    return _with_unit(value, _BYTES, "a size, such as 500000, 200MB or 2GB", pbs)


def parse_duration(value: str | float, *, pbs: bool = False) -> float:
    if clock := (_PBS_CLOCK if pbs else _CLOCK).fullmatch(str(value).strip()):
        return int(clock[1] or 0) * HOUR + int(clock[2]) * 60 + float(clock[3])
    return _with_unit(value, _SECONDS, "a duration, such as 3600, 90m, 12h, 7d or 01:30:00", pbs)


def _with_unit(value: str | float, units: dict[str, float], expected: str, pbs: bool) -> float:
    if not isinstance(value, str):
        if 0 <= value < 1e20:
            return float(value)
    elif (match := _UNIT.fullmatch(value.strip().lower()[:100])) and match[1] and match[2] in units:
        if pbs and _PLAIN.fullmatch(match[1]) and "," not in match[1]:
            if 0 <= (amount := float(match[1]) * units[match[2]]) < math.inf:
                return amount
        elif not pbs and ":" not in value:
            return parse_number(match[1]) * units[match[2]]
    raise BadAmount(f"{value!r} is not {expected}")
