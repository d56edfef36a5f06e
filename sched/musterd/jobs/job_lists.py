"""Job lists: CSV as spreadsheets save it, and JSON Lines."""

import csv
import difflib
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from musterd.errors import MusterdError
from musterd.jobs.totals_row import Totals
from musterd.model.limits import MAX_AMOUNT
from musterd.model.submission import JobEntry
from musterd.settings.units import (
    decimal_marks,
    parse_duration,
    parse_number,
    parse_size,
    parse_whole_number,
    with_one_reading,
)
from musterd.text_files import MAX_LINE, read_lines

_LOOK_AHEAD_ROWS = 10_000
_LOOK_AHEAD_CHARACTERS = 2_000_000
_TITLE_LINES = 20
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_FLAGS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_INPUT_HEADING = re.compile(r"(?:input|file)s?[ _]*(?:\d*|:\s*(.+))", re.IGNORECASE)

_REMARK_HEADING = re.compile(r"#.*|notes?|remarks?|comments?|description", re.IGNORECASE)
_REMARK = "#"
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?")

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
    **dict.fromkeys(("memory", "disk", "bandwidth"), parse_size),
    **dict.fromkeys(("deadline", "walltime"), parse_duration),
    **dict.fromkeys(("priority", "ncpus", "nodes", "quorum", "replicas", "size_class"), parse_whole_number),
    **dict.fromkeys(("max_errors", "max_tasks", "max_successes"), parse_whole_number),
    **dict.fromkeys(("broadcast", "report_immediately"), _flag),
    **dict.fromkeys(("outputs", "sticky"), _words),
    "keywords": lambda text: tuple(map(parse_whole_number, _words(text))),
}
_SYNONYMS = {"arguments": "args", "command_line": "args", "job_name": "name"}
_NUMERIC = {
    field
    for field, reader in _READERS.items()
    if reader in (parse_number, parse_size, parse_duration, parse_whole_number)
}

_Cells = list[tuple[str, Any]]
"""Each after its column. Text is stripped and not empty; JSON may give other types."""
_Row = tuple[str, _Cells]


def read_field(field: str, text: str) -> Any:
    """The value of one of JobEntry's fields, from a cell or a flag."""
    try:
        return _READERS[field](text.strip())
    except MusterdError as error:
        raise MusterdError(f"{field}: {error}") from None


def read_job_list(file: io.BufferedIOBase, label: str) -> Iterator[tuple[str, JobEntry]]:
    """Yields each job's origin (file and line), and the job."""
    lines = ("\n" if line.startswith("```") else line for line in read_lines(file, label))  # pasted Markdown
    head = list(itertools.islice(lines, _TITLE_LINES))
    everything = itertools.chain(head, lines)
    if next(filter(None, map(_without_comment, head)), "").startswith(("{", "[")):
        rows = _read_json_lines(everything, label)
    else:
        rows = _read_csv(everything, label, *_find_header(head, label))
    entries = _entries(_with_plain_numbers(rows))
    first = next(entries, None)
    if first is None:
        raise MusterdError(f"{label} lists no jobs")
    yield first
    yield from entries


def _without_comment(line: str) -> str:
    text = line.strip()
    return "" if text.startswith(("#", "//")) else text


def _read_json_lines(lines: Iterable[str], label: str) -> Iterator[_Row]:
    for number, line in enumerate(lines, 1):
        if text := _without_comment(line):
            origin = f"{label}, line {number}"
            if not (text.startswith("{") and text.endswith("}")):
                raise MusterdError(f"{origin}: JSON Lines has one whole object on each line")
            try:
                yield origin, list(_json_cells(_decode_object(text)))
            except msgspec.DecodeError as error:
                advice = "; write null for NaN or Infinity" if "NaN" in text or "Infinity" in text else ""
                raise MusterdError(f"{origin}: {error}{advice}") from None
            except (MusterdError, UnicodeError, RecursionError) as error:
                raise MusterdError(f"{origin}: {error}") from None


def _json_cells(fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A null, which is how a table's empty cell is exported, leaves its field out."""
    for key, value in fields.items():
        column = _column(key)
        if column is None:
            raise MusterdError(_unknown_column(key, "field"))
        if isinstance(value, str):
            value = value.strip()
        if column == _REMARK or value in (None, ""):
            continue
        if column == "input:" and isinstance(value, dict):
            yield from ((column + name, path) for name, path in value.items())
        elif column == "input:" and isinstance(value, list):
            yield from ((column, path) for path in value)
        else:  # a table's export turns the name 17 into a number
            yield column, str(value) if type(value) is int and column not in _NUMERIC else value


@lru_cache(maxsize=256)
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


def _unknown_column(heading: str, kind: str = "column") -> str:
    close = difflib.get_close_matches(heading.lower(), [*_READERS, "input"], 1)
    advice = f"did you mean {close[0]!r}?" if close else f"the {kind}s are input, {', '.join(_READERS)}"
    return f"the {kind} {heading[:60]!r} is unknown; {advice} (one that starts with # is skipped)"


def _read_csv(
    lines: Iterable[str], label: str, skipped: int, separator: str, columns: list[str]
) -> Iterator[_Row]:
    csv.field_size_limit(MAX_LINE)
    rest = itertools.islice(lines, skipped, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        origin = f"{label}, line {skipped + reader.line_num + 1}"
        try:
            row = next(reader, None)
        except csv.Error as error:
            raise MusterdError(
                f"{origin}: {error}; put the cell in quotes, and double those inside"
            ) from None
        if row is None:
            return
        cells = []
        for column, cell in itertools.zip_longest(columns, row, fillvalue=""):
            if column == _REMARK or not (cell := cell.strip()):
                continue
            if not column:
                raise MusterdError(
                    f"{origin}: {cell[:60]!r} is under no heading; quote a cell that holds the separator"
                )
            cells.append((column, cell))
        if cells:
            yield origin, cells


def _with_plain_numbers(rows: Iterator[_Row]) -> Iterator[_Row]:
    """Resolves an ambiguous 3,600 by the decimal mark of the other numbers, reading ahead for them."""
    marks: set[str] = set()
    while block := _next_block(rows):
        marked = [
            (cells, index, column, cell)
            for _, cells in block
            for index, (column, cell) in enumerate(cells)
            if column in _NUMERIC and isinstance(cell, str) and ("," in cell or "." in cell)
        ]
        marks |= decimal_marks({cell for *_, cell in marked})
        if len(marks) == 1:
            for cells, index, column, cell in marked:
                cells[index] = column, with_one_reading(cell, *marks)
        yield from block


def _next_block(rows: Iterator[_Row]) -> list[_Row]:
    block, size = [], 0
    for row in itertools.islice(rows, _LOOK_AHEAD_ROWS):
        block.append(row)
        size += len(str(row[1]))
        if size > _LOOK_AHEAD_CHARACTERS:
            break
    return block


def _entries(rows: Iterator[_Row]) -> Iterator[tuple[str, JobEntry]]:
    totals = Totals()
    for row, following in itertools.pairwise(itertools.chain(rows, [None])):
        assert row
        origin, cells = row
        texts, numbers = _texts_and_numbers(cells)
        if totals.is_certain(texts, numbers):
            continue
        try:
            if totals.is_likely(texts, numbers, last=following is None):
                raise MusterdError(
                    "this looks like a row of totals; delete it or, if it is a job, "
                    "give it a name with a digit and move it up"
                )
            entry = _entry(cells)
        except (MusterdError, msgspec.ValidationError) as error:
            raise MusterdError(f"{origin}: {error}") from None
        totals.add_job(texts, numbers)
        yield origin, entry


def _texts_and_numbers(cells: _Cells) -> tuple[dict[str, str], dict[str, float]]:
    texts, numbers = {}, {}
    for column, cell in cells:
        if isinstance(cell, str):
            if (number := _number_in(column, cell)) is None:
                texts[column] = cell
            else:
                numbers[column] = number
        elif column in _NUMERIC and isinstance(cell, float | int) and abs(cell) <= MAX_AMOUNT:
            numbers[column] = cell
    return texts, numbers


def _number_in(column: str, cell: str) -> float | None:
    if column in _NUMERIC or (column == "args" and _NUMBER.fullmatch(cell)):
        with suppress(MusterdError):
            return float(_READERS[column](cell) if column in _NUMERIC else parse_number(cell))
    return None


def _entry(cells: _Cells) -> JobEntry:
    fields: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    for column, cell in cells:
        if column.startswith("input:"):
            open_name = column.removeprefix("input:") or os.path.basename(str(cell).rstrip("/"))
            if open_name in inputs:
                raise MusterdError(f"two files are named {open_name!r}; give each a name of its own")
            inputs[open_name] = cell
        elif column in fields:
            raise MusterdError(f"{column} is given twice")
        else:
            fields[column] = read_field(column, cell) if isinstance(cell, str) else cell
    return msgspec.convert(fields | {"inputs": inputs}, JobEntry, strict=False)
