"""The accounts that may submit jobs with their key, as science portals do."""

from msgspec import Struct

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.limits import check_name

_ALLOWED = """
SELECT user_id, email, owner, apps, own_hosts FROM submitter JOIN account ON id = user_id
WHERE banned_at IS NULL
"""
_ADD = """
INSERT INTO submitter VALUES ($1, $2, $3, $4)
ON CONFLICT (user_id) DO UPDATE SET (owner, apps, own_hosts) = ($2, $3, $4)
"""


class Submitter(Struct, frozen=True):
    user: int
    email: str
    owner: str
    apps: list[str] | None
    """None: all."""
    own_hosts: bool


def default_owner(user_id: int) -> str:
    return f"user_{user_id}"


async def add_submitter(
    connection: Connection, user_id: int, owner: str, apps: list[str] | None, own_hosts: bool
) -> None:
    check_name("owner", owner)
    await connection.execute(_ADD, user_id, owner, apps, own_hosts)


async def remove_submitter(connection: Connection, user_id: int) -> None:
    if not await connection.fetchval("DELETE FROM submitter WHERE user_id = $1 RETURNING true", user_id):
        raise MusterdError(f"user {user_id} is no submitter; `musterd submitter list` shows those who are")


async def list_submitters(connection: Connection) -> list[Submitter]:
    return [Submitter(*row) for row in await connection.fetch(f"{_ALLOWED} ORDER BY user_id")]


async def find_submitter(connection: Connection, key: str) -> Submitter | None:
    """By the account's full key."""
    row = await connection.fetchrow(f"{_ALLOWED} AND authenticator = $1", key)
    return Submitter(*row) if row else None


async def keys_of_owner(connection: Connection, owner: str) -> list[str]:
    query = f"SELECT authenticator FROM account JOIN ({_ALLOWED}) s ON id = user_id WHERE owner = $1"
    return [row[0] for row in await connection.fetch(query, owner)]
