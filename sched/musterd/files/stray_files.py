"""Inputs and programs that are stored but have no row, as when a command was killed between the two."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import islice

import asyncpg

from musterd.db.connections import Connection
from musterd.db.sessions import DATABASE_ERRORS
from musterd.files.input_uses import UPLOAD_GRACE, hold_inputs
from musterd.files.store import FileStore

_LOCK = int.from_bytes(b"musterdS")
_PAGE = 5000

_UNKNOWN = "SELECT unnest($1::text[]) EXCEPT SELECT name FROM input_file WHERE name = ANY ($1)"
_IS_STORING = """
SELECT EXISTS (
    SELECT FROM pg_locks JOIN pg_database ON oid = database
    WHERE locktype = 'advisory' AND datname = current_database()
      AND classid::bigint << 32 | objid::bigint = $1
)
"""
_HAS_WAITERS = """
SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
"""
_ADOPT = (
    "INSERT INTO input_file (name, uses, keep_until, held_at) VALUES ($1, 0, 0, $2) ON CONFLICT DO NOTHING"
)


@asynccontextmanager
async def storing_inputs(connection: Connection, now: float) -> AsyncIterator[set[str]]:
    """Yields a set for the names of what the block stores. If it fails, they count as unused uploads."""
    names: set[str] = set()
    await connection.execute("SELECT pg_advisory_lock_shared($1)", _LOCK)
    try:
        yield names
    except BaseException:
        with suppress(*DATABASE_ERRORS):  # `adopt_strays` then finds them
            await hold_inputs(connection, dict.fromkeys(names, 0), now)
        raise
    finally:
        with suppress(*DATABASE_ERRORS):  # the lock goes with the connection
            await connection.execute("SELECT pg_advisory_unlock_shared($1)", _LOCK)


@asynccontextmanager
async def storing_paused(connection: Connection) -> AsyncIterator[Callable[[], Awaitable[bool]]]:
    """Waits for the commands that are storing files. What it yields tells whether others wait to begin."""
    await connection.execute("SELECT pg_advisory_lock($1)", _LOCK)
    try:
        yield lambda: connection.fetchval(_HAS_WAITERS)
    finally:
        await connection.execute("SELECT pg_advisory_unlock($1)", _LOCK)


async def find_strays(connection: Connection, files: FileStore, now: float) -> AsyncIterator[str]:
    """While a command is storing files, recent ones may yet get their rows, and are left out."""
    async for page in _unknown(connection, files):
        if await connection.fetchval(_IS_STORING, _LOCK):
            page = await asyncio.to_thread(_written_before, files, page, now - UPLOAD_GRACE)
        for (name,) in await connection.fetch(_UNKNOWN, page):  # a command may have ended meanwhile
            yield name


async def adopt_strays(connection: Connection, files: FileStore, now: float) -> None:
    """Adds a row for each day-old stray, so that retention deletes it unless it is stored again first."""
    cutoff = now - UPLOAD_GRACE
    async for page in _unknown(connection, files):
        for name in await asyncio.to_thread(_written_before, files, page, cutoff):
            with suppress(asyncpg.LockNotAvailableError):  # a long submission is adding this very row
                async with connection.transaction():
                    await connection.execute("SET LOCAL lock_timeout = '10ms'")
                    await connection.execute(_ADOPT, name, cutoff)


async def _unknown(connection: Connection, files: FileStore) -> AsyncIterator[list[str]]:
    names = files.input_names()
    while page := await asyncio.to_thread(lambda: list(islice(names, _PAGE))):
        if unknown := await connection.fetch(_UNKNOWN, page):
            yield [row[0] for row in unknown]


def _written_before(files: FileStore, names: list[str], cutoff: float) -> list[str]:
    found = zip(names, files.each(files.stat, names), strict=True)
    return [name for name, stored in found if stored and stored.written_at < cutoff]
