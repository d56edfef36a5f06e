"""Whether a task may still upload: it may from its claim to its report."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from musterd.protocol.uploads import UploadName
from musterd.store.database import Connection

_RUNNING = "SELECT true FROM running_task WHERE job_id = $1 AND replica = $2 AND name = $3"


async def is_running(connection: Connection, name: UploadName) -> bool:
    return bool(await connection.fetchval(_RUNNING, name.job_id, name.replica, name.task))


@asynccontextmanager
async def kept_running(connection: Connection, name: UploadName) -> AsyncIterator[bool]:
    """Yields `is_running`, and holds up the task's report until the block ends. Be quick."""
    try:
        # A worker that is stopped here must not hold up other workers' reports for good.
        await connection.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'")
        yield bool(
            await connection.fetchval(_RUNNING + " FOR KEY SHARE", name.job_id, name.replica, name.task)
        )
    finally:
        await connection.execute("ROLLBACK")  # unlike a commit, it waits for no disk
