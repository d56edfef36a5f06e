"""The record of who has agreed to be in the statistics export."""

from typing import Any

from musterd.db.connections import Connection
from musterd.errors import MusterdError

_RECORD = """
INSERT INTO consent (user_id, given, hosts, recorded_at, source)
SELECT id, $2, $3, $4, $5 FROM account WHERE id = $1 AND strpos(email, '@') > 0 RETURNING true
"""
_HISTORY = """
SELECT c.id, user_id AS user, email, given, hosts, recorded_at, source
FROM consent c JOIN account ON account.id = user_id
WHERE c.id > $1 AND ($2::bigint IS NULL OR user_id = $2) ORDER BY c.id LIMIT $3
"""


async def record_consent(
    connection: Connection, user_id: int, *, given: bool, hosts: bool, source: str, now: float
) -> None:
    if not await connection.fetchval(_RECORD, user_id, given, given and hosts, now, source):
        raise MusterdError(f"user {user_id} has been deleted, and is never exported")


async def forget_consent(connection: Connection, user_id: int, now: float) -> None:
    """For an account that is erased. The sources go, since they may name the person."""
    await connection.execute("UPDATE consent SET source = '' WHERE user_id = $1", user_id)
    await connection.execute(_RECORD, user_id, False, False, now, "the account was deleted")


async def consent_history(
    connection: Connection, user_id: int | None, *, after: int, limit: int
) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(_HISTORY, after, user_id, limit)]


async def count_restrictions(connection: Connection) -> int:
    """The count grows whenever a user restricts their consent, which invalidates earlier exports."""
    count: int = await connection.fetchval("SELECT count(*) FROM consent WHERE NOT hosts")
    return count
