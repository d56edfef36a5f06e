"""Keeps a batch of requests from waiting long for rows that another transaction has locked."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import asyncpg

from musterd.db.connections import Connection

Locked = asyncpg.LockNotAvailableError
"""A lock was not acquired in time, and the statement was rolled back."""

_LOCKED_JOBS = """
SELECT id FROM open_job WHERE id = ANY ($1::bigint[])
EXCEPT SELECT id FROM (SELECT id FROM open_job WHERE id = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED) free
"""


async def locked_jobs(connection: Connection, job_ids: Collection[int]) -> set[int]:
    return {row[0] for row in await connection.fetch(_LOCKED_JOBS, list(job_ids))}


@asynccontextmanager
async def without_waiting(connection: Connection) -> AsyncIterator[None]:
    """In the block, a statement that meets a lock raises `Locked` at once."""
    usual = await connection.fetchval("SHOW lock_timeout")
    await connection.execute("SET lock_timeout = '1ms'")
    try:
        yield
    finally:
        await connection.execute("SELECT set_config('lock_timeout', $1, false)", usual)
