"""Connections for the request path, and what their failures mean."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from musterd.db.connections import Connection, Pool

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
    asyncpg.LockNotAvailableError,
)
# asyncpg raises AttributeError if a connection is closed between preparing a statement and running it.
_CLOSED = "the connection was closed"


def was_rolled_back(error: BaseException) -> bool:
    """False if the outcome is unknown, or the database is in trouble whatever we ask."""
    return isinstance(error, _ROLLED_BACK)


def raise_if_cancelled() -> None:
    """For a loop that retries: when a cancelled query's rollback fails, that error hides the cancellation."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


class KeyedSessions:
    """Lends the connections of a pool that serves nothing else. `lock_seconds` bounds waits for locks."""

    def __init__(self, pool: Pool, seconds: float, lock_seconds: float = 0.0) -> None:
        self._pool = pool
        self._seconds = seconds
        self._set_up = f"{_BY_KEY}; SET lock_timeout = {lock_seconds * 1000:.0f}"
        self._idle: list[asyncpg.pool.PoolConnectionProxy[asyncpg.Record]] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """The block has a time limit. After a failure, the next block gets a new connection."""
        connection = self._idle.pop() if self._idle else None
        is_new = False
        if connection is None or not _is_open(connection):
            connection, is_new = await self._pool.acquire(timeout=self._seconds), True
        limit = _limit(connection, self._seconds)
        try:
            if is_new:
                await connection.execute(self._set_up)
            yield connection
        except asyncpg.LockNotAvailableError:  # nothing is wrong with the connection
            self._idle.append(connection)
            raise
        except BaseException as error:
            was_open = _is_open(connection)
            _terminate(connection)
            while self._idle:  # they are probably broken too
                _terminate(self._idle.pop())
            if isinstance(error, AttributeError) and not was_open:
                raise ConnectionError(_CLOSED) from error
            raise
        finally:
            limit.cancel()
        self._idle.append(connection)

    async def close(self) -> None:
        while self._idle:
            await self._pool.release(self._idle.pop())


@asynccontextmanager
async def leased(pool: Pool, seconds: float) -> AsyncIterator[Connection]:
    """`pool.acquire()`, with a time limit on the wait and another on the block."""
    async with pool.acquire(timeout=seconds) as connection:
        limit = _limit(connection, seconds)
        try:
            yield connection
        except AttributeError as error:
            if _is_open(connection):
                raise
            raise ConnectionError(_CLOSED) from error
        finally:
            limit.cancel()
            if not _is_open(connection):
                await pool.expire_connections()


def _limit(connection: Connection, seconds: float) -> asyncio.TimerHandle:
    """Cancelling the task would not do: on a silent link, the rollback that follows would wait for ever."""
    return asyncio.get_running_loop().call_later(seconds, _terminate, connection)


def _terminate(connection: Connection) -> None:
    if _is_open(connection):
        connection.terminate()


def _is_open(connection: Connection) -> bool:
    try:
        return not connection.is_closed()
    except asyncpg.InterfaceError:  # the pool has taken back a connection that was lost
        return False
