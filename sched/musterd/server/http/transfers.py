"""Plain uploads and downloads on bare sockets, where aiohttp would cost more than the transfer.

All else is left to aiohttp's routes: ranges, conditions, chunked bodies, and files that cannot be opened.
"""

import asyncio
import logging
import os
from contextlib import suppress
from functools import partial

from musterd.files.store import is_stored_name
from musterd.model.small_inputs import is_small_name
from musterd.server.http.connection import Connection
from musterd.server.http.headers import Headers
from musterd.server.http.limits import MORE, ConnectionLimiter
from musterd.transfers.input_cache import Answer
from musterd.transfers.send_file import log_storage_error
from musterd.web.routes.downloads import HEADERS
from musterd.web.routes.uploads import answer_upload, take_small_upload
from musterd.web.services import Services

LINGER_SECONDS = 10

_READ_BYTES = 2**19
_READ_BYTES_WHEN_BUSY = 2**16  # each upload holds one read while it waits for the disk
_BUSY_TRANSFERS = 128
_REPLY_HEADERS = b"Content-Type: text/plain\r\n"
_FILE_HEADERS = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items()).encode()

log = logging.getLogger(__name__)


class Transfers:
    def __init__(self, services: Services, limiter: ConnectionLimiter) -> None:
        self._services = services
        self._limiter = limiter
        self._loop = asyncio.get_running_loop()
        self.read_ahead = services.input_cache.read_ahead

    def take(self, connection: Connection, name: str, headers: Headers, body: bytes) -> bool:
        """Whether the request is served here. It is an upload unless there is a `name` to download.

        `body` is what has arrived of it.
        """
        if name and (body or connection.unread):
            return False
        if not (name or connection.unread) and take_small_upload(
            self._services, body, partial(_send_upload_reply, connection)
        ):
            return True
        if is_small_name(name):
            self._services.input_cache.request(name, partial(_send_small_input, connection))
            return True
        if not self._limiter.has_room():
            return False
        if not name:
            is_busy = len(self._limiter.bare_transfers) >= _BUSY_TRANSFERS
            stream = _Stream(connection, body, _READ_BYTES_WHEN_BUSY if is_busy else _READ_BYTES)
            work = self._upload(connection, stream, headers.expects_continue)
        elif self._services.files.is_local and is_stored_name(name):
            work = self._download(connection, name)
        else:
            return False
        connection.detach()
        connection.peer.setblocking(False)
        task = self._loop.create_task(work)
        self._limiter.bare_transfers.add(task)
        task.add_done_callback(lambda task: self._ended(task, connection))
        return True

    async def close(self, seconds: float) -> None:
        if tasks := self._limiter.bare_transfers:
            await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None], connection: Connection) -> None:
        self._limiter.bare_transfers.discard(task)
        if task.cancelled():
            connection.close()
        elif error := task.exception():
            connection.close()
            if not isinstance(error, OSError):  # else the host has gone
                log.error("a transfer failed", exc_info=error)

    async def _upload(self, connection: Connection, stream: "_Stream", expects_continue: bool) -> None:
        with self._limiter:
            if expects_continue:
                await stream.send(b"HTTP/1.1 100 Continue\r\n\r\n")
            reply = await answer_upload(self._services, stream.read)
            connection.keep_alive &= not connection.unread
            response = connection.response(len(reply), _REPLY_HEADERS, reply)
            await stream.send(response, 0 if connection.keep_alive or connection.unread else MORE)
        deadline = self._loop.time() + LINGER_SECONDS
        # A close with bytes unread is a reset, which may overtake the answer.
        while connection.unread and self._loop.time() < deadline and await stream.read(deadline):
            await asyncio.sleep(0)
        connection.finish()

    async def _download(self, connection: Connection, name: str) -> None:
        download = _Download(connection, self._services.files.location(name))
        try:
            while not await self._loop.run_in_executor(None, download.send_some):
                await connection.wait(to_write=True)
        except OSError as error:
            if download.file is None:
                connection.hand_over()
                return
            if not isinstance(error, ConnectionError | TimeoutError):
                log_storage_error("read a stored file", error)
            connection.keep_alive = False
        finally:
            if download.file is not None:
                os.close(download.file)
        connection.finish()


def _send_upload_reply(connection: Connection, reply: bytes) -> None:
    connection.respond(reply, _REPLY_HEADERS)


def _send_small_input(connection: Connection, answer: Answer) -> None:
    if isinstance(answer, bytes):
        connection.respond(answer, _FILE_HEADERS)
    else:
        connection.refuse(answer)


class _Stream:
    """A request's body as it arrives, and the way back."""

    def __init__(self, connection: Connection, first_bytes: bytes, read_bytes: int) -> None:
        self._connection, self._first_bytes, self._read_bytes = connection, first_bytes, read_bytes

    async def read(self, deadline: float) -> bytes:
        """The body's next bytes; none at its end."""
        connection, data, self._first_bytes = self._connection, self._first_bytes, b""
        while connection.unread and not data:
            try:
                if not (data := connection.peer.recv(min(connection.unread, self._read_bytes))):
                    raise ConnectionResetError
                connection.unread -= len(data)
            except BlockingIOError:
                async with asyncio.timeout_at(deadline):
                    await connection.wait()
        return data

    async def send(self, data: bytes, flags: int = 0) -> None:
        while data:
            try:
                data = data[self._connection.peer.send(data, flags) :]
            except BlockingIOError:
                await self._connection.wait(to_write=True)


class _Download:
    def __init__(self, connection: Connection, path: str) -> None:
        self._connection, self._path = connection, path
        self._sent = 0
        self.file: int | None = None

    def send_some(self) -> bool:
        """Whether all is sent. It may wait for the disk, but never for the host."""
        peer = self._connection.peer
        if self.file is None:
            self.file = os.open(self._path, os.O_RDONLY)
            self._nbytes = os.fstat(self.file).st_size
            self._head = self._connection.response(self._nbytes, _FILE_HEADERS)
        with suppress(BlockingIOError):
            while self._head:
                self._head = self._head[peer.send(self._head, MORE if self._nbytes else 0) :]
            while left := self._nbytes - self._sent:
                if not (sent := os.sendfile(peer.fileno(), self.file, self._sent, min(left, 2**30))):
                    raise OSError(f"{self._path} has shrunk")
                self._sent += sent
            return True
        return False
