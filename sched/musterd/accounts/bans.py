"""Bans hosts and users, and takes their tasks back."""

from musterd.accounts.admin import set_banned
from musterd.db.connections import Connection
from musterd.results.release_tasks import withdraw_tasks

# A new revision makes a request that is under way write nothing.
_INTERRUPT = "UPDATE host_state SET revision = revision + 1 WHERE host_id = ANY ($1)"
_BANNED_OWNER = """
SELECT user_id FROM host JOIN account ON account.id = user_id WHERE host.id = $1 AND banned_at IS NOT NULL
"""
_BAN_USER = "UPDATE account SET banned_at = coalesce(banned_at, $2) WHERE id = $1"
_BANNED_WITH_TASKS = """
SELECT host.id FROM host JOIN account ON account.id = host.user_id
WHERE (banned OR banned_at IS NOT NULL) AND EXISTS (SELECT FROM running_task WHERE host_id = host.id)
"""


async def ban_host(connection: Connection, host_id: int, now: float) -> int:
    """Returns how many tasks were freed."""
    async with connection.transaction():
        await set_banned(connection, host_id, True)
        return await enforce_ban(connection, [host_id], now)


async def unban_host(connection: Connection, host_id: int) -> int | None:
    """Returns its user, if that user's ban still covers it."""
    await set_banned(connection, host_id, False)
    user_id: int | None = await connection.fetchval(_BANNED_OWNER, host_id)
    return user_id


async def ban_user(connection: Connection, user_id: int, now: float) -> int:
    """Returns how many tasks were freed."""
    async with connection.transaction():
        await connection.execute(_BAN_USER, user_id, now)
        hosts = await connection.fetch("SELECT id FROM host WHERE user_id = $1", user_id)
        return await enforce_ban(connection, [row[0] for row in hosts], now)


async def unban_user(connection: Connection, user_id: int) -> None:
    """A host with a ban of its own keeps that."""
    await connection.execute("UPDATE account SET banned_at = NULL WHERE id = $1", user_id)


async def enforce_ban(connection: Connection, host_ids: list[int], now: float) -> int:
    """Voids the hosts' requests in flight and withdraws their tasks. Call it in the banning transaction."""
    await connection.execute(_INTERRUPT, host_ids)
    return await withdraw_tasks(connection, host_ids, now)


async def free_tasks_of_banned_hosts(connection: Connection, now: float) -> None:
    """A banned host can still come to hold tasks through an import, a merge or an upgrade."""
    await withdraw_tasks(connection, [row[0] for row in await connection.fetch(_BANNED_WITH_TASKS)], now)
