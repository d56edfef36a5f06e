"""Accepts a worker's connections. Plain requests are served on bare sockets, and the rest by aiohttp.

Clients call minutes apart, often on a new connection, and aiohttp's set-up for one costs more than the
whole decision. The loop's own server accepts one connection a turn, so under load callers would wait in
the kernel, where they can be neither ranked nor turned away.
"""

import asyncio
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from musterd.scheduler.admission import Scheduler
from musterd.server.http.connection import RESPONSE, SEND_LAST, XML, BareSocket, Connection, receive
from musterd.server.http.headers import header_reader
from musterd.server.http.limits import BUSY, LARGEST_HEAD, most_calls
from musterd.server.http.transfers import Transfers
from musterd.transfers.pace import GRACE_SECONDS
from musterd_ext.http_head import split_head

SWEEP_SECONDS = 5.0
IDLE_SWEEPS = 13
"""A request has about a minute. Its body and its reply get longer while they keep pace."""

# Accepts in one turn of the loop. Few keep the batches flowing. More are taken while callers are left
# waiting, so that they meet the scheduler's limits, yet never so many that refusing is all we do.
_FEWEST_ACCEPTS, _MOST_ACCEPTS = 48, 512
_CLOSES_A_TURN, _CLOSING_PAUSE = 32, 0.005


def _refuse(peer: BareSocket, response: bytes) -> None:
    with suppress(OSError):
        peer.send(response, SEND_LAST)
    peer.close()


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        scheduler: Scheduler,
        transfers: Transfers,
        fallback: Callable[[], asyncio.Protocol],
        master_url: Callable[[str], str],
        prefixes: Sequence[str],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.scheduler = scheduler
        self.master_url = lru_cache(maxsize=64)(lambda host: master_url(host.decode("latin-1")).encode())
        self.connections: set[Connection] = set()
        self.sweeps = 0
        self.now = 0.0
        """Seconds, as the sweeps count them."""
        self.is_closing = False
        self.transfers = transfers
        self.read_headers = header_reader(prefixes)
        self._listener, self._family = listener, int(listener.family)
        self._fallback = fallback
        self._most_calls = most_calls()
        self._accepts = _FEWEST_ACCEPTS
        self._handovers: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        try:
            while True:
                self.loop.add_reader(self._listener.fileno(), self._accept)
                await asyncio.sleep(SWEEP_SECONDS)
                self.sweeps += 1
                self.now = self.sweeps * GRACE_SECONDS / IDLE_SWEEPS
                await self._close_the_idle()
        finally:
            self.loop.remove_reader(self._listener.fileno())
            self._listener.close()

    async def _close_the_idle(self) -> None:
        """A few at a time, since thousands may fall due together."""
        for number, connection in enumerate(list(filter(self._is_idle, self.connections)), 1):
            if connection in self.connections and self._is_idle(connection):
                connection.close()
            if number % _CLOSES_A_TURN == 0:
                await asyncio.sleep(_CLOSING_PAUSE)

    def _is_idle(self, connection: Connection) -> bool:
        is_due = self.sweeps - connection.since >= IDLE_SWEEPS
        return is_due and not (connection.is_served or connection.keeps_pace())

    def _accept(self) -> None:
        """Reads all before it parses any: system calls in between would empty the CPU's caches."""
        for peer, data in [(peer, receive(peer)) for peer in self._callers()]:
            self._admit(peer, data)

    def _callers(self) -> Iterator[BareSocket]:
        accepts, self._accepts = self._accepts, min(self._accepts + _FEWEST_ACCEPTS, _MOST_ACCEPTS)
        for _ in range(accepts):
            try:
                descriptor, _ = self._listener._accept()  # type: ignore[attr-defined]
            except BlockingIOError:
                self._accepts = _FEWEST_ACCEPTS
                return
            except ConnectionError:
                continue
            except OSError:  # out of descriptors or memory: rest until the next sweep
                self.loop.remove_reader(self._listener.fileno())
                return
            yield BareSocket(self._family, socket.SOCK_STREAM, 0, descriptor)

    def _admit(self, peer: BareSocket, data: bytes | None) -> None:
        """Most requests are here already, and one for which there is no room need not be parsed."""
        if data and self.scheduler.lacks_room(data) and self._is_whole_call(data):
            reply = self.scheduler.turn_away()
            _refuse(peer, RESPONSE % (XML, b"close", len(reply), reply))
        elif len(self.connections) >= self._most_calls:
            _refuse(peer, BUSY)
        else:
            Connection(self, peer).take(data)

    def _is_whole_call(self, data: bytes) -> bool:
        if not data.endswith(b"</scheduler_request>\n"):
            return False
        head, _, _ = split_head(data, data.find(b"\r\n\r\n", 0, LARGEST_HEAD) + 4)
        return self.read_headers(head).route == "scheduler"

    def hand_over(self, peer: socket.socket, received: bytes) -> None:
        async def connect() -> None:
            with suppress(OSError):
                await self.loop.connect_accepted_socket(lambda: _Handover(self._fallback(), received), peer)

        task = self.loop.create_task(connect())
        self._handovers.add(task)
        task.add_done_callback(self._handovers.discard)

    async def drain(self, seconds: float) -> None:
        """Lets the requests on open connections arrive and be answered."""
        self.is_closing = True
        for connection in [c for c in self.connections if c.is_kept]:
            connection.close()
        until = self.loop.time() + seconds
        while (self.connections or self._handovers) and self.loop.time() < until:
            await asyncio.sleep(0.01)


class _Handover(asyncio.Protocol):
    """Gives a protocol what has been read, before its transport reads any more."""

    def __init__(self, protocol: asyncio.Protocol, received: bytes) -> None:
        self._protocol = protocol
        self._received = received

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.set_protocol(self._protocol)
        self._protocol.connection_made(transport)
        self._protocol.data_received(self._received)
