"""Reads an upload's request as it arrives: its header, then the file."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from musterd.boinc import uploads as wire
from musterd.boinc.uploads import UploadRefused

HEADER_SECONDS = 60
IDLE_SECONDS = 120

Body = Callable[[float], Awaitable[bytes]]
"""Gives the next bytes, or none at the end. Raises OSError if it is cut, or at the loop's time given."""


async def read_header(body: Body) -> tuple[bytes, bytes]:
    deadline = asyncio.get_running_loop().time() + HEADER_SECONDS
    text = b""
    while len(text) <= wire.MAX_HEADER_BYTES and (chunk := await _read(body, deadline)):
        text += chunk
        if parts := wire.split_header(text):
            return parts
    return text, b""


async def read_file(body: Body, first_bytes: bytes, missing: int) -> AsyncIterator[bytes]:
    """Yields exactly `missing` bytes, or raises."""
    loop = asyncio.get_running_loop()
    while chunk := first_bytes or await _read(body, loop.time() + IDLE_SECONDS):
        first_bytes = b""
        missing -= len(chunk)
        if missing < 0:
            raise UploadRefused("the upload is longer than its header says", permanent=True)
        yield chunk
    if missing:
        raise _cut_short()


async def _read(body: Body, deadline: float) -> bytes:
    try:
        return await body(deadline)
    except OSError:
        raise _cut_short() from None


def _cut_short() -> UploadRefused:
    return UploadRefused("the upload was cut short", permanent=False)
