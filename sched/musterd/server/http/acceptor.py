"""The first stop of every connection. It serves plain scheduler requests, and passes the rest on.

Clients call minutes apart, each time on a new connection, and aiohttp's set-up for one costs more than
the whole decision. The front works on bare sockets, since the loop's own server accepts one connection a
turn: under load, callers would wait in the kernel, where they can be neither ranked nor turned away.
"""

import asyncio
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

import httptools

from musterd.scheduler.admission import Scheduler
from musterd.server.http.limits import BUSY, LARGEST_HEAD, MORE, most_calls
from musterd.server.http.transfers import Transfers

SWEEP_SECONDS = 5.0
IDLE_SWEEPS = 13
"""A connection has about a minute for each request, and for reading each reply."""

# Accepts in one turn of the loop. Few keep the batches flowing. More are taken while callers are left
# waiting, so that a crowd meets the scheduler's bounds, yet never so many that refusing is all we do.
_FEWEST_ACCEPTS, _MOST_ACCEPTS = 48, 512
_CLOSES_A_TURN, _CLOSING_PAUSE = 32, 0.005
_LAST_WORDS = socket.MSG_DONTWAIT | MORE
_READ_BYTES = 2**16
_LARGEST_BODY = 2**18  # aiohttp's route takes larger ones, within a budget of bytes
_LARGEST_BODY_IN_A_CROWD = 2**15
_CROWD = 256
_SCHEDULER_CALL = re.compile(rb"POST /(?:[^ ?]*/)?cgi HTTP/1\.[01]\r\n")
_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/xml\r\nConnection: %b\r\nContent-Length: %d\r\n\r\n%b"


_BareSocket = socket.SocketType  # `accept()` and its `socket.socket` would add a third to a refusal's cost


def _receive(peer: _BareSocket) -> bytes | None:
    """None if nothing has come yet, and no bytes if nothing will."""
    try:
        return peer.recv(_READ_BYTES, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _is_whole_call(data: bytes) -> bool:
    return data.endswith(b"</scheduler_request>\n") and _SCHEDULER_CALL.match(data) is not None


def _part_with(peer: _BareSocket, response: bytes) -> None:
    with suppress(OSError):
        peer.send(response, _LAST_WORDS)
    peer.close()


def _in_full(peer: _BareSocket) -> socket.socket:
    return peer if isinstance(peer, socket.socket) else socket.socket(fileno=peer.detach())


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        scheduler: Scheduler,
        transfers: Transfers,
        fallback: Callable[[], asyncio.Protocol],
        master_url: Callable[[str], str],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.scheduler = scheduler
        self.master_url = lru_cache(maxsize=64)(lambda host: master_url(host.decode("latin-1")).encode())
        self.connections: set[_Connection] = set()
        self.sweeps = 0
        self.is_closing = False
        self.transfers = transfers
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

    def _is_idle(self, connection: "_Connection") -> bool:
        return self.sweeps - connection.since >= IDLE_SWEEPS and not connection.is_waiting

    def _accept(self) -> None:
        """Reads all before it parses any: system calls in between would empty the CPU's caches."""
        for peer, data in [(peer, _receive(peer)) for peer in self._callers()]:
            self._greet(peer, data)

    def _callers(self) -> Iterator[_BareSocket]:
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
            yield _BareSocket(self._family, socket.SOCK_STREAM, 0, descriptor)

    def _greet(self, peer: _BareSocket, data: bytes | None) -> None:
        """Most requests are here already, and one for which there is no room need not be parsed."""
        if data and self.scheduler.lacks_room(data) and _is_whole_call(data):
            reply = self.scheduler.turn_away()
            _part_with(peer, _RESPONSE % (b"close", len(reply), reply))
        elif len(self.connections) >= self._most_calls:
            _part_with(peer, BUSY)
        else:
            _Connection(self, peer).take(data)

    def take_back(self, peer: socket.socket) -> None:
        """After a transfer, for the connection's next request."""
        if self.is_closing or len(self.connections) >= self._most_calls:
            peer.close()
        else:
            connection = _Connection(self, peer)
            connection.is_between_requests = True
            connection.read()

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
        for connection in [c for c in self.connections if c.is_between_requests]:
            connection.close()
        until = self.loop.time() + seconds
        while (self.connections or self._handovers) and self.loop.time() < until:
            await asyncio.sleep(0.01)


class _Handover(asyncio.Protocol):
    """Gives a protocol what the front has read, before its transport reads any more."""

    def __init__(self, protocol: asyncio.Protocol, received: bytes) -> None:
        self._protocol = protocol
        self._received = received

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.set_protocol(self._protocol)
        self._protocol.connection_made(transport)
        self._protocol.data_received(self._received)


class _Connection:
    """The loop watches its socket only when a read or a write has to wait."""

    __slots__ = (
        "_acceptor",
        "_body",
        "_chunks",
        "_host",
        "_is_plain",
        "_keep_alive",
        "_parser",
        "_peer",
        "_unwatch",
        "is_between_requests",
        "is_waiting",
        "since",
    )  # fmt: skip

    # The parser looks for these too, and a miss costs it an exception.
    on_url = on_status = on_message_begin = on_headers_complete = on_chunk_header = on_chunk_complete = None

    def __init__(self, acceptor: Acceptor, peer: _BareSocket) -> None:
        self._acceptor = acceptor
        self._peer = peer
        self._unwatch: Callable[[int], object] | None = None
        self.is_between_requests = False
        self._expect_request()
        acceptor.connections.add(self)

    def _expect_request(self) -> None:
        self._chunks: list[bytes] = []
        self._body: list[bytes] = []
        self._parser: httptools.HttpRequestParser | None = None
        self._host = b""
        self._is_plain = True
        self._keep_alive = self.is_waiting = False
        self.since = self._acceptor.sweeps

    def _await_data(self) -> None:
        if self._unwatch is None:
            self._unwatch = self._acceptor.loop.remove_reader
            self._acceptor.loop.add_reader(self._peer.fileno(), self.read)

    def _stop_watching(self) -> None:
        if self._unwatch is not None:
            self._unwatch(self._peer.fileno())
            self._unwatch = None

    def _let_go(self) -> None:
        self._stop_watching()
        self._acceptor.connections.discard(self)
        self._parser = None

    def close(self) -> None:
        self._let_go()
        self._peer.close()

    def read(self) -> None:
        self.take(_receive(self._peer))

    def take(self, data: bytes | None) -> None:
        if data is None:
            self._await_data()
            return
        if not data:
            self.close()
            return
        self._parse(data)
        if self.is_waiting:
            self._stop_watching()
            self._parser, acceptor = None, self._acceptor
            acceptor.scheduler.submit(b"".join(self._body), acceptor.master_url(self._host), self._respond)
        elif self._is_plain:
            self._await_data()
        else:
            self._let_go()
            acceptor, peer, received = self._acceptor, _in_full(self._peer), b"".join(self._chunks)
            if not acceptor.transfers.take(peer, received, acceptor):
                acceptor.hand_over(peer, received)

    def _parse(self, data: bytes) -> None:
        self.is_between_requests = False
        self._chunks.append(data)
        if self._parser is None:
            data = b"".join(self._chunks)
            if data.find(b"\r\n\r\n", 0, LARGEST_HEAD) < 0:
                self._is_plain = len(data) < LARGEST_HEAD and b"\n\n" not in data
                return
            if not _SCHEDULER_CALL.match(data):
                self._is_plain = False
                return
            self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._is_plain = self._keep_alive = False

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if self.is_waiting:  # pipelining: the client sends that request again on a new connection
            self._keep_alive = False
        elif name == b"host":
            self._host = value
        elif name == b"content-length":
            largest = _LARGEST_BODY if len(self._acceptor.connections) < _CROWD else _LARGEST_BODY_IN_A_CROWD
            self._is_plain &= int(value) <= min(largest, self._acceptor.scheduler.max_request_bytes)
        elif name in (b"expect", b"transfer-encoding", b"content-encoding", b"upgrade"):
            self._is_plain = False

    def on_body(self, data: bytes) -> None:
        if not self.is_waiting:
            self._body.append(data)

    def on_message_complete(self) -> None:
        if self._is_plain and not self.is_waiting and self._parser:
            self.is_waiting, self._keep_alive = True, self._parser.should_keep_alive()

    def _respond(self, reply: bytes) -> None:
        self._keep_alive &= not self._acceptor.is_closing
        self.is_waiting, self.since = False, self._acceptor.sweeps
        self._write(_RESPONSE % (b"keep-alive" if self._keep_alive else b"close", len(reply), reply))

    def _write(self, data: bytes | memoryview) -> None:
        self._stop_watching()
        try:
            sent = self._peer.send(data, socket.MSG_DONTWAIT if self._keep_alive else _LAST_WORDS)
        except BlockingIOError:
            sent = 0
        except OSError:
            sent, self._keep_alive = len(data), False
        if sent < len(data):
            self._unwatch = self._acceptor.loop.remove_writer
            self._acceptor.loop.add_writer(self._peer.fileno(), self._write, memoryview(data)[sent:])
        elif self._keep_alive and not self._acceptor.is_closing:
            self._expect_request()
            self.is_between_requests = True
            self._await_data()
        else:
            self.close()
