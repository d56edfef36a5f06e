"""Reads the text of PBS's four files: sched_config, resource_group, holidays and dedicated_time."""

import difflib
import re
from collections.abc import Callable, Collection
from datetime import datetime, tzinfo
from typing import Any, get_args

from musterd.errors import MusterdError
from musterd.queues.calendar import ALL_DAY, MINUTES_IN_DAY, NEVER, Holidays, PrimeHours, Window
from musterd.queues.policy import DURATIONS, Options, Policy
from musterd.queues.shares import ROOT, UNKNOWN, Entry
from musterd.settings.queues import SortKey
from musterd.settings.units import parse_duration

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_PERIODS = {"all": ("prime", "non_prime"), "prime": ("prime",), "non_prime": ("non_prime",), "none": ()}
_COUNTS = ("unknown_shares", "log_filter")
_OPTIONS = (*Options.__struct_fields__, *DURATIONS, *_COUNTS, "dedicated_prefix", "ignore_queue")
_DAY_KINDS = ("weekday", "saturday", "sunday")


def _read_lines(text: str, place: str, read: Callable[[list[str]], None]) -> None:
    """Gives `read` the words of each line, and adds the place to any ValueError of its."""
    for number, line in enumerate(text.splitlines(), 1):
        words = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].split()
        if words and not words[0].startswith("*"):
            try:
                read(words)
            except ValueError as error:
                raise MusterdError(f"{place}:{number}: {error}") from None


def _one_of(word: str, choices: Collection[str], kind: str) -> str:
    if word.lower() in choices:
        return word.lower()
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(choices)}"
    raise ValueError(f"{word!r} is not {kind}; {hint}")


def _count(word: str, kind: str, least: int = 0, most: int = 2**31 - 1) -> int:
    if not (re.fullmatch(r"[0-9]{1,10}", word) and least <= int(word) <= most):
        raise ValueError(f"{word!r} is not {kind}; write a whole number from {least} to {most}")
    return int(word)


def parse_sched_config(text: str, place: str) -> Policy:
    """A switch that the file leaves out is off. So is `dedicated_prefix`, and `unknown_shares` is 0."""
    periods: dict[str, dict[str, Any]] = {"prime": {}, "non_prime": {}}
    general: dict[str, Any] = {
        "max_starve": 0.0,
        "unknown_shares": 0,
        "dedicated_prefix": "",
        "log_filter": 0,
    }

    def read(words: list[str]) -> None:
        words = re.sub(r"^(\w+) ?:", r"\1 ", " ".join(words)).split()
        name = _one_of(words[0], _OPTIONS, "an option")
        if len(words) not in (2, 3):
            raise ValueError(f"write `{name}: VALUE`, and after it at most prime, non_prime, all or none")
        applies = _PERIODS[_one_of(words[2], _PERIODS, "a period") if len(words) == 3 else "all"]
        value = _option_value(name, words[1])
        targets = [periods[period] for period in applies] if name in Options.__struct_fields__ else [general]
        for target in targets:
            target[name] = (*target.get(name, ()), value) if name in ("key", "ignore_queue") else value

    _read_lines(text, place, read)
    return Policy(prime=Options(**periods["prime"]), non_prime=Options(**periods["non_prime"]), **general)


def _option_value(name: str, word: str) -> object:
    if name in DURATIONS:
        if name == "half_life" and parse_duration(word, pbs=True) < 1:
            raise ValueError("half_life must be at least a second")
        return parse_duration(word, pbs=True)
    if name in _COUNTS:
        return _count(word, f"a value for {name}")
    if name == "key":
        return _one_of(word, get_args(SortKey), "a sort key")
    if name == "sort_by":
        return _one_of(word, (*get_args(SortKey), "multi_sort"), "a sort key")
    if name in Options.__struct_fields__:
        return _BOOLEANS[_one_of(word, _BOOLEANS, "true or false")]
    return word


def parse_resource_group(text: str, place: str) -> tuple[Entry, ...]:
    entries: dict[str, Entry] = {}

    def read(words: list[str]) -> None:
        if len(words) != 4:
            raise ValueError("write four words with spaces between them: NAME ID PARENT SHARES")
        name, number, parent, shares = words
        _count(number, "a numeric id")
        if name in (ROOT, UNKNOWN):
            raise ValueError(f"{name!r} is built in; choose another name")
        if name in entries:
            raise ValueError(f"{name!r} is listed twice; keep one line")
        if parent not in entries and parent not in (ROOT, UNKNOWN):
            raise ValueError(f"unknown parent group {parent!r}; list it on an earlier line, or use root")
        entries[name] = Entry(name, parent, _count(shares, "a number of shares"))

    _read_lines(text, place, read)
    return tuple(entries.values())


def parse_holidays(text: str, place: str) -> Holidays:
    given: dict[str, Any] = {}
    days: set[int] = set()

    def read(words: list[str]) -> None:
        if words[0][0].isdigit():
            days.add(_count(words[0], "a day of the year", 1, 366))
            return
        first = _one_of(words[0], ("holidayfile_version1", "year", *_DAY_KINDS), "a word of this file")
        if first == "year":
            given["year"] = _count(" ".join(words[1:]), "a year", 1, 9999)
        elif first in _DAY_KINDS:
            if len(words) != 3:
                raise ValueError(f"write `{first} PRIME_START NONPRIME_START`, each HHMM, all or none")
            given[first] = _prime_hours(words[1].lower(), words[2].lower())

    _read_lines(text, place, read)
    return Holidays(days=frozenset(days), **given)


def _prime_hours(prime: str, non_prime: str) -> PrimeHours:
    start, end = (0 if word in ("all", "none") else _minute(word) for word in (prime, non_prime))
    if prime == non_prime and prime in ("all", "none"):
        raise ValueError(f"prime and non-prime time cannot both be {prime}; write `all none` or `none all`")
    if prime == "all" or non_prime == "none":
        return ALL_DAY
    return NEVER if prime == "none" or non_prime == "all" else (start, end)


def _minute(word: str) -> int:
    match = re.fullmatch(r"([0-9]{1,2}):?([0-5][0-9])", word)
    if not match or (minute := int(match[1]) * 60 + int(match[2])) > MINUTES_IN_DAY:
        raise ValueError(f"{word!r} is not a time of day; write HHMM, all or none")
    return minute


def parse_dedicated_time(text: str, place: str, zone: tzinfo | None = None) -> tuple[Window, ...]:
    """Windows that overlap or touch become one."""
    windows: list[Window] = []

    def read(words: list[str]) -> None:
        if len(words) != 4:
            raise ValueError("write a window as MM/DD/YYYY HH:MM MM/DD/YYYY HH:MM")
        window = Window(_moment(words[0], words[1], zone), _moment(words[2], words[3], zone))
        if window.end <= window.start:
            raise ValueError("this window does not end after it starts; put the start first")
        windows.append(window)

    _read_lines(text, place, read)
    merged: list[Window] = []
    for window in sorted(windows):
        if merged and window.start <= merged[-1].end:
            merged[-1] = Window(merged[-1].start, max(merged[-1].end, window.end))
        else:
            merged.append(window)
    return tuple(merged)


def _moment(date: str, time: str, zone: tzinfo | None) -> float:
    year = "%y" if len(date.rpartition("/")[2]) == 2 else "%Y"
    try:
        return datetime.strptime(f"{date} {time}", f"%m/%d/{year} %H:%M").replace(tzinfo=zone).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{f'{date} {time}'!r} is not a date and time; write MM/DD/YYYY HH:MM") from None
