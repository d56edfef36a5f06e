"""Transactions whose statements keep their speed while tables fill and empty."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

from musterd.db.connections import Connection

# Statistics of a table that turns over in seconds are always wrong, and these statements all go by key.
# The time-out frees the locks of a process that is stopped or cut off.
_SETTINGS = """
SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL idle_in_transaction_session_timeout = '30s'
"""


@asynccontextmanager
async def keyed_transaction(connection: Connection) -> AsyncIterator[None]:
    async with connection.transaction():
        await connection.execute(_SETTINGS)
        yield


async def execute_each(connection: Connection, statement: str, rows: Collection[Sequence[object]]) -> None:
    """In a keyed transaction, runs a statement for each row. It is planned once, as it names one key."""
    if rows:
        await connection.execute("SET LOCAL plan_cache_mode = force_generic_plan")
        await connection.executemany(statement, rows)
        await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan")
