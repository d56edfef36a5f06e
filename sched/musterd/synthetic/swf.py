"""Reads traces in the Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import math
import zlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct

from musterd.errors import MusterdError
from musterd.text_files import read_lines

MAX_JOBS = 20_000_000
MAX_LINE = 65_536
_FIELDS = 18
_USER = 11  # the last column that a replay uses
_MAX_VALUE = 1e11


class TraceJob(Struct, gc=False):
    number: int | str
    submitted: float
    run_time: float
    cpus: int
    requested_time: float
    """The run time, where the trace gives no request."""
    memory: float
    """Bytes, for all its CPUs; 0 if unknown."""
    user: str


class Trace(Struct):
    jobs: list[TraceJob] = []
    """In the order of submission."""
    skipped: int = 0
    epoch: float = 0.0
    """The Unix time of the trace's second 0."""
    zone: tzinfo = UTC


def read_trace(path: Path) -> Trace:
    with path.open("rb") as file:
        packed = file.peek(2).startswith(b"\x1f\x8b")
        stream = gzip.GzipFile(fileobj=file) if packed else file
        try:
            trace = _read_lines(read_lines(stream, str(path)), path)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise MusterdError(f"{path} is a damaged gzip file ({error}); fetch it again") from None
    if not trace.jobs:
        raise MusterdError(f"{path} has no job with a run time and a processor count")
    trace.jobs.sort(key=lambda job: job.submitted)
    return trace


def _read_lines(lines: Iterable[str], path: Path) -> Trace:
    trace = Trace()
    header: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        row, _, comment = line.partition(";")
        try:
            if len(line) > MAX_LINE:
                raise ValueError(f"a trace has one job a line, in up to {MAX_LINE:,} characters")
            if not row.strip():
                name, _, value = comment.partition(":")
                header.setdefault(name.strip().lower(), value.strip())
            elif job := _read_row(row.split()):
                if len(trace.jobs) == MAX_JOBS:
                    raise ValueError(f"a trace has up to {MAX_JOBS:,} jobs; split it")
                trace.jobs.append(job)
            else:
                trace.skipped += 1
        except ValueError as error:
            raise MusterdError(f"{path}:{number}: {error}") from None
    with suppress(ValueError):
        trace.epoch = _number(header.get("unixstarttime", ""))
    trace.zone = _zone(header)
    return trace


def _zone(header: dict[str, str]) -> tzinfo:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(header["timezonestring"])
    with suppress(KeyError, ValueError):
        return timezone(timedelta(seconds=_number(header["timezone"])))
    return UTC


def _number(word: str) -> float:
    with suppress(ValueError):
        if abs(value := float(word)) < _MAX_VALUE:
            return value
    raise ValueError(f"{word[:40]!r} is not a number below {_MAX_VALUE:g}; write -1 for an unknown value")


def _optional(word: str) -> float:
    """0 if it is unknown. Some traces write that as text, or as an overflowed number."""
    with suppress(ValueError):
        return max(0.0, _number(word))
    return 0.0


def _read_row(words: list[str]) -> TraceJob | None:
    """Reads only the columns that this job's replay uses: published traces have oddities in the others."""
    if len(words) <= _USER:
        raise ValueError(
            f"a job has {_FIELDS} numbers with spaces between them, and this line has {len(words)}; "
            "a comment starts with ;"
        )
    number, submitted, _, run_time, cpus, _, used_kb, asked_cpus, asked_time, asked_kb = words[:10]
    if (seconds := _number(run_time)) < 0 or (arrival := _number(submitted)) < 0:
        return None
    if (width := _number(cpus)) <= 0 and (width := _number(asked_cpus)) <= 0:
        return None
    return TraceJob(
        number=int(number) if number.isdecimal() else number,
        submitted=arrival,
        run_time=seconds,
        cpus=math.ceil(width),
        requested_time=_optional(asked_time) or seconds,
        memory=(_optional(asked_kb) or _optional(used_kb)) * 1024 * math.ceil(width),
        user=words[_USER],
    )
