"""The built-in comparisons of two results. They block."""

import gzip
import zlib
from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import zip_longest
from typing import BinaryIO, cast

from musterd.model.task_result import TaskResult
from musterd.validation import numeric

_CHUNK_BYTES = numeric.LONGEST_RUN
_DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error)


def _chunks(path: str, packed: bool) -> Iterator[bytes]:
    """A client's gzip header names its system, so packed files are compared by their content."""
    with cast(BinaryIO, gzip.open(path) if packed else open(path, "rb")) as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _same_bytes(paths: list[str], packed: bool) -> bool:
    return all(a == b for a, b in zip_longest(*(_chunks(path, packed) for path in paths)))


def _same_numbers(paths: list[str], packed: bool, tolerances: tuple[float, float]) -> bool:
    relative, absolute = (Decimal(str(tolerance)) for tolerance in tolerances)
    pairs = zip_longest(*(numeric.tokens(_chunks(path, packed)) for path in paths), fillvalue=b"")
    return all(a == b or numeric.are_close(a, b, relative, absolute) for a, b in pairs)


def same_outputs(
    one: TaskResult, other: TaskResult, packed: Collection[str], tolerances: tuple[float, float] | None = None
) -> bool:
    """Byte for byte or, given a relative and an absolute tolerance, word for word with numbers that close."""
    if one.files.keys() != other.files.keys():
        return False
    try:
        for name in one.files:
            files = [one.files[name], other.files[name]], name in packed
            if not (_same_bytes(*files) or (tolerances and _same_numbers(*files, tolerances))):
                return False
    except _DAMAGED:
        return False
    return True
