"""Which machines cannot store uploads. Each process keeps its own row fresh while the fault lasts."""

from musterd.db.connections import Connection
from musterd.model.troubles import StorageFault

STALE_SECONDS = 60
"""A row that is not renewed for this long belongs to a process that has died."""

_NOW = "extract(epoch FROM now())::float8"
_RECORD = f"""
INSERT INTO storage_fault VALUES ($1, $2, $3, $4, {_NOW})
ON CONFLICT (machine, process) DO UPDATE SET error = excluded.error, seen_at = excluded.seen_at
"""
_CLEAR_STALE = f"DELETE FROM storage_fault WHERE seen_at < {_NOW} - {STALE_SECONDS}"
_CLEAR = f"{_CLEAR_STALE} OR (machine, process) = ($1, $2)"
_LIST = f"""
SELECT DISTINCT ON (machine) machine, error, since FROM storage_fault
WHERE seen_at >= {_NOW} - {STALE_SECONDS} ORDER BY machine, since
"""


async def record_fault(connection: Connection, machine: str, process: str, error: str, now: float) -> None:
    await connection.execute(_CLEAR_STALE)  # workers are notified of a new row, not of a renewed one
    await connection.execute(_RECORD, machine, process, error, now)


async def clear_fault(connection: Connection, machine: str, process: str) -> None:
    """Also clears the stale faults of others."""
    await connection.execute(_CLEAR, machine, process)


async def list_faults(connection: Connection) -> list[StorageFault]:
    """The oldest fault of each machine."""
    return [StorageFault(*row) for row in await connection.fetch(_LIST)]
