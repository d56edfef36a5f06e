"""Many HTTP exchanges at once, each on a connection of its own unless it follows straight on another.

asyncio's set-up for a connection costs more than the server's whole reply, so this polls sockets itself.
"""

import errno
import os
import select
import socket
import ssl
import time
import zlib
from functools import cached_property
from typing import Any

import httptools

from musterd.synthetic.load.address import Address, AddressBook

MAX_REPLY_BYTES = 64 * 2**20
MAX_REDIRECTS = 5
TIMED_OUT = "timed out"

_HEADERS = b"User-Agent: BOINC client (musterd loadtest)\r\nAccept: */*\r\nAccept-Encoding: deflate, gzip\r\n"
_GET = b"GET %b%b\r\n"
_POST = b"POST %b%bContent-Type: text/xml\r\nContent-Length: %d\r\n\r\n%b"
_READABLE, _WRITABLE = select.POLLIN, select.POLLOUT  # epoll has the same numbers
_BLOCK = 2**16


class Exchange:
    """One request and its response. A GET has no `parts`. A subclass may override `finished`."""

    __slots__ = (
        *("address", "chunks", "complete", "deadline", "ended_at", "inflater", "location", "parser", "parts"),
        *("error", "is_kept", "redirects", "size", "sock", "unsent", "waits_for"),
    )

    chunks: list[bytes]
    complete: bool
    deadline: float
    ended_at: float
    error: str
    inflater: Any
    is_kept: bool
    """The server has left the connection open."""
    location: bytes
    parser: httptools.HttpResponseParser
    size: int
    sock: socket.SocketType
    unsent: list[bytes | memoryview]
    waits_for: int

    # The parser looks for these too, and a miss costs it an exception.
    on_headers_complete = on_message_begin = on_chunk_header = on_chunk_complete = on_status = None

    def __init__(self, address: Address, parts: list[bytes] | None) -> None:
        self.address = address
        self.parts = parts
        self.redirects = 0

    def finished(self, error: str) -> None:
        """`error` is empty after a whole response with status 200."""
        self.error = error

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    def keep(self, data: bytes) -> None:
        if self.size > MAX_REPLY_BYTES:
            raise ValueError("reply too large")
        self.chunks.append(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"location":
            self.location = value
        elif name == b"content-encoding" and value.lower() != b"identity":
            self.inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)

    def on_body(self, data: bytes) -> None:
        if not self.location:
            if self.inflater:
                data = self.inflater.decompress(data)
            self.size += len(data)
            self.keep(data)

    def on_message_complete(self) -> None:
        self.complete = self.parser.get_status_code() >= 200
        self.is_kept = self.complete and self.parser.should_keep_alive()


class Network:
    def __init__(self, addresses: AddressBook, timeout: float, keep_alive: bool = False) -> None:
        """With `keep_alive`, an exchange that another's `finished` starts takes over its connection."""
        self.addresses = addresses
        self._keep_alive = keep_alive
        self._headers = _HEADERS if keep_alive else _HEADERS + b"Connection: close\r\n"
        self._kept: Exchange | None = None
        self.open: dict[int, Exchange] = {}
        """By file descriptor, oldest first."""
        self._ended: list[tuple[Exchange, str]] = []
        self._timeout = timeout
        self._has_epoll = hasattr(select, "epoll")
        self._poller: Any = select.epoll() if self._has_epoll else select.poll()

    @property
    def busy(self) -> bool:
        return bool(self.open or self._ended)

    def close(self) -> None:
        for exchange in self.open.values():
            exchange.sock.close()
        if self._has_epoll:
            self._poller.close()

    def start(self, exchange: Exchange) -> None:
        address, parts = exchange.address, exchange.parts
        if parts is None:
            exchange.unsent = [_GET % (address.target, self._headers)]
        else:
            exchange.unsent = [
                _POST % (address.target, self._headers, sum(map(len, parts)), parts[0]),
                *parts[1:],
            ]
        exchange.chunks, exchange.size, exchange.complete, exchange.is_kept = [], 0, False, False
        exchange.location, exchange.inflater, exchange.waits_for = b"", None, 0
        exchange.parser = httptools.HttpResponseParser(exchange)
        exchange.deadline = time.monotonic() + self._timeout
        if (kept := self._kept) and (kept.address.sockaddr, kept.address.tls_name) == (
            address.sockaddr,
            address.tls_name,
        ):
            exchange.sock, exchange.waits_for, self._kept = kept.sock, kept.waits_for, None
            self.open[exchange.sock.fileno()] = exchange
            self._proceed(exchange)
            return
        exchange.sock = sock = (socket.socket if address.tls_name else socket.SocketType)(address.family)
        sock.setblocking(False)
        if self._keep_alive:  # or a request in parts would wait for a delayed acknowledgement
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.open[sock.fileno()] = exchange
        status = sock.connect_ex(address.sockaddr)
        if status and status != errno.EINPROGRESS:
            self._end(exchange, os.strerror(status))
        elif address.tls_name:
            self._wait(exchange, _WRITABLE)
        else:
            self._proceed(exchange)  # on loopback the connection is up already

    def poll(self, seconds: float) -> None:
        """Serves the sockets that are ready, waiting at most so long for one."""
        exchanges = self.open
        if self._ended:
            seconds = 0
        ready = self._poller.poll(seconds if self._has_epoll else 1000 * seconds)
        for exchange in [exchanges[descriptor] for descriptor, _ in ready]:
            self._proceed(exchange)
        ended, self._ended = self._ended, []
        for exchange, error in ended:
            self._kept = exchange if exchange.is_kept else None
            exchange.finished(error)
            if self._kept:
                self._disconnect(exchange)
        self._kept = None

    def expire(self, now: float) -> None:
        for exchange in [exchange for exchange in self.open.values() if exchange.deadline <= now]:
            self._end(exchange, TIMED_OUT)

    def _proceed(self, exchange: Exchange) -> None:
        error = ""
        try:
            if exchange.unsent:
                self._send(exchange)
                return self._wait(exchange, _READABLE)
            if not self._receive(exchange):
                return None
        except ssl.SSLWantReadError:
            return self._wait(exchange, _READABLE)
        except ssl.SSLWantWriteError:
            return self._wait(exchange, _WRITABLE)
        except BlockingIOError:
            return self._wait(exchange, _WRITABLE if exchange.unsent else _READABLE)
        except OSError as failure:
            error = failure.strerror or type(failure).__name__
        except httptools.HttpParserCallbackError as failure:
            error = f"bad HTTP body: {failure.__context__}"
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            error = "the answer is not HTTP"
        return self._end(exchange, error)

    def _send(self, exchange: Exchange) -> None:
        if exchange.address.tls_name and type(exchange.sock) is socket.socket:
            if status := exchange.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(status, os.strerror(status))
            exchange.sock = self._tls.wrap_socket(
                exchange.sock, server_hostname=exchange.address.tls_name, do_handshake_on_connect=False
            )
        unsent = exchange.unsent
        while unsent:
            count = exchange.sock.send(unsent[0]) if unsent[0] else 0
            if count == len(unsent[0]):
                del unsent[0]
            else:
                unsent[0] = memoryview(unsent[0])[count:]

    def _receive(self, exchange: Exchange) -> bool:
        """Returns whether the response is over. One read at a time, so that no download starves the rest."""
        data = exchange.sock.recv(_BLOCK)
        exchange.parser.feed_data(data)
        return exchange.complete or not data

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _wait(self, exchange: Exchange, event: int) -> None:
        if not exchange.waits_for:
            self._poller.register(exchange.sock.fileno(), event)
        elif exchange.waits_for != event:
            self._poller.modify(exchange.sock.fileno(), event)
        exchange.waits_for = event

    def _end(self, exchange: Exchange, error: str) -> None:
        del self.open[exchange.sock.fileno()]
        status = exchange.parser.get_status_code()
        exchange.is_kept &= self._keep_alive and status == 200 and not error
        if not exchange.is_kept:
            self._disconnect(exchange)
        del exchange.parser  # it refers back to the exchange
        if not error and status != 200:
            if exchange.location and 300 < status < 309 and exchange.redirects < MAX_REDIRECTS:
                return self._redirect(exchange, status)
            error = f"HTTP {status}" if status else "connection closed without an answer"
        exchange.ended_at = time.monotonic()
        return self._ended.append((exchange, error))

    def _disconnect(self, exchange: Exchange) -> None:
        if exchange.waits_for and not self._has_epoll:
            self._poller.unregister(exchange.sock.fileno())
        exchange.sock.close()

    def _redirect(self, exchange: Exchange, status: int) -> None:
        location = exchange.location.decode(errors="replace")
        exchange.address = self.addresses.locate(location, base=exchange.address.url)
        exchange.redirects += 1
        if status in (302, 303):
            exchange.parts = None
        self.start(exchange)
