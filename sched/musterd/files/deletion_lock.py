"""Keeps stored files from being deleted while a backup copies them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from musterd.db.connections import Connection

_LOCK = int.from_bytes(b"musterdD")


async def may_delete_files(connection: Connection) -> bool:
    """If true, it stays true until the connection's transaction ends."""
    return bool(await connection.fetchval("SELECT pg_try_advisory_xact_lock_shared($1)", _LOCK))


@asynccontextmanager
async def deletions_paused(connection: Connection) -> AsyncIterator[None]:
    """Leaving fails if the connection, and so the pause, was lost meanwhile."""
    await connection.execute("SELECT pg_advisory_lock($1)", _LOCK)
    try:
        yield
    finally:
        await connection.execute("SELECT pg_advisory_unlock($1)", _LOCK)
