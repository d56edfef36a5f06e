"""Reads the text files that people write."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from musterd.errors import MusterdError

MAX_LINE = 1_000_000
MAX_FILE_BYTES = 2**20

_BLOCK_BYTES = 65_536
# With more candidates, the few accents of a short file are taken for another alphabet.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def _encoding(sample: bytes) -> str:
    import chardet  # slow to import, and most files are ASCII

    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _decoded_blocks(file: io.BufferedIOBase, label: str) -> Iterator[str]:
    """A long list may have its first accent anywhere, so the first block that is not ASCII is the sample."""
    decoder = None
    while True:
        block = file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)
        if decoder is None and (not block.isascii() or b"\0" in block):
            decoder = codecs.getincrementaldecoder(_encoding(block))()
        try:
            yield decoder.decode(block, final=not block) if decoder else block.decode()
        except UnicodeError:
            raise MusterdError(
                f"{label} is not text in UTF-8, UTF-16 or Windows-1252: "
                "save it as UTF-8 (in a spreadsheet, CSV UTF-8)"
            ) from None
        if not block:
            return


def decode_text(content: bytes, label: str) -> str:
    """Every line end becomes a line feed."""
    return io.StringIO("".join(_decoded_blocks(io.BytesIO(content), label)), newline=None).read()


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)  # a pipe has no size to ask for
    if len(content) > max_bytes:
        raise MusterdError(f"{path} is over {max_bytes:,} bytes, the limit for such a file: shorten it")
    return decode_text(content, str(path))


def read_lines(file: io.BufferedIOBase, label: str) -> Iterator[str]:
    """For a file of any length. Lines keep their ends."""
    count, last = 0, ""
    for block in _decoded_blocks(file, label):
        lines = io.StringIO(last + block, newline="").readlines() or [""]
        if len(lines[0]) > MAX_LINE:  # the others are within one block
            raise MusterdError(f"{label}, line {count + 1}: a line may have at most {MAX_LINE} characters")
        last = lines.pop()
        count += len(lines)
        yield from lines
    if last:
        yield last
