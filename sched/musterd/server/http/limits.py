"""Bounds on a worker's connections: how many it holds, how long they may stall, and how they end."""

import asyncio
import resource
import socket
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

MAX_CALLS = 20_000
"""Connections on which a scheduler request is awaited or being answered."""
MAX_TRANSFERS = 4000
"""All others. Each may hold a file open too."""
STALL_SECONDS = 120
"""For a peer to take any of what is being sent to it."""
LARGEST_HEAD = 8192
"""Of a request that is served without aiohttp."""
MORE = getattr(socket, "MSG_MORE", 0)
"""What follows, be it the close, goes in the same packet."""

_OWN_FILES = 64  # the database's connections, the log and so on
BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 60\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
)


class _TurnAway(asyncio.Protocol):
    """Clients take a 503, or a reset, as a reason to try later."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        cast(asyncio.Transport, transport).write(BUSY)
        transport.close()


def tune_connections(listener: socket.socket) -> None:
    """Accepted connections inherit these, so the kernel does the watching."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)


def _spare_descriptors() -> int:
    return max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _OWN_FILES, 10)


def most_calls() -> int:
    return min(MAX_CALLS, _spare_descriptors() * 7 // 10)


class ConnectionLimiter:
    """Turns connections away while descriptors are still left for the database and for files."""

    def __init__(self) -> None:
        self._most_transfers = min(MAX_TRANSFERS, _spare_descriptors() // 10)
        self._server: web.Server | None = None
        self._handling = 0
        self.bare_transfers: set[asyncio.Task[None]] = set()
        self.is_closing = False

    def has_room(self) -> bool:
        handed_over = len(self._server.connections) if self._server else 0
        return handed_over + len(self.bare_transfers) < self._most_transfers

    def transfers(self, server: web.Server) -> Callable[[], asyncio.Protocol]:
        self._server = server
        return lambda: server() if self.has_room() else _TurnAway()

    def __enter__(self) -> None:
        """`drain` waits for the block."""
        self._handling += 1

    def __exit__(self, *_: object) -> None:
        self._handling -= 1

    @web.middleware
    async def watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        with self:
            response = await handler(request)
        if self.is_closing:
            response.force_close()
        return response

    async def drain(self, drain_acceptor: Callable[[float], Awaitable[None]], seconds: float) -> None:
        """Must come before aiohttp's own shutdown, which reads no more of a body that is on its way."""
        loop = asyncio.get_running_loop()
        self.is_closing, until = True, loop.time() + seconds
        await drain_acceptor(seconds)
        await asyncio.sleep(0.01)  # a connection that was just handed over gets its handler
        while self._handling and loop.time() < until:
            await asyncio.sleep(0.01)
