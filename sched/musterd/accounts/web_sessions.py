"""Volunteers' sessions. Only digests are stored, and a trigger ends them at a new password or email."""

import secrets

import asyncpg

from musterd.accounts.api_tokens import secret_digest
from musterd.accounts.users import Account
from musterd.db.connections import Connection

MAX_PER_USER = 20

# The lock makes a change of password either prevent this session or end it.
_OPEN = """
WITH oldest AS (
    DELETE FROM web_session WHERE digest IN (
        SELECT digest FROM web_session WHERE user_id = $2 ORDER BY ends_at DESC OFFSET $5)
)
INSERT INTO web_session SELECT $1, id, $4 FROM account WHERE id = $2 AND password_hash = $3 FOR SHARE
"""
_USER = "SELECT a.* FROM web_session JOIN account a ON a.id = user_id WHERE digest = $1 AND ends_at > $2"


async def open_session(connection: Connection, account: Account, ends_at: float, prefix: str = "") -> str:
    """Returns its secret, which is void if the password has changed since `account` was read.

    The secret has to be given with its `prefix`, so that a cookie cannot serve as a login token.
    """
    secret = secrets.token_hex(16)
    await connection.execute(
        _OPEN, secret_digest(prefix + secret), account.id, account.password_hash, ends_at, MAX_PER_USER - 1
    )
    return secret


async def session_user(connection: Connection, secret: str, now: float) -> asyncpg.Record | None:
    return await connection.fetchrow(_USER, secret_digest(secret), now)


async def end_session(connection: Connection, secret: str) -> None:
    await connection.execute("DELETE FROM web_session WHERE digest = $1", secret_digest(secret))


async def forget_ended_sessions(connection: Connection, now: float) -> None:
    await connection.execute("DELETE FROM web_session WHERE ends_at <= $1", now)
