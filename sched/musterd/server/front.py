"""The first stop of every connection. It serves plain scheduler requests, and hands the rest to aiohttp.

Clients call minutes apart, each time on a new connection, and aiohttp's set-up for one costs more than
the whole decision.
"""

import asyncio
import re
from collections.abc import Callable
from functools import lru_cache
from typing import cast

import httptools

from musterd.server.scheduler import Scheduler

SWEEP_SECONDS = 5.0
IDLE_SWEEPS = 13
"""A connection has about a minute for each request, and for reading each reply."""

_LARGEST_HEAD = 8192
_LARGEST_BODY = 2**18  # aiohttp's route takes larger ones, within a budget of bytes
_LARGEST_BODY_IN_A_CROWD = 2**15
_CROWD = 256
_SCHEDULER_CALL = re.compile(rb"POST /(?:[^ ?]*/)?cgi HTTP/1\.[01]\r\n")
_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/xml\r\nConnection: %b\r\nContent-Length: %d\r\n\r\n%b"


class Front:
    def __init__(
        self, scheduler: Scheduler, fallback: Callable[[], asyncio.Protocol], master_url: Callable[[str], str]
    ) -> None:
        self.scheduler = scheduler
        self.fallback = fallback
        self.master_url = lru_cache(maxsize=64)(lambda host: master_url(host.decode("latin-1")).encode())
        self.connections: set[_Connection] = set()
        self.sweeps = 0
        self.is_closing = False

    def connection(self) -> asyncio.Protocol:
        return _Connection(self)

    async def drop_idle_connections(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.sweeps += 1
            for connection in [c for c in self.connections if self.sweeps - c.since >= IDLE_SWEEPS]:
                if not connection.is_waiting:
                    connection.transport.abort()

    async def drain(self, seconds: float) -> None:
        """Lets the requests on open connections arrive and be answered."""
        self.is_closing = True
        for connection in [c for c in self.connections if c.is_between_requests]:
            connection.transport.close()
        until = asyncio.get_running_loop().time() + seconds
        while self.connections and asyncio.get_running_loop().time() < until:
            await asyncio.sleep(0.01)


class _Connection(asyncio.Protocol):
    __slots__ = (
        "_body", "_chunks", "_front", "_host", "_is_plain", "_keep_alive", "_parser",
        "is_between_requests", "is_waiting", "since", "transport",
    )  # fmt: skip

    def __init__(self, front: Front) -> None:
        self._front = front
        self.is_between_requests = False
        self._expect_request()

    def _expect_request(self) -> None:
        self._chunks: list[bytes] = []
        self._body: list[bytes] = []
        self._parser: httptools.HttpRequestParser | None = None
        self._host = b""
        self._is_plain = True
        self._keep_alive = self.is_waiting = False
        self.since = self._front.sweeps

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._front.connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._front.connections.discard(self)
        self._parser = None

    def eof_received(self) -> bool:
        self._keep_alive = False
        return self.is_waiting

    def data_received(self, data: bytes) -> None:
        if self.is_waiting:  # pipelining: the client sends that request again on a new connection
            self._keep_alive = False
            return
        self.is_between_requests = False
        self._chunks.append(data)
        if self._parser is None:
            data = b"".join(self._chunks)
            if data.find(b"\r\n\r\n", 0, _LARGEST_HEAD) < 0:
                if len(data) >= _LARGEST_HEAD or b"\n\n" in data:
                    self._hand_over()
                return
            if not _SCHEDULER_CALL.match(data):
                self._hand_over()
                return
            self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._is_plain = self._keep_alive = False
        if self.is_waiting:
            self._parser = None
            self._front.scheduler.submit(
                b"".join(self._body), self._front.master_url(self._host), self._respond
            )
        elif not self._is_plain:
            self._hand_over()

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if self.is_waiting:
            self._keep_alive = False
        elif name == b"host":
            self._host = value
        elif name == b"content-length":
            largest = _LARGEST_BODY if len(self._front.connections) < _CROWD else _LARGEST_BODY_IN_A_CROWD
            self._is_plain &= int(value) <= min(largest, self._front.scheduler.max_request_bytes)
        elif name in (b"expect", b"transfer-encoding", b"content-encoding", b"upgrade"):
            self._is_plain = False

    def on_body(self, data: bytes) -> None:
        if not self.is_waiting:
            self._body.append(data)

    def on_message_complete(self) -> None:
        if self._is_plain and not self.is_waiting and self._parser:
            self.is_waiting, self._keep_alive = True, self._parser.should_keep_alive()

    def _respond(self, reply: bytes) -> None:
        transport = self.transport
        if transport.is_closing():
            return
        keep_alive = self._keep_alive and not self._front.is_closing and not transport.get_write_buffer_size()
        transport.write(_RESPONSE % (b"keep-alive" if keep_alive else b"close", len(reply), reply))
        if keep_alive:
            self._expect_request()
            self.is_between_requests = True
        else:
            self.is_waiting, self.since = False, self._front.sweeps
            transport.close()

    def _hand_over(self) -> None:
        self.connection_lost(None)
        protocol = self._front.fallback()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        protocol.data_received(b"".join(self._chunks))
