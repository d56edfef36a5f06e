"""One connection on a bare socket: it reads each request, and passes it to whoever serves it."""

import asyncio
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

from musterd.server.http.limits import LARGEST_HEAD, MORE
from musterd.transfers.pace import Pace
from musterd_ext.http_head import split_head

if TYPE_CHECKING:
    from musterd.server.http.acceptor import Acceptor

BareSocket = socket.SocketType  # `accept()` and its `socket.socket` would add a third to a refusal's cost
SEND_LAST = socket.MSG_DONTWAIT | MORE
XML = b"Content-Type: text/xml\r\n"
RESPONSE = b"HTTP/1.1 200 OK\r\n%bConnection: %b\r\nContent-Length: %d\r\n\r\n%b"

_REFUSAL = b"HTTP/1.1 %d %b\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
_READ_BYTES = 2**16
_LARGEST_CALL = 2**18  # aiohttp's route takes larger ones, within a budget of bytes
_LARGEST_CALL_WHEN_BUSY = 2**15
_GATHERED_UPLOAD = 2**14  # a larger one may need more time than a request gets here
_BUSY_CONNECTIONS = 256


def receive(peer: BareSocket) -> bytes | None:
    """None if nothing has come yet, and no bytes if nothing will."""
    try:
        return peer.recv(_READ_BYTES, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except OSError:
        return b""


class Connection:
    """The loop starts to watch its socket only once a read has to wait, and then goes on watching it."""

    __slots__ = (
        "_acceptor", "_body_at", "_headers", "_pace", "_received", "_unwatch", "is_kept", "is_served",
        "keep_alive", "peer", "since", "unread",
    )  # fmt: skip

    def __init__(self, acceptor: "Acceptor", peer: BareSocket) -> None:
        self._acceptor, self.peer = acceptor, peer
        self._unwatch: Callable[[int], object] | None = None
        self._received: bytes | bytearray = b""
        self._pace: Pace | None = None
        self._body_at = self.unread = 0
        self.is_kept = self.is_served = self.keep_alive = False
        self.since = acceptor.sweeps
        acceptor.connections.add(self)

    def take(self, data: bytes | None) -> None:
        if data is None:
            self._await_data()
        elif not data:
            self.close()
        elif self._body_at:
            self._received += data
            self.unread -= len(data)
            if self.unread > 0:
                self._note_progress(len(data))
            self._serve_when_whole()
        else:
            self._read_head(bytes(self._received) + data if self._received else data)

    def _read_head(self, data: bytes) -> None:
        self._received, self.is_kept = data, False
        end = data.find(b"\r\n\r\n", 0, LARGEST_HEAD) + 4
        if end < 4 and len(data) < LARGEST_HEAD and b"\n\n" not in data:
            return self._await_data()
        if end < 4:
            return self.hand_over()
        acceptor = self._acceptor
        head, download, length = split_head(data, end)
        headers = self._headers = acceptor.read_headers(head)
        self.keep_alive, self.unread = headers.keep_alive, end + length - len(data)
        if not headers.is_plain or self.unread < 0:  # the latter is pipelining
            return self.hand_over()
        if headers.route == "download":
            return self._start_transfer(download, data[end:]) if download else self.hand_over()
        if headers.route == "scheduler":
            largest = (
                _LARGEST_CALL if len(acceptor.connections) < _BUSY_CONNECTIONS else _LARGEST_CALL_WHEN_BUSY
            )
            if headers.expects_continue or length > largest or length > acceptor.scheduler.max_request_bytes:
                return self.hand_over()
        elif not self.unread or headers.expects_continue or length > _GATHERED_UPLOAD:
            return self._start_transfer("", data[end:])
        self._body_at = end
        if self.unread:
            self._received, self.since = bytearray(data), acceptor.sweeps
        return self._serve_when_whole()

    def _start_transfer(self, download: str, body: bytes) -> None:
        self._body_at, self.is_served, headers = 0, True, self._headers
        if not (headers.host and self._acceptor.transfers.take(self, download, headers, body)):
            self.hand_over()

    def _serve_when_whole(self) -> None:
        if self.unread > 0:
            self._await_data()
        elif self.unread:
            self.hand_over()
        elif self._headers.route == "upload":
            self._start_transfer("", bytes(self._received[self._body_at :]))
        else:
            acceptor, body = self._acceptor, bytes(self._received[self._body_at :])
            self._received, self._body_at, self.is_served = b"", 0, True
            acceptor.scheduler.submit(body, acceptor.master_url(self._headers.host), self._send_reply)

    def _send_reply(self, reply: bytes) -> None:
        self.respond(reply)
        self._acceptor.transfers.read_ahead(reply)

    def respond(self, body: bytes, headers: bytes = XML) -> None:
        self.is_served, self.since, self._pace = False, self._acceptor.sweeps, None
        self._write(self.response(len(body), headers, body))

    def refuse(self, status: HTTPStatus) -> None:
        self.is_served, self.since, self.keep_alive = False, self._acceptor.sweeps, False
        self._write(_REFUSAL % (status, status.phrase.encode()))

    def response(self, length: int, headers: bytes, body: bytes = b"") -> bytes:
        self.keep_alive &= not self._acceptor.is_closing
        return RESPONSE % (headers, b"keep-alive" if self.keep_alive else b"close", length, body)

    def _write(self, data: bytes | memoryview) -> None:
        try:
            sent = self.peer.send(data, socket.MSG_DONTWAIT if self.keep_alive else SEND_LAST)
        except BlockingIOError:
            sent = 0
        except OSError:
            return self.close()
        if sent < len(data) or isinstance(data, memoryview):
            self._stop_watching()
        if sent == len(data):
            return self.finish()
        self._note_progress(sent)
        self._unwatch = self._acceptor.loop.remove_writer
        return self._acceptor.loop.add_writer(self.peer.fileno(), self._write, memoryview(data)[sent:])

    def finish(self) -> None:
        """The response is sent."""
        if not self.keep_alive or self._acceptor.is_closing:
            return self.close()
        self._received, self.is_served, self.is_kept, self.since = b"", False, True, self._acceptor.sweeps
        self._pace = None
        self._acceptor.connections.add(self)
        return self._await_data()

    def _note_progress(self, nbytes: int) -> None:
        """Only a body or a reply that passes in pieces has a pace."""
        if self._pace is None:
            self._pace = Pace(self._acceptor.now)
        self._pace.advance(nbytes, self._acceptor.now)

    def keeps_pace(self) -> bool:
        return self._pace is not None and self._acceptor.now < self._pace.deadline

    def detach(self) -> None:
        """Leaves the socket to the caller, until `finish`, `hand_over` or `close`."""
        self._stop_watching()
        self._acceptor.connections.discard(self)

    def hand_over(self) -> None:
        """Gives the connection to aiohttp, with this request."""
        self.detach()
        self._acceptor.hand_over(socket.socket(fileno=self.peer.detach()), bytes(self._received))

    def close(self) -> None:
        self.detach()
        self.peer.close()

    def _on_readable(self) -> None:
        if self.is_served:  # the next request, or the end of the stream, can wait
            self._stop_watching()
        else:
            self.take(receive(self.peer))

    def _await_data(self) -> None:
        if self._unwatch is None:
            self._unwatch = self._acceptor.loop.remove_reader
            self._acceptor.loop.add_reader(self.peer.fileno(), self._on_readable)

    def _stop_watching(self) -> None:
        if self._unwatch is not None:
            self._unwatch(self.peer.fileno())
            self._unwatch = None

    async def wait(self, *, to_write: bool = False) -> None:
        """Once detached. The kernel ends a connection whose peer reads nothing."""
        loop, ready = self._acceptor.loop, asyncio.Event()
        (loop.add_writer if to_write else loop.add_reader)(self.peer.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            (loop.remove_writer if to_write else loop.remove_reader)(self.peer.fileno())
