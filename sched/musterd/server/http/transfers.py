"""Plain uploads and downloads on bare sockets, where aiohttp would cost more than the transfer.

All else is left to aiohttp's routes: ranges, conditions, chunked bodies, and every download that fails.
"""

import asyncio
import logging
import os
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import httptools

from musterd.files.store import is_stored_name
from musterd.server.http.limits import LARGEST_HEAD, MORE, ConnectionLimiter
from musterd.transfers.send_file import log_storage_error
from musterd.web.routes.downloads import HEADERS
from musterd.web.routes.uploads import answer_upload
from musterd.web.services import Services

LINGER_SECONDS = 10

_READ_BYTES = 2**19
_READ_BYTES_IN_A_CROWD = 2**16  # each upload holds one read while it waits for the disk
_CROWD = 128
_UNUSUAL = frozenset(
    b"transfer-encoding content-encoding upgrade range if-match if-none-match if-modified-since"
    b" if-unmodified-since".split()
)
_OK = b"HTTP/1.1 200 OK\r\nConnection: %b\r\nContent-Length: %d\r\n%b\r\n"
_REPLY_HEADERS = b"Content-Type: text/plain\r\n"
_FILE_HEADERS = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items()).encode()

log = logging.getLogger(__name__)


class ConnectionOwner(Protocol):
    """Where a connection goes from here."""

    def take_back(self, peer: socket.socket) -> None: ...

    def hand_over(self, peer: socket.socket, received: bytes) -> None: ...


class Transfers:
    def __init__(self, services: Services, limiter: ConnectionLimiter, prefixes: Sequence[str]) -> None:
        self._services = services
        self._limiter = limiter
        self._loop = asyncio.get_running_loop()
        start = b"|".join(re.escape(prefix.encode()) for prefix in prefixes)
        self._first_line = re.compile(
            rb"(?:POST (?:%b)/file_upload_handler|GET (?:%b)/download/([\w.]+)) HTTP/1\.1\r\n"
            % (start, start)
        )

    def take(self, peer: socket.socket, received: bytes, owner: ConnectionOwner) -> bool:
        """Whether the request that begins with `received` is served here."""
        line = self._first_line.match(received)
        if not (line and self._limiter.has_room() and (call := _Call(peer, received)).is_plain):
            return False
        if line[1] is None:
            if len(self._limiter.bare_transfers) >= _CROWD:
                call.read_bytes = _READ_BYTES_IN_A_CROWD
            work = self._upload(call, owner)
        elif self._services.files.is_local and is_stored_name(name := line[1].decode()) and not call.unread:
            work = self._download(call, name, received, owner)
        else:
            return False
        peer.setblocking(False)
        task = self._loop.create_task(work)
        self._limiter.bare_transfers.add(task)
        task.add_done_callback(lambda task: self._ended(task, peer))
        return True

    async def close(self, seconds: float) -> None:
        if tasks := self._limiter.bare_transfers:
            await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None], peer: socket.socket) -> None:
        self._limiter.bare_transfers.discard(task)
        if task.cancelled():
            peer.close()
        elif error := task.exception():
            peer.close()
            if not isinstance(error, OSError):  # else the host has gone
                log.error("a transfer failed", exc_info=error)

    async def _upload(self, call: "_Call", owner: ConnectionOwner) -> None:
        with self._limiter:
            if call.expects_leave:
                await call.send(b"HTTP/1.1 100 Continue\r\n\r\n")
            reply = await answer_upload(self._services, call.read)
            call.keep_alive &= not (call.unread or self._limiter.is_closing)
            is_last = not (call.keep_alive or call.unread)
            await call.send(call.head(len(reply), _REPLY_HEADERS) + reply, MORE if is_last else 0)
        if call.unread:  # a close would now be a reset, which may overtake the answer
            deadline = self._loop.time() + LINGER_SECONDS
            while self._loop.time() < deadline and await call.read(deadline):
                await asyncio.sleep(0)
        call.end(owner)

    async def _download(self, call: "_Call", name: str, received: bytes, owner: ConnectionOwner) -> None:
        call.keep_alive &= not self._limiter.is_closing
        download = _Download(call, self._services.files.location(name))
        try:
            while not await self._loop.run_in_executor(None, download.send_some):
                await call.until_writable()
        except OSError as error:
            if download.file is None:
                owner.hand_over(call.peer, received)
                return
            if not isinstance(error, ConnectionError | TimeoutError):
                log_storage_error("read a stored file", error)
            call.keep_alive = False
        finally:
            if download.file is not None:
                os.close(download.file)
        call.end(owner)


class _Call:
    """One request, whose head has arrived."""

    def __init__(self, peer: socket.socket, received: bytes) -> None:
        self.peer = peer
        self.unread = 0
        self.read_bytes = _READ_BYTES
        self.is_plain = True
        self.keep_alive = self.expects_leave = self._has_host = False
        end = received.find(b"\r\n\r\n", 0, LARGEST_HEAD) + 4
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(received[:end])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.is_plain = False
        del self._parser
        self._early = received[end:]
        self.is_plain &= self._has_host and len(self._early) <= self.unread  # else it is pipelined

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-length":
            self.unread = int(value)
        elif name == b"host":
            self._has_host = True
        elif name == b"expect":
            self.expects_leave = True
            self.is_plain &= value.lower() == b"100-continue"
        elif name in _UNUSUAL:
            self.is_plain = False

    def on_headers_complete(self) -> None:
        self.keep_alive = self._parser.should_keep_alive()

    def head(self, nbytes: int, headers: bytes) -> bytes:
        return _OK % (b"keep-alive" if self.keep_alive else b"close", nbytes, headers)

    async def read(self, deadline: float) -> bytes:
        """The body's next bytes; none at its end."""
        data, self._early = self._early, b""
        while self.unread and not data:
            try:
                if not (data := self.peer.recv(min(self.unread, self.read_bytes))):
                    raise ConnectionResetError
            except BlockingIOError:
                loop = asyncio.get_running_loop()
                async with asyncio.timeout_at(deadline):
                    await self._until(loop.add_reader, loop.remove_reader)
        self.unread -= len(data)
        return data

    async def send(self, data: bytes, flags: int = 0) -> None:
        while data:
            try:
                data = data[self.peer.send(data, flags) :]
            except BlockingIOError:
                await self.until_writable()

    async def until_writable(self) -> None:
        """The kernel ends a connection whose peer reads nothing."""
        loop = asyncio.get_running_loop()
        await self._until(loop.add_writer, loop.remove_writer)

    async def _until(self, watch: Callable[..., None], unwatch: Callable[[int], object]) -> None:
        ready = asyncio.Event()
        watch(self.peer.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(self.peer.fileno())

    def end(self, owner: ConnectionOwner) -> None:
        if self.keep_alive:
            owner.take_back(self.peer)
        else:
            self.peer.close()


class _Download:
    def __init__(self, call: _Call, path: str) -> None:
        self._call, self._path = call, path
        self._sent = 0
        self.file: int | None = None

    def send_some(self) -> bool:
        """Whether all is sent. It may wait for the disk, but never for the host."""
        peer = self._call.peer
        if self.file is None:
            self.file = os.open(self._path, os.O_RDONLY)
            self._nbytes = os.fstat(self.file).st_size
            self._head = self._call.head(self._nbytes, _FILE_HEADERS)
        with suppress(BlockingIOError):
            while self._head:
                self._head = self._head[peer.send(self._head, MORE if self._nbytes else 0) :]
            while left := self._nbytes - self._sent:
                if not (sent := os.sendfile(peer.fileno(), self.file, self._sent, min(left, 2**30))):
                    raise OSError(f"{self._path} has shrunk")
                self._sent += sent
            return True
        return False
