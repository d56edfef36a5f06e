"""The console's sessions. Only digests of their secrets are stored, and a token's revocation deletes them."""

import secrets

from musterd.accounts.api_tokens import Token, secret_digest
from musterd.db.connections import Connection

MAX_PER_TOKEN = 100

_OPEN = "INSERT INTO console_session SELECT $1, name, $3 FROM api_token WHERE name = $2 FOR KEY SHARE"
_PRUNE = f"""
DELETE FROM console_session WHERE ends_at <= $2 OR digest IN (
    SELECT digest FROM console_session WHERE token_name = $1 ORDER BY ends_at DESC OFFSET {MAX_PER_TOKEN}
)
"""
_TOKEN = """
SELECT name, owner, created_at FROM console_session s JOIN api_token ON name = token_name
WHERE s.digest = $1 AND ends_at > $2
"""


async def open_session(connection: Connection, token_name: str, now: float, seconds: float) -> str:
    """Returns its secret. Deletes expired sessions, and the token's oldest if it has too many."""
    secret = secrets.token_hex(32)
    await connection.execute(_OPEN, secret_digest(secret), token_name, now + seconds)
    await connection.execute(_PRUNE, token_name, now)
    return secret


async def session_token(connection: Connection, secret: str, now: float) -> Token | None:
    """The token that opened it. None unless it is open."""
    row = await connection.fetchrow(_TOKEN, secret_digest(secret), now)
    return Token(*row) if row else None


async def end_session(connection: Connection, secret: str) -> None:
    await connection.execute("DELETE FROM console_session WHERE digest = $1", secret_digest(secret))
