"""Job lists: CSV as spreadsheets save it, and JSON Lines."""

import csv
import difflib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any, TextIO

import msgspec

from musterd.errors import MusterdError
from musterd.protocol.amounts import parse_bytes, parse_number, parse_seconds, parse_whole_number
from musterd.protocol.submission import JobEntry

MAX_LINE = 1_000_000
_TITLE_LINES = 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_FLAGS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_INPUT_HEADING = re.compile(r"(?:input|file)s?[ _]*(?:\d*|:\s*(.+))", re.IGNORECASE)

_REMARK_HEADING = re.compile(r"#.*|notes?|remarks?|comments?|description", re.IGNORECASE)
_REMARK = "#"

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise MusterdError(f"{text!r} is not yes or no")
    return _FLAGS[text.lower()]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("name", "args", "queue", "node", "version", "target"), str),
    **dict.fromkeys(("fpops", "fpops_bound", "credit"), parse_number),
    **dict.fromkeys(("memory", "disk", "bandwidth"), parse_bytes),
    **dict.fromkeys(("deadline", "walltime"), parse_seconds),
    **dict.fromkeys(("priority", "ncpus", "nodes", "quorum", "replicas", "size_class"), parse_whole_number),
    **dict.fromkeys(("max_errors", "max_tasks", "max_successes"), parse_whole_number),
    **dict.fromkeys(("broadcast", "report_immediately"), _flag),
    **dict.fromkeys(("outputs", "sticky"), _words),
    "keywords": lambda text: tuple(map(parse_whole_number, _words(text))),
}
_SYNONYMS = {"arguments": "args", "command_line": "args", "job_name": "name"}


def read_field(field: str, text: str) -> Any:
    """The value of one of JobEntry's fields, from a cell or a flag."""
    try:
        return _READERS[field](text.strip())
    except MusterdError as error:
        raise MusterdError(f"{field}: {error}") from None


def decode_entry(line: str | bytes, origin: str) -> JobEntry:
    """A null, which is how a table's empty cell is exported, leaves its field out."""
    try:
        given = {field: value for field, value in _decode_object(line).items() if value is not None}
        return msgspec.convert(given, JobEntry, strict=False)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise MusterdError(f"{origin}: {error}") from None


def bounded_lines(file: TextIO, label: str) -> Iterator[str]:
    try:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise MusterdError(f"{label}, line {number}: a line may have at most {MAX_LINE} characters")
            yield line
    except UnicodeDecodeError:
        raise MusterdError(
            f"{label} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, CSV UTF-8)"
        ) from None


def read_job_list(file: TextIO, label: str) -> Iterator[tuple[str, JobEntry]]:
    """Yields each job after the place where it stands. The file is open with `newline=""`."""
    lines = bounded_lines(file, label)
    head = list(itertools.islice(lines, _TITLE_LINES))
    everything = itertools.chain(head, lines)
    if "".join(head).lstrip().startswith(("{", "[")):
        entries = _read_json_lines(everything, label)
    else:
        entries = _read_csv(everything, label, *_find_header(head, label))
    first = next(entries, None)
    if first is None:
        raise MusterdError(f"{label} lists no jobs")
    yield first
    yield from entries


def _read_json_lines(lines: Iterable[str], label: str) -> Iterator[tuple[str, JobEntry]]:
    for number, line in enumerate(lines, 1):
        if text := line.strip():
            origin = f"{label}, line {number}"
            if not (text.startswith("{") and text.endswith("}")):
                raise MusterdError(f"{origin}: JSON Lines has one whole object on each line")
            yield origin, decode_entry(text, origin)


def _column(heading: str) -> str | None:
    """A field, `_REMARK`, or `input:` and any name to open the file by. None for an unknown heading."""
    if match := _INPUT_HEADING.fullmatch(heading.strip()):
        return f"input:{match[1] or ''}"
    if _REMARK_HEADING.fullmatch(heading.strip()):
        return _REMARK
    field = "_".join(heading.lower().replace("-", " ").split())
    field = _SYNONYMS.get(field, field)
    return field if field in _READERS else None


def _find_header(head: list[str], label: str) -> tuple[int, str, list[str]]:
    """How many lines the title and header take, the separator, and the columns: "" for an untitled one."""
    problem = ""
    for number, line in enumerate(head, 1):
        splits = {
            separator: next(csv.reader([line[:100_000]], delimiter=separator), [])
            for separator in _SEPARATORS
        }
        separator = max(
            splits, key=lambda one: (sum(bool(_column(h)) for h in splits[one]), len(splits[one]))
        )
        headings = [heading.strip() for heading in splits[separator]]
        columns = [_column(heading) or "" for heading in headings]
        unknown = [
            heading for heading, column in zip(headings, columns, strict=True) if heading and not column
        ]
        if not set(columns) - {"", _REMARK}:
            continue
        if unknown:
            problem = problem or f"{label}, line {number}: {_unknown_column(unknown[0])}"
            if sum(map(bool, columns)) > 1:
                break
            continue
        for column in columns:
            if column not in ("", _REMARK, "input:") and columns.count(column) > 1:
                raise MusterdError(f"{label}, line {number}: there are two columns for {column}")
        return number, separator if len(columns) > 1 else _NO_SEPARATOR, columns
    raise MusterdError(problem or f"{label} has no header such as name,args,input, and is not JSON Lines")


def _unknown_column(heading: str) -> str:
    close = difflib.get_close_matches(heading.lower(), [*_READERS, "input"], 1)
    advice = f"did you mean {close[0]!r}?" if close else f"the columns are input, {', '.join(_READERS)}"
    return f"the column {heading[:60]!r} is unknown; {advice} (a heading that starts with # is skipped)"


def _read_csv(
    lines: Iterable[str], label: str, skipped: int, separator: str, columns: list[str]
) -> Iterator[tuple[str, JobEntry]]:
    csv.field_size_limit(MAX_LINE)
    rest = itertools.islice(lines, skipped, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        origin = f"{label}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader, None)
            if cells is None:
                return
            if "".join(cells).strip():
                yield origin, _entry(columns, cells)
        except csv.Error as error:
            raise MusterdError(
                f"{origin}: {error}; put the cell in quotes, and double those inside"
            ) from None
        except MusterdError as error:
            raise MusterdError(f"{origin}: {error}") from None


def _entry(columns: list[str], cells: list[str]) -> JobEntry:
    fields: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    for column, cell in itertools.zip_longest(columns, cells, fillvalue=""):
        if column == _REMARK or not (cell := cell.strip()):
            continue
        if not column:
            raise MusterdError(f"{cell[:60]!r} is under no heading; quote a cell that holds the separator")
        if column.startswith("input:"):
            open_name = column.removeprefix("input:") or PurePath(cell).name
            if open_name in inputs:
                raise MusterdError(f"two files are named {open_name!r}; give each a name of its own")
            inputs[open_name] = cell
        else:
            fields[column] = read_field(column, cell)
    if fields.get("name", "").lower() in ("total", "sum") and not inputs and "args" not in fields:
        raise MusterdError("this looks like a row of totals; delete it, or give the job another name")
    return JobEntry(inputs=inputs, **fields)
