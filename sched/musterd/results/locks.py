"""The row locks that let several backends work at once.

A job's open_job or ended_job row guards the job and its tasks, and a host's row guards its track records.
Backends never wait for either: they pass over what is locked. Commands wait, for hosts before jobs, by id.

What all share is written last, in this order, each by key: accounts, teams, version records, owners' usage,
batches' counts. Only there does one backend wait for another.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import TypeVar

from musterd.db.connections import Connection
from musterd.db.row_locks import Locked
from musterd.db.transactions import keyed_transaction

ACCOUNT_WAIT_SECONDS = 0.5
"""Longer than a backend holds an account, and shorter than PostgreSQL takes to look for a deadlock."""

IS_BUSY = (
    "((SELECT true FROM {table} WHERE id = {id} FOR NO KEY UPDATE SKIP LOCKED) IS NULL"
    " AND (SELECT true FROM {table} WHERE id = {id}) IS NOT NULL)"
).format
"""SQL that locks a row if it can, and is true if somebody else has."""

_BUSY_HOSTS = f"SELECT id FROM unnest($1::bigint[]) u (id) WHERE {IS_BUSY(table='host', id='u.id')}"
_BUSY_USERS = f"""
SELECT id FROM account a
WHERE id = ANY ($1) AND ({IS_BUSY(table="account", id="a.id")} OR {IS_BUSY(table="team", id="a.team_id")})
"""

_T = TypeVar("_T")


class _AccountLocked(Exception):
    def __init__(self, users: Collection[int]) -> None:
        self.users = users


async def try_lock_hosts(connection: Connection, host_ids: Collection[int]) -> set[int]:
    """Returns those that somebody else has locked."""
    return {row[0] for row in await connection.fetch(_BUSY_HOSTS, list(host_ids))} if host_ids else set()


async def lock_host(connection: Connection, host_id: int) -> None:
    await connection.execute("SELECT FROM host WHERE id = $1 FOR NO KEY UPDATE", host_id)


async def lock_user(connection: Connection, user_id: int) -> None:
    """Until the transaction ends, no backend records, judges or credits a task of this user."""
    await connection.execute("SELECT FROM host WHERE user_id = $1 ORDER BY id FOR NO KEY UPDATE", user_id)
    await connection.execute("SELECT FROM account WHERE id = $1 FOR NO KEY UPDATE", user_id)


@asynccontextmanager
async def writing_accounts(connection: Connection, users: Collection[int]) -> AsyncIterator[None]:
    """Within `around_locked_users`: if the block has to wait long, the transaction starts again."""
    await connection.execute(f"SET LOCAL lock_timeout = {ACCOUNT_WAIT_SECONDS * 1000:.0f}")
    try:
        yield
    except Locked:
        raise _AccountLocked(users) from None
    await connection.execute("SET LOCAL lock_timeout TO DEFAULT")


async def around_locked_users(
    connection: Connection, locked_users: set[int], attempt: Callable[[], Awaitable[_T]]
) -> _T:
    """Runs `attempt` in a transaction. It must pass over the tasks of `locked_users`, which is kept current.

    Locking accounts at the start would be simpler, but one user's hosts could then use only one backend.
    """
    while True:
        if locked_users:
            rows = await connection.fetch(_BUSY_USERS, list(locked_users))
            locked_users.intersection_update(row[0] for row in rows)
        try:
            async with keyed_transaction(connection):
                return await attempt()
        except _AccountLocked as error:
            locked_users.update(error.users)
