"""The API's bearer tokens, of which only digests are stored, and its idempotency keys."""

import hashlib
import secrets

from msgspec import Struct

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.limits import check_name


class Token(Struct, frozen=True):
    name: str
    owner: str | None
    """None for an operator's token, which has access to every owner's jobs."""
    created_at: float


class EarlierSubmission(Struct, frozen=True):
    batch_id: int
    digest: bytes


def secret_digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def add_token(connection: Connection, name: str, owner: str | None, now: float) -> str:
    """Returns the secret, which cannot be recovered later."""
    check_name("token name", name)
    if owner is not None:
        check_name("owner", owner)
    secret = f"musterd_{secrets.token_hex(24)}"
    insert = "INSERT INTO api_token VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING true"
    if not await connection.fetchval(insert, name, secret_digest(secret), owner, now):
        raise MusterdError(f"there is a token named {name!r} already; revoke it, or choose another name")
    return secret


async def find_token(connection: Connection, secret: str) -> Token | None:
    query = "SELECT name, owner, created_at FROM api_token WHERE digest = $1"
    row = await connection.fetchrow(query, secret_digest(secret))
    return Token(*row) if row else None


async def list_tokens(connection: Connection) -> list[Token]:
    rows = await connection.fetch("SELECT name, owner, created_at FROM api_token ORDER BY name")
    return [Token(*row) for row in rows]


async def revoke_token(connection: Connection, name: str) -> None:
    check_name("token name", name)
    if not await connection.fetchval("DELETE FROM api_token WHERE name = $1 RETURNING true", name):
        raise MusterdError(f"there is no token named {name!r}; `musterd token list` shows them")


async def lock_key(connection: Connection, owner: str, key: str) -> EarlierSubmission | None:
    """Waits for any submission under this key that is in progress, and keeps out others until the commit."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f"key {owner} {key}")
    query = "SELECT batch_id, digest FROM submission_key WHERE (owner, key) = ($1, $2)"
    row = await connection.fetchrow(query, owner, key)
    return EarlierSubmission(*row) if row else None


async def record_key(connection: Connection, owner: str, key: str, digest: bytes, batch_id: int) -> None:
    await connection.execute(
        "INSERT INTO submission_key VALUES ($1, $2, $3, $4)", owner, key, digest, batch_id
    )
