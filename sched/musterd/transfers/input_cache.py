"""Gives downloads their small inputs: from memory, or from one statement for all that are waiting."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable
from http import HTTPStatus
from itertools import islice
from typing import TypeAlias

from musterd.db.connections import Pool
from musterd.db.sessions import DATABASE_ERRORS, leased
from musterd.files.small_inputs import read_contents
from musterd.model.small_inputs import NAME_PATTERN
from musterd.transfers.send_file import log_storage_error

CACHE_BYTES = 2**25
CACHE_SECONDS = 60.0
"""The longest that a deleted input may still be served."""
DATABASE_SECONDS = 20.0
NAMES_PER_READ = 256
MAX_READ_AHEAD = 4096

_ENTRY_BYTES = 200  # of memory, beside the content
_IN_REPLY = re.compile(f"/download/({NAME_PATTERN})<".encode())

Answer: TypeAlias = bytes | HTTPStatus
"""The content, or else NOT_FOUND or SERVICE_UNAVAILABLE."""

log = logging.getLogger(__name__)


class InputCache:
    """A name never stands for two contents, so no entry is ever wrong.

    Entries are kept in two generations, and the older is dropped whole: that costs nothing for each entry.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._newer: dict[str, bytes] = {}
        self._older: dict[str, bytes] = {}
        self._newer_bytes = 0
        self._ageing: asyncio.TimerHandle | None = None
        self._waiting: dict[str, list[Callable[[Answer], object]]] = {}
        self._ahead: dict[str, None] = {}
        self._reader: asyncio.Task[None] | None = None

    def cached(self, name: str) -> bytes | None:
        content = self._newer.get(name)
        return self._older.get(name) if content is None else content

    def request(self, name: str, respond: Callable[[Answer], object]) -> None:
        """Calls `respond` once, now or later. The name must pass `is_small_name`."""
        if (content := self.cached(name)) is not None:
            respond(content)
        else:
            self._waiting.setdefault(name, []).append(respond)
            self._start_reader()

    async def get(self, name: str) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.request(name, lambda found: None if answer.done() else answer.set_result(found))
        return await answer

    def read_ahead(self, reply: bytes) -> None:
        """Reads the small inputs that a scheduler reply names, since its host is about to ask for them."""
        for found in _IN_REPLY.findall(reply):
            name = found.decode()
            if name not in self._newer and name not in self._older and len(self._ahead) < MAX_READ_AHEAD:
                self._ahead[name] = None
                self._start_reader()

    def _start_reader(self) -> None:
        if self._reader is None:
            self._reader = asyncio.create_task(self._read_all())

    async def _read_all(self) -> None:
        """The next group forms while this one is read, so a lone download waits for no timer."""
        try:
            while self._waiting or self._ahead:
                names = dict.fromkeys(islice(self._waiting, NAMES_PER_READ))
                names |= dict.fromkeys(islice(self._ahead, NAMES_PER_READ - len(names)))
                await self._read(list(names))
        finally:
            self._reader = None

    async def _read(self, names: list[str]) -> None:
        asked = {name: len(self._waiting.get(name, ())) for name in names}
        try:
            async with leased(self._pool, DATABASE_SECONDS) as connection:
                found: dict[str, bytes] = {row[0]: row[1] for row in await read_contents(connection, names)}
        except Exception as error:
            if isinstance(error, DATABASE_ERRORS):
                log_storage_error("read small inputs", OSError(type(error).__name__))
            else:
                log.exception("cannot read small inputs")
            self._ahead.clear()
            for name in list(self._waiting):
                self._respond(self._waiting.pop(name), HTTPStatus.SERVICE_UNAVAILABLE)
            return
        self._remember(found)
        for name, count in asked.items():
            self._ahead.pop(name, None)
            if name in found:
                self._respond(self._waiting.pop(name, ()), found[name])
            elif count:  # it may have been stored in time for those who asked during the read
                waiting = self._waiting.pop(name)
                if later := waiting[count:]:
                    self._waiting[name] = later
                self._respond(waiting[:count], HTTPStatus.NOT_FOUND)

    def _respond(self, waiting: Iterable[Callable[[Answer], object]], answer: Answer) -> None:
        for respond in waiting:
            try:
                respond(answer)
            except Exception:  # the rest of the group must still be answered
                log.exception("cannot send a small input")

    def _remember(self, found: dict[str, bytes]) -> None:
        nbytes = sum(map(len, found.values())) + _ENTRY_BYTES * len(found)
        if self._ageing is None or self._newer_bytes + nbytes > CACHE_BYTES // 2:
            self._age(is_in_use=True)
        self._newer |= found
        self._newer_bytes += nbytes

    def _age(self, is_in_use: bool = False) -> None:
        self._older, self._newer, self._newer_bytes = self._newer, {}, 0
        if self._ageing:
            self._ageing.cancel()
        self._ageing = None
        if is_in_use or self._older:
            self._ageing = asyncio.get_running_loop().call_later(CACHE_SECONDS / 2, self._age)
