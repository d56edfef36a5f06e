"""Volunteers' accounts. Emails and names arrive here already cleaned."""

import hmac
import math
import secrets

import asyncpg
import bcrypt
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from msgspec import Struct

from musterd.accounts.bans import enforce_ban
from musterd.accounts.consent import forget_consent
from musterd.accounts.stored_files import erase_stored_files
from musterd.accounts.teams import set_team, team_id_for
from musterd.boinc.accounts import (
    AccountError,
    ErrorNumber,
    clean_country,
    clean_name,
    clean_url,
    login_hash,
    public_name,
    weak_authenticator,
)
from musterd.clock import DAY, HOUR
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.errors import MusterdError
from musterd.results.locks import lock_user

EMAIL_SETTLES_SECONDS = 7 * DAY
DELETION_LISTED_SECONDS = 60 * DAY

# Each id that spans projects is hashed with the user's email address, so that nobody can claim another's.
# An imported host's is hashed already, until its first request here.
USER_CPID = "md5(nullif(cross_project_id, '') || email)"
HOST_CPID = "CASE WHEN revision = 0 THEN host_cpid ELSE md5(nullif(host_cpid, '') || email) END"

_LIST_DELETION = f"""
INSERT INTO deletion
SELECT 'user', id, coalesce({USER_CPID}, ''), $2::float8 FROM account WHERE id = $1 AND strpos(email, '@') > 0
UNION ALL
SELECT 'host', h.id, coalesce({HOST_CPID}, ''), $2
FROM account a JOIN host h ON h.user_id = a.id
LEFT JOIN host_state s ON s.host_id = h.id LEFT JOIN host_description d ON d.host_id = h.id
WHERE a.id = $1 AND strpos(email, '@') > 0
ON CONFLICT DO NOTHING
"""
_ERASE_ACCOUNT = """
UPDATE account SET email = $2, name = 'deleted', authenticator = $3, password_hash = '',
    cross_project_id = '', team_id = NULL, venue = '', global_prefs = '', project_prefs = '',
    expavg_credit = 0, vouched = false, country = '', postal_code = '', url = ''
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
_A_NODE_OF = "SELECT min(name) FROM node JOIN host ON host.id = host_id WHERE user_id = $1"

# OWASP's minimum for Argon2id: some tens of milliseconds of one core.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)

_RENAME = "UPDATE account SET name = $2 WHERE id = $1"
_ACCOUNT = "SELECT id, email, authenticator, password_hash FROM account"
_SET_LOGIN = """
UPDATE account SET email = $4, password_hash = $5, authenticator = $8,
    name = CASE WHEN strpos(lower(name), $4) > 0 THEN $6 ELSE name END,
    email_changed_at = CASE WHEN email = $4 THEN email_changed_at ELSE $7 END
WHERE id = $1 AND email = $2 AND password_hash = $3 AND authenticator = $9 AND strpos(email, '@') > 0
RETURNING true
"""
_SET_DETAILS = """
UPDATE account SET country = coalesce($2, country), url = coalesce($3, url),
    postal_code = coalesce($4, postal_code), send_email = coalesce($5, send_email),
    show_hosts = coalesce($6, show_hosts)
WHERE id = $1
"""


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
    is_key = hmac.compare_digest(login, login_hash(account.authenticator, account.email))
    return is_key or is_stored_password(account, login)


def is_stored_password(account: Account, login: str) -> bool:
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
    row = await connection.fetchrow(f"{_ACCOUNT} WHERE email = $1", email)
    return Account(*row) if row else None


async def account_by_id(connection: Connection, user_id: int) -> Account | None:
    row = await connection.fetchrow(f"{_ACCOUNT} WHERE id = $1", user_id)
    return Account(*row) if row else None


async def user_with_key(connection: Connection, key: str) -> asyncpg.Record | None:
    """The whole row. The weak key finds nobody."""
    return await connection.fetchrow("SELECT * FROM account WHERE authenticator = $1", key)


def account_of(user: asyncpg.Record) -> Account:
    return Account(*(user[name] for name in Account.__struct_fields__))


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
            await set_team(connection, user_id, await team_id_for(connection, team, now))
    return Account(user_id, email, authenticator, password_hash)


async def rename_account(connection: Connection, user_id: int, name: str) -> None:
    email = await connection.fetchval("SELECT email FROM account WHERE id = $1", user_id)
    if public_name(name, user_id, email) != name:
        raise MusterdError("a name may be published, so it cannot hold the email address; choose another")
    await connection.execute(_RENAME, user_id, name)


async def set_password(connection: Connection, user_id: int, password: str, new_key: bool = False) -> None:
    account = await account_by_id(connection, user_id)
    assert account
    password_hash = hash_password(login_hash(password, account.email))
    await set_login(connection, account, account.email, password_hash, 0.0, new_key)


async def set_login(
    connection: Connection,
    account: Account,
    email: str,
    password_hash: str,
    now: float,
    new_key: bool = False,
) -> Account:
    """Ends the user's sessions. It fails if `account` is out of date, so that a link works once.

    The key gives the password and the password the key, so only changing both at once shuts a thief out.
    """
    key = secrets.token_hex(16) if new_key else account.authenticator
    old, nameless = (account.id, account.email, account.password_hash), public_name("", account.id, email)
    try:
        new = email, password_hash, nameless, now, key
        if not await connection.fetchval(_SET_LOGIN, *old, *new, account.authenticator):
            raise AccountError(ErrorNumber.OTHER, "the account has just been changed or deleted")
    except asyncpg.UniqueViolationError:
        raise AccountError(ErrorNumber.NOT_UNIQUE, "that email address cannot be used here") from None
    return Account(account.id, email, key, password_hash)


async def set_details(
    connection: Connection,
    user_id: int,
    *,
    country: str | None = None,
    url: str | None = None,
    postal_code: str | None = None,
    send_email: bool | None = None,
    show_hosts: bool | None = None,
) -> None:
    """None keeps a value. The texts are cleaned here."""
    texts = country and clean_country(country), url and clean_url(url)
    postal_code = postal_code and postal_code.strip() and clean_name(postal_code, "postal code")
    await connection.execute(_SET_DETAILS, user_id, *texts, postal_code, send_email, show_hosts)


def check_email_is_settled(changed_at: float, now: float) -> None:
    """If a thief changed the address, its owner has this long to get the account back whole."""
    if (left := changed_at + EMAIL_SETTLES_SECONDS - now) > 0:
        raise AccountError(
            ErrorNumber.BAD_EMAIL,
            "for a week after a change of email address, it cannot be changed again and the account cannot"
            f" be deleted; hours left: {math.ceil(left / HOUR)}",
        )


async def erase_account(connection: Connection, user_id: int, now: float) -> None:
    """Rows with ids and credit stay, since tasks refer to them. Its running tasks go to other hosts."""
    async with keyed_transaction(connection):
        await lock_user(connection, user_id)
        if node := await connection.fetchval(_A_NODE_OF, user_id):
            raise MusterdError(f"user {user_id} owns the node {node}; run `musterd node remove {node}` first")
        await connection.execute(_LIST_DELETION, user_id, now)
        await forget_consent(connection, user_id, now)
        await connection.execute(_ERASE_ACCOUNT, user_id, f"deleted_{user_id}", secrets.token_hex(16))
        hosts = [row[0] for row in await connection.fetch(_ERASE_HOSTS, user_id)]
        await enforce_ban(connection, hosts, now)
        await connection.execute("UPDATE team SET founder_id = NULL WHERE founder_id = $1", user_id)
        for table in ("daily_credit", "submitter"):
            await connection.execute(f"DELETE FROM {table} WHERE user_id = $1", user_id)
        await connection.execute("UPDATE host_state SET no_work = NULL WHERE host_id = ANY ($1)", hosts)
        for table in ("host_description", "host_log", "trickle_up", "trickle_down"):
            await connection.execute(f"DELETE FROM {table} WHERE host_id = ANY ($1)", hosts)
        await erase_stored_files(connection, hosts)
        for table in ("ended_task", "task"):
            await connection.execute(_ERASE_STDERR.format(table=table), user_id)


async def forget_deletions(connection: Connection, now: float) -> None:
    await connection.execute("DELETE FROM deletion WHERE deleted_at < $1", now - DELETION_LISTED_SECONDS)
