"""Reads the text files that people write."""

import io
from pathlib import Path

from musterd.errors import MusterdError


def read_text(path: Path, max_bytes: int) -> str:
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)  # a pipe has no size to ask for
    if len(content) > max_bytes:
        raise MusterdError(f"{path} is over {max_bytes:,} bytes, the limit for such a file: shorten it")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise MusterdError(f"{path} is not UTF-8 text: save it as UTF-8") from None
