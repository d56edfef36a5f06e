"""Volunteers' accounts and teams. Emails and names arrive here already cleaned."""

import hmac
import secrets

import bcrypt
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from msgspec import Struct

from musterd.accounts.bans import enforce_ban
from musterd.accounts.consent import forget_consent
from musterd.boinc.accounts import login_hash, public_name, weak_authenticator
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.errors import MusterdError
from musterd.results.locks import lock_user

# OWASP's minimum for Argon2id: some tens of milliseconds of one core.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)

_ERASE_ACCOUNT = """
UPDATE account SET email = $2, name = 'deleted', authenticator = $3, password_hash = '',
    cross_project_id = '', team_id = NULL, venue = '', global_prefs = '', project_prefs = '',
    expavg_credit = 0, vouched = false
WHERE id = $1
"""
_ERASE_HOSTS = """
UPDATE host SET venue = '', banned = true, expavg_credit = 0 WHERE user_id = $1 RETURNING id
"""
# In the order in which others lock tasks.
_ERASE_STDERR = """
UPDATE {table} SET stderr = '' WHERE user_id = $1 AND (job_id, replica) IN (
    SELECT job_id, replica FROM {table} WHERE user_id = $1 AND stderr <> '' ORDER BY 1, 2 FOR NO KEY UPDATE
)
"""
_RENAME = "UPDATE account SET name = $2 WHERE id = $1"
_A_NODE_OF = "SELECT min(name) FROM node JOIN host ON host.id = host_id WHERE user_id = $1"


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
    stored = account.password_hash
    try:
        if stored.startswith("$argon2"):
            return _HASHER.verify(stored, login)
        # Imported from BOINC. They are never rehashed, since the weak key is made from them.
        if stored.startswith("$2"):
            return bcrypt.checkpw(login.encode(), stored.encode())
        return bool(stored) and hmac.compare_digest(stored.lower().encode(), login.encode())
    except (ValueError, VerificationError):
        return False


async def find_account(connection: Connection, email: str) -> Account | None:
    row = await connection.fetchrow(
        "SELECT id, email, authenticator, password_hash FROM account WHERE email = $1", email
    )
    return Account(*row) if row else None


async def create_account(
    connection: Connection,
    email: str,
    *,
    now: float,
    name: str = "",
    password_hash: str = "",
    team: str = "",
    vouched: bool = False,
) -> Account | None:
    """None if the email is taken. The team is made if it is new."""
    authenticator = secrets.token_hex(16)
    async with connection.transaction():
        user_id = await connection.fetchval(
            """
            INSERT INTO account (email, name, authenticator, password_hash, cross_project_id, created_at,
                                 vouched)
            VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (email) DO NOTHING RETURNING id
            """,
            email,
            name,
            authenticator,
            password_hash,
            secrets.token_hex(16),
            now,
            vouched,
        )
        if user_id is None:
            return None
        if (public := public_name(name, user_id, email)) != name:
            await connection.execute(_RENAME, user_id, public)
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


async def rename_account(connection: Connection, user_id: int, name: str) -> None:
    email = await connection.fetchval("SELECT email FROM account WHERE id = $1", user_id)
    if public_name(name, user_id, email) != name:
        raise MusterdError("a name may be published, so it cannot hold the email address; choose another")
    await connection.execute(_RENAME, user_id, name)


async def set_password(connection: Connection, user_id: int, password: str) -> None:
    email = await connection.fetchval("SELECT email FROM account WHERE id = $1", user_id)
    password_hash = hash_password(login_hash(password, email))
    await connection.execute("UPDATE account SET password_hash = $2 WHERE id = $1", user_id, password_hash)


async def erase_account(connection: Connection, user_id: int, now: float) -> None:
    """Rows with ids and credit stay, since tasks refer to them. Its running tasks go to other hosts."""
    async with keyed_transaction(connection):
        await lock_user(connection, user_id)
        if node := await connection.fetchval(_A_NODE_OF, user_id):
            raise MusterdError(f"user {user_id} owns the node {node}; run `musterd node remove {node}` first")
        await forget_consent(connection, user_id, now)
        await connection.execute(_ERASE_ACCOUNT, user_id, f"deleted_{user_id}", secrets.token_hex(16))
        hosts = [row[0] for row in await connection.fetch(_ERASE_HOSTS, user_id)]
        await enforce_ban(connection, hosts, now)
        for table in ("host_description", "host_log", "trickle_up", "trickle_down"):
            await connection.execute(f"DELETE FROM {table} WHERE host_id = ANY ($1)", hosts)
        for table in ("ended_task", "task"):
            await connection.execute(_ERASE_STDERR.format(table=table), user_id)
