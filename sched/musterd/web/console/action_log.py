"""The record of the console's actions, in the database and in the server's log."""

import logging

import asyncpg

from musterd.accounts.api_tokens import Token
from musterd.db.connections import Connection

MAX_ENTRIES = 10_000
"""Of each owner, and of the operators together, so that nobody can push out another's."""

_BEGIN = """
INSERT INTO console_action (done_at, token_name, owner, action, subject, page) VALUES ($1, $2, $3, $4, $5, $6)
RETURNING id
"""
_PRUNE = f"""
DELETE FROM console_action WHERE id IN (
    SELECT id FROM console_action WHERE owner IS NOT DISTINCT FROM $1 ORDER BY id DESC OFFSET {MAX_ENTRIES}
)
"""
_END = "UPDATE console_action SET outcome = $2 WHERE id = $1 RETURNING token_name, owner, action, subject"
_OUTCOME = """
SELECT outcome FROM console_action WHERE id = $1 AND token_name = $2 AND owner IS NOT DISTINCT FROM $3
"""
_LIST = """
SELECT * FROM console_action WHERE id < $1 AND ($2::text IS NULL OR owner = $2) ORDER BY id DESC LIMIT $3
"""

log = logging.getLogger(__name__)


async def begin(
    connection: Connection, token: Token, action: str, subject: str, page: str, now: float
) -> int:
    """Written first, so that an action which is cut short is on record too."""
    entry: int = await connection.fetchval(_BEGIN, now, token.name, token.owner, action, subject, page)
    await connection.execute(_PRUNE, token.owner)
    return entry


async def end(connection: Connection, entry: int, outcome: str) -> None:
    for name, owner, action, subject in await connection.fetch(_END, entry, outcome):
        fields = {"token": name, "owner": owner, "action": action, "subject": subject, "outcome": outcome}
        log.info("console action", extra={"fields": fields})


async def outcome_of(connection: Connection, entry: int, token: Token) -> str | None:
    outcome: str | None = await connection.fetchval(_OUTCOME, entry, token.name, token.owner)
    return outcome


async def list_entries(
    connection: Connection, owner: str | None, before: int, limit: int
) -> list[asyncpg.Record]:
    """Newest first."""
    return await connection.fetch(_LIST, before, owner, limit)
