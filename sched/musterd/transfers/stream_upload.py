"""Streams a large upload to the file store, hashing and writing one part while the next arrives."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from musterd.files.store import Upload

T = TypeVar("T")

THREADS = 64
"""Uploads have threads of their own, so that slow storage takes none from downloads and other routes."""
_CHUNKS_AHEAD = 2

_threads = ThreadPoolExecutor(THREADS, thread_name_prefix="upload")


def in_upload_thread(function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)


async def receive_file(upload: Upload, chunks: AsyncIterator[bytes], missing: int, md5: str) -> bool:
    """Writes the `missing` bytes and stages the file. False if `md5` is given and is not the file's."""
    writer, last_chunk = _Writer(upload), b""
    try:
        async for chunk in chunks:
            missing -= len(chunk)
            if missing:
                await writer.write(chunk)
            else:
                last_chunk = chunk
    finally:
        await writer.finish()  # after a cut too, so that the host can resume from there

    def seal_and_stage() -> bool:
        if md5 not in ("", upload.seal(last_chunk)):
            return False
        upload.stage()
        return True

    return await in_upload_thread(seal_and_stage)


class _Writer:
    """The chunks that arrive during one write form the next."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._waiting: list[bytes] = []
        self._writing: asyncio.Future[None] | None = None
        self._error: BaseException | None = None

    async def write(self, chunk: bytes) -> None:
        self._waiting.append(chunk)
        self._start()
        await self._wait_until_fewer_than(_CHUNKS_AHEAD + 1)

    async def finish(self) -> None:
        await self._wait_until_fewer_than(0)

    async def _wait_until_fewer_than(self, chunks: int) -> None:
        while self._writing and len(self._waiting) >= chunks:
            await asyncio.wait([self._writing])
        if self._error:
            raise self._error

    def _start(self) -> None:
        if self._waiting and not (self._writing or self._error):
            chunks, self._waiting = self._waiting, []
            self._writing = in_upload_thread(self._write_all, chunks)
            self._writing.add_done_callback(self._written)

    def _written(self, writing: asyncio.Future[None]) -> None:
        self._writing, self._error = None, writing.exception()
        self._start()

    def _write_all(self, chunks: list[bytes]) -> None:
        for chunk in chunks:
            self._upload.write(chunk)
