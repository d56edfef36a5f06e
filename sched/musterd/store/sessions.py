"""Connections for the request path, and what their failures mean."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from musterd.store.database import Connection, Pool

DATABASE_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
"""TimeoutError is among them, as an OSError."""

# These tables turn over in seconds, so their statistics are always wrong. Every statement goes by key:
# it is planned once, as index look-ups. Index scans also mark dead entries, which bitmap scans do not.
_BY_KEY = """
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off; SET enable_material = off;
SET idle_in_transaction_session_timeout = '30s'
"""
# The server answered with an error and the session lives on, so the statement was rolled back.
_ROLLED_BACK = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.ProgramLimitExceededError,
    asyncpg.DeadlockDetectedError,
    asyncpg.SerializationError,
)


def was_rolled_back(error: BaseException) -> bool:
    """False if the outcome is unknown, or the database is in trouble whatever we ask."""
    return isinstance(error, _ROLLED_BACK)


class KeyedSessions:
    """Lends the connections of a pool that serves nothing else."""

    def __init__(self, pool: Pool, seconds: float) -> None:
        self._pool = pool
        self._seconds = seconds
        self._idle: list[asyncpg.pool.PoolConnectionProxy[asyncpg.Record]] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """The block has a time limit. After a failure, the next block gets a new connection."""
        connection = self._idle.pop() if self._idle else None
        try:
            async with asyncio.timeout(self._seconds):
                if connection is None or not _is_open(connection):
                    connection = await self._pool.acquire()
                    await connection.execute(_BY_KEY)
                yield connection
        except BaseException:
            if connection is not None and _is_open(connection):
                connection.terminate()
            raise
        self._idle.append(connection)

    async def close(self) -> None:
        while self._idle:
            await self._pool.release(self._idle.pop())


def _is_open(connection: Connection) -> bool:
    try:
        return not connection.is_closed()
    except asyncpg.InterfaceError:  # the pool has taken back a connection that was lost
        return False
