"""The built-in comparisons of two results. They block."""

import gzip
import math
import re
import zlib
from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import BinaryIO, cast

from musterd.protocol.results import TaskResult

_CHUNK_BYTES = 2**20
_LONGEST_WORD = 2**20
_WORD = re.compile(rb"""[,;:=()\[\]{}"]|[^\s,;:=()\[\]{}"]+""")
_DAMAGED = (gzip.BadGzipFile, EOFError, zlib.error)


def _chunks(path: str, packed: bool) -> Iterator[bytes]:
    """A client's gzip header names its system, so packed files are compared by their content."""
    with cast(BinaryIO, gzip.open(path) if packed else open(path, "rb")) as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _words(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        words = _WORD.findall(rest + chunk)
        rest = words.pop() if words and not chunk[-1:].isspace() and len(words[-1]) < _LONGEST_WORD else b""
        yield from words
    if rest:
        yield rest


def _close(one: bytes | None, other: bytes | None, relative: float, absolute: float) -> bool:
    if one is None or other is None:
        return False
    try:
        x, y = (float(word.lower().replace(b"d", b"e")) for word in (one, other))  # Fortran writes 1.0D+3
    except ValueError:
        return False
    return math.isclose(x, y, rel_tol=relative, abs_tol=absolute) or (math.isnan(x) and math.isnan(y))


def same_outputs(
    one: TaskResult, other: TaskResult, packed: Collection[str], tolerances: tuple[float, float] | None = None
) -> bool:
    """Byte for byte or, given a relative and an absolute tolerance, word for word with numbers that close."""
    if one.files.keys() != other.files.keys():
        return False
    try:
        for name in one.files:
            streams = [_chunks(result.files[name], name in packed) for result in (one, other)]
            for a, b in zip_longest(*(map(_words, streams) if tolerances else streams)):
                if a != b and not (tolerances and _close(a, b, *tolerances)):
                    return False
    except _DAMAGED:
        return False
    return True
