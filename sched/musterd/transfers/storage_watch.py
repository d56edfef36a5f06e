"""Finds out whether this machine can store uploads, and tells the rest of the project."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from musterd.clock import HOUR, Clock
from musterd.db.connections import Pool
from musterd.db.sessions import DATABASE_ERRORS, leased, raise_if_cancelled
from musterd.files.faults import clear_fault, record_fault
from musterd.files.free_space import require_database_room
from musterd.files.store import FileStore, OutputKey

PROBE_SECONDS = 2.0
BUCKET_PROBE_SECONDS = 30.0
"""The interval while a bucket works. It is longer because a bucket charges for each request."""
PROBE_TIMEOUT = 20.0
REFUSAL_SECONDS = HOUR
"""How long a refused upload sets the size of the probes."""
DATABASE_SECONDS = 10.0
_START_SECONDS = _STOP_SECONDS = 2.0

log = logging.getLogger(__name__)


class StorageWatch:
    """A failed upload alone proves nothing, since hosts are untrusted. Only a failed probe is a fault."""

    def __init__(self, files: FileStore, database_folder: Path, pool: Pool, clock: Clock) -> None:
        self._files, self._database_folder, self._pool, self._clock = files, database_folder, pool, clock
        self._name = socket.gethostname(), str(os.getpid())
        self._error = ""
        self._refused: OutputKey | None = None
        self._refused_bytes, self._refused_at = 0, float("-inf")
        self._has_refused, self._has_checked = asyncio.Event(), asyncio.Event()
        self._probe: asyncio.Future[None] | None = None

    def note_refusal(self, key: OutputKey, nbytes: int) -> None:
        """The next probes are like this upload: a store that takes a small file may refuse a large one."""
        self._refused, self._refused_at = key, time.monotonic()
        self._refused_bytes = max(self._refused_bytes, nbytes)
        self._has_refused.set()

    @asynccontextmanager
    async def watching(self, *, routinely: bool) -> AsyncIterator[None]:
        """Unless `routinely`, it probes only from a refusal until the store works again."""
        task = asyncio.create_task(self._watch(routinely))
        try:
            if routinely:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_checked.wait(), _START_SECONDS)
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if self._error:
                with suppress(*DATABASE_ERRORS):  # the row then goes stale
                    async with leased(self._pool, _STOP_SECONDS) as connection:
                        await clear_fault(connection, *self._name)

    async def _watch(self, routinely: bool) -> None:
        while True:
            if not (routinely or self._error):
                await self._has_refused.wait()
            self._has_refused.clear()
            try:
                await self._check()
            except DATABASE_ERRORS:  # others log that the database is away
                raise_if_cancelled()
            self._has_checked.set()
            is_often = self._files.is_local or self._error or not routinely
            await asyncio.sleep(PROBE_SECONDS if is_often else BUCKET_PROBE_SECONDS)

    async def _check(self) -> None:
        error = await self._try_storing()
        if error and not self._error:
            log.warning("cannot store uploads, so jobs with outputs are not sent: %s", error)
        self._error = error or self._error
        async with leased(self._pool, DATABASE_SECONDS) as connection:
            if error:
                await record_fault(connection, *self._name, error, self._clock())
                return
            await clear_fault(connection, *self._name)
        if self._error:
            log.info("uploads can be stored again")
        self._error = ""

    def _run_probe(self, refused: OutputKey | None, nbytes: int) -> None:
        require_database_room(self._database_folder)  # small outputs go there
        self._files.probe(refused, nbytes)

    async def _try_storing(self) -> str:
        """What went wrong, if anything."""
        if time.monotonic() - self._refused_at > REFUSAL_SECONDS:
            self._refused, self._refused_bytes = None, 0
        if self._probe is None:  # otherwise the last probe still hangs, and a new one would too
            self._probe = asyncio.get_running_loop().run_in_executor(
                None, self._run_probe, self._refused, self._refused_bytes
            )
        await asyncio.wait([probe := self._probe], timeout=PROBE_TIMEOUT)
        if not probe.done():
            return f"the storage has not answered for {PROBE_TIMEOUT:.0f} s"
        self._probe = None
        if error := probe.exception():
            return str(getattr(error, "strerror", None) or error)
        if not self._has_refused.is_set():
            self._refused, self._refused_bytes = None, 0
        return ""
