"""Durations and sizes as PBS writes them."""

import re

_DURATION = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,12}(?:\.\d+)?)", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmgt]?)([bw]?)", re.ASCII)
_WORD_BYTES = 8
_MAX_AMOUNT = 1e20


def parse_duration(value: str | float) -> float:
    """Seconds, from `H:M:S`, `M:S` or seconds. Raises ValueError."""
    if not isinstance(value, str):
        if 0 <= value < _MAX_AMOUNT:
            return float(value)
    elif match := _DURATION.fullmatch(value.strip()):
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        return hours * 3600 + minutes * 60 + seconds
    raise ValueError(f"{value!r} is not a duration; write H:M:S, M:S or seconds")


def parse_size(value: str | float) -> float:
    """Bytes, from a number with b, kb, mb, gb or tb (powers of 1024) or w, kw... Raises ValueError."""
    if not isinstance(value, str):
        if 0 <= value < _MAX_AMOUNT:
            return float(value)
    elif match := _SIZE.fullmatch(value.strip().lower()):
        number, prefix, unit = match.groups()
        scale = 1 << 10 * " kmgt".index(prefix or " ")
        return float(number) * scale * (_WORD_BYTES if unit == "w" else 1)
    raise ValueError(f"{value!r} is not a size; write bytes, or a number with kb, mb, gb or tb")
