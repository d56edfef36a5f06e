"""A relay in front of PostgreSQL that breaks connections at chosen moments."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

_WRITES = re.compile(rb"\b(?:INSERT INTO|DELETE FROM|UPDATE \w+ (?:\w+\s+)?SET)\b")
_WROTE = re.compile(rb"C\0\0\0.(?:INSERT 0|UPDATE|DELETE|COPY) [1-9]", re.DOTALL)
_READY = b"Z\0\0\0\x05"


class Link:
    """`async with Link(dsn) as link`: whoever connects to `link.dsn` can be cut off."""

    def __init__(self, dsn):
        self._url = urlsplit(dsn)
        self.sessions = set()
        self.is_open = True
        """While it is False, new connections get no answer."""
        self.trap = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        user = self._url.netloc.rpartition("@")[0]
        self.dsn = f"postgresql://{user}@127.0.0.1:{self.port}{self._url.path}?sslmode=disable"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()
        while self.sessions:
            await asyncio.sleep(0.01)

    def cut(self):
        """Resets every connection."""
        for session in self.sessions:
            session.cut()

    def silence(self):
        """The present connections carry nothing ever again. PostgreSQL is told; its clients are not."""
        for session in self.sessions:
            session.silence()

    async def cut_at_commit(self, *, after, transaction):
        """Returns once it has cut a connection just before or `after` a commit that had something to store.

        That is the COMMIT of a `transaction`, or else a statement that commits by itself, as RPCs do.
        """
        sprung = asyncio.Event()
        self.trap = after, transaction, sprung
        try:
            await sprung.wait()
        finally:
            self.trap = None

    async def _relay(self, reader, writer):
        session = _Session(self, writer)
        self.sessions.add(session)
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                if self.is_open:
                    await session.run(reader, *await self._connect())
                else:
                    while await reader.read(2**16):
                        pass
        finally:
            session.cut()
            self.sessions.discard(session)

    def _connect(self):
        query = {name: values[0] for name, values in parse_qs(self._url.query).items()}
        host, port = query.get("host", self._url.hostname), int(query.get("port", self._url.port or 5432))
        if host.startswith("/"):
            return asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
        return asyncio.open_connection(host, port)


class _Session:
    def __init__(self, link, client):
        self._link, self._client, self._server = link, client, None
        self._is_silent = self._in_transaction = self._has_written = False
        self._writing_statements = set()
        self._on_answer = None

    def cut(self):
        for writer in (self._client, self._server):
            if writer:
                writer.transport.abort()

    def silence(self):
        self._is_silent = True
        if self._server:
            self._server.transport.abort()

    async def run(self, client, server, server_writer):
        self._server = server_writer
        answers = asyncio.create_task(self._pass_answers(server))
        try:
            length = await client.readexactly(4)  # the first message has no type
            self._send(length + await client.readexactly(int.from_bytes(length) - 4))
            while True:
                head = await client.readexactly(5)
                body = await client.readexactly(int.from_bytes(head[1:]) - 4)
                self._spring_trap(head[:1], body)
                self._send(head + body)
        finally:
            answers.cancel()

    def _send(self, data):
        if not self._server.is_closing():
            self._server.write(data)

    def _spring_trap(self, kind, body):
        if kind == b"P" and _WRITES.search(body):
            self._writing_statements.add(body.partition(b"\0")[0])
        if self._link.trap is None or self._is_silent:
            return
        after, transaction, sprung = self._link.trap
        if transaction:
            commits = kind == b"Q" and body.startswith(b"COMMIT") and self._has_written
        else:
            statement = kind == b"B" and body.split(b"\0", 2)[1]
            commits = statement in self._writing_statements and not self._in_transaction
        if commits:
            self._link.trap = None
            if after:
                self._on_answer = sprung.set
            else:
                self.cut()
                sprung.set()

    async def _pass_answers(self, server):
        with suppress(OSError):
            while (data := await server.read(2**16)) and not self._is_silent:
                self._has_written |= bool(_WROTE.search(data))
                if data[-6:-1] == _READY:
                    self._in_transaction = data[-1:] != b"I"
                    self._has_written &= self._in_transaction
                    if self._on_answer:
                        break
                if not self._on_answer and not self._client.is_closing():
                    self._client.write(data)
        if self._on_answer:
            self._on_answer()
        if not self._is_silent:
            self._client.close()
