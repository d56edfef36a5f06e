"""What erasing and merging hosts does to their lists of files and their transfers."""

from collections.abc import Sequence

from musterd.db.connections import Connection
from musterd.model.transfers import State

# Dated so that the backend now frees what they hold, and deletes them with the files that they fetched.
_END_TRANSFERS = f"""
UPDATE host_transfer SET ended_at = 0, due_at = 0, stripe_id = NULL, version = NULL,
    state = CASE WHEN ended_at IS NULL THEN '{State.CANCELLED}' ELSE state END
WHERE id IN (SELECT id FROM host_transfer WHERE host_id = ANY ($1) ORDER BY id FOR UPDATE)
"""
# With no digest, the host's next call replaces the joined lists.
_MERGE = (
    """
    WITH old AS (DELETE FROM host_storage WHERE host_id = $1 RETURNING *)
    INSERT INTO host_storage AS s SELECT $2, asked_at, NULL, leaving, audit_at, distrusted_until FROM old
    ON CONFLICT (host_id) DO UPDATE
    SET digest = NULL, distrusted_until = greatest(s.distrusted_until, excluded.distrusted_until)
    """,
    """
    WITH old AS (DELETE FROM host_file WHERE host_id = $1 RETURNING *)
    INSERT INTO host_file SELECT $2, name, nbytes, present FROM old ON CONFLICT DO NOTHING
    """,
    "UPDATE host_transfer SET host_id = $2 WHERE host_id = $1",
)


async def erase_stored_files(connection: Connection, hosts: Sequence[int]) -> None:
    for table in ("host_storage", "host_file"):
        await connection.execute(f"DELETE FROM {table} WHERE host_id = ANY ($1)", hosts)
    await connection.execute(_END_TRANSFERS, hosts)


async def merge_stored_files(connection: Connection, old_id: int, new_id: int) -> None:
    for statement in _MERGE:
        await connection.execute(statement, old_id, new_id)
