"""Whether a task may still upload: it may from its claim to its report."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from musterd.boinc.uploads import UploadName
from musterd.db.connections import Connection

LOCK_SECONDS = 10
"""Limits the row locks, so that a frozen worker cannot block other workers' reports for ever."""

_RUNNING = "SELECT true FROM running_task WHERE job_id = $1 AND replica = $2 AND name = $3"
_BEGIN = f"""
BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{LOCK_SECONDS}s';
SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off
"""
_LOCK = """
SELECT array_agg(EXISTS (
    SELECT FROM running_task r WHERE r.job_id = u.job_id AND r.replica = u.replica AND r.name = u.name
    FOR KEY SHARE {}
) ORDER BY place)
FROM unnest($1::bigint[], $2::integer[], $3::text[]) WITH ORDINALITY u (job_id, replica, name, place)
"""


async def is_running(connection: Connection, name: UploadName) -> bool:
    return bool(await connection.fetchval(_RUNNING, name.job_id, name.replica, name.task))


@asynccontextmanager
async def lock_running_tasks(
    connection: Connection, names: Sequence[UploadName], *, wait: bool
) -> AsyncIterator[list[bool]]:
    """Yields `is_running` of each, and blocks those tasks' reports until the block ends. Keep it short.

    Without `wait`, a task that is locked counts as not running. Waiting for several could deadlock.
    """
    columns = zip(*((name.job_id, name.replica, name.task) for name in names), strict=True)
    try:
        await connection.execute(_BEGIN)
        yield await connection.fetchval(_LOCK.format("" if wait else "SKIP LOCKED"), *columns)
    finally:
        await connection.execute("ROLLBACK")  # unlike a commit, it waits for no disk
