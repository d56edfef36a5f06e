"""Volunteers' accounts and teams. Emails and names arrive here already cleaned."""

import hmac
import secrets

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from msgspec import Struct

from musterd.protocol.accounts import login_hash, weak_authenticator
from musterd.store.database import Connection

# OWASP's minimum for Argon2id: some tens of milliseconds of one core.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


class Account(Struct, frozen=True):
    id: int
    email: str
    authenticator: str
    password_hash: str
    """Empty: the account has no password."""

    @property
    def weak_authenticator(self) -> str:
        return weak_authenticator(self.id, self.authenticator, self.password_hash)


def hash_password(login: str) -> str:
    """What to store for a `login_hash`. Slow, so keep it off the event loop."""
    return _HASHER.hash(login)


def password_matches(account: Account, login: str) -> bool:
    """The account's key also serves as its password. Slow, like `hash_password`."""
    if hmac.compare_digest(login, login_hash(account.authenticator, account.email)):
        return True
    try:
        return _HASHER.verify(account.password_hash, login)
    except (InvalidHashError, VerificationError):
        return False


async def find_account(connection: Connection, email: str) -> Account | None:
    row = await connection.fetchrow(
        "SELECT id, email, authenticator, password_hash FROM account WHERE email = $1", email
    )
    return Account(*row) if row else None


async def create_account(
    connection: Connection, email: str, *, now: float, name: str = "", password_hash: str = "", team: str = ""
) -> Account | None:
    """None if the email is taken. The team is made if it is new."""
    authenticator = secrets.token_hex(16)
    async with connection.transaction():
        user_id = await connection.fetchval(
            """
            INSERT INTO account (email, name, authenticator, password_hash, cross_project_id, created_at)
            VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (email) DO NOTHING RETURNING id
            """,
            email,
            name or email.partition("@")[0],
            authenticator,
            password_hash,
            secrets.token_hex(16),
            now,
        )
        if user_id is None:
            return None
        if team:
            await _join_team(connection, user_id, team, now)
    return Account(user_id, email, authenticator, password_hash)


async def _join_team(connection: Connection, user_id: int, team: str, now: float) -> None:
    await connection.execute(
        "INSERT INTO team (name, created_at) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING", team, now
    )
    await connection.execute(
        "UPDATE account SET team_id = (SELECT id FROM team WHERE name = $2) WHERE id = $1", user_id, team
    )
