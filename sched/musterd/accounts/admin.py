"""Operators' queries and edits of users and hosts."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from musterd.accounts.stored_files import merge_stored_files
from musterd.boinc.host_state import Account, HostState
from musterd.boinc.request import SchedulerRequest
from musterd.db.connections import Connection
from musterd.errors import MusterdError

PreferenceKind = Literal["global", "project"]

_HOSTS = """
SELECT h.id, h.user_id, h.venue, h.total_credit, s.rpc_at, d.request,
       h.banned OR (SELECT banned_at IS NOT NULL FROM account WHERE id = h.user_id) AS banned,
       (SELECT count(*) FROM running_task WHERE host_id = h.id AND NOT overdue) AS running
FROM host h LEFT JOIN host_state s ON s.host_id = h.id LEFT JOIN host_description d ON d.host_id = h.id
WHERE h.merged_into IS NULL AND h.id > $1 AND ($2::bigint IS NULL OR h.user_id = $2)
ORDER BY h.id LIMIT $3
"""
_DESCRIPTIONS = """
SELECT host_id, request, disk_free, disk_used, bandwidth, availability
FROM host_description JOIN host_state USING (host_id) WHERE host_id = ANY ($1)
"""
_USERS = """
SELECT id, email, name, venue, total_credit AS credit, vouched, banned_at IS NOT NULL AS banned,
       (SELECT count(*) FROM host WHERE user_id = account.id AND merged_into IS NULL) AS hosts
FROM account WHERE id > $1 ORDER BY id LIMIT $2
"""


async def find_user_id(connection: Connection, user: str) -> int:
    """By email address or by id."""
    if user.isdecimal() and len(user) < 19:
        user_id = await connection.fetchval("SELECT id FROM account WHERE id = $1", int(user))
    else:
        user_id = await connection.fetchval("SELECT id FROM account WHERE email = $1", user.strip().lower())
    if user_id is None:
        raise MusterdError(f"there is no user {user!r}; `musterd user list` shows them")
    return int(user_id)


async def require_host(connection: Connection, host_id: int) -> None:
    row = await connection.fetchrow("SELECT merged_into FROM host WHERE id = $1", host_id)
    if row is None:
        raise MusterdError(f"there is no host {host_id}; `musterd host list` shows them")
    if row["merged_into"] is not None:
        raise MusterdError(f"host {host_id} was merged; use host {row['merged_into']}")


async def list_users(connection: Connection, *, after: int, limit: int) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(_USERS, after, limit)]


async def list_hosts(
    connection: Connection, *, user_id: int | None, after: int, limit: int
) -> list[dict[str, Any]]:
    hosts = []
    for row in await connection.fetch(_HOSTS, after, user_id, limit):
        request = msgspec.json.decode(row["request"] or "{}", type=SchedulerRequest)
        hosts.append(
            {
                "id": row["id"],
                "user": row["user_id"],
                "name": request.host_info.domain_name,
                "platform": request.platform_name,
                "cpus": request.host_info.p_ncpus,
                "coprocessors": ", ".join(f"{coproc.count} {coproc.type}" for coproc in request.coprocs),
                "running": row["running"],
                "credit": row["total_credit"],
                "venue": row["venue"],
                "banned": row["banned"],
                "seen": row["rpc_at"] or None,
            }
        )
    return hosts


async def load_description(connection: Connection, host_id: int) -> SchedulerRequest:
    """The host's last description of itself, as a request that asks for no work and lists no tasks."""
    await require_host(connection, host_id)
    if (request := (await load_descriptions(connection, [host_id])).get(host_id)) is None:
        raise MusterdError(f"host {host_id} has not described itself yet; wait for its first request")
    return request


async def load_descriptions(connection: Connection, host_ids: Sequence[int]) -> dict[int, SchedulerRequest]:
    """Of those that have one."""
    requests = {}
    for row in await connection.fetch(_DESCRIPTIONS, host_ids):
        request = requests[row["host_id"]] = msgspec.json.decode(row["request"], type=SchedulerRequest)
        request.hostid = row["host_id"]
        request.host_info.d_free = row["disk_free"]
        request.disk_usage.d_boinc_used_total = row["disk_used"]
        request.net_stats.bwdown = row["bandwidth"]
        request.time_stats.on_frac = row["availability"]
    return requests


async def set_banned(connection: Connection, host_id: int, banned: bool) -> None:
    await require_host(connection, host_id)
    await connection.execute("UPDATE host SET banned = $2 WHERE id = $1", host_id, banned)


async def set_host_venue(connection: Connection, host_id: int, venue: str) -> None:
    await require_host(connection, host_id)
    await connection.execute("UPDATE host SET venue = $2 WHERE id = $1", host_id, venue)


async def set_user_venue(connection: Connection, user_id: int, venue: str) -> None:
    await connection.execute("UPDATE account SET venue = $2 WHERE id = $1", user_id, venue)


async def merge_hosts(connection: Connection, old_id: int, new_id: int) -> None:
    """The old host's credit and tasks go to the new one, and so does a client that calls with the old id."""
    if old_id == new_id:
        raise MusterdError("a host cannot be merged into itself")
    async with connection.transaction():
        owners = await connection.fetch(
            "SELECT user_id FROM host WHERE id IN ($1, $2) ORDER BY id FOR UPDATE", old_id, new_id
        )
        await require_host(connection, old_id)
        await require_host(connection, new_id)
        if owners[0]["user_id"] != owners[1]["user_id"]:
            raise MusterdError(f"hosts {old_id} and {new_id} belong to different users")
        await connection.execute(
            "UPDATE host SET total_credit = total_credit + (SELECT total_credit FROM host WHERE id = $1)"
            " WHERE id = $2",
            old_id,
            new_id,
        )
        await connection.execute("UPDATE running_task SET host_id = $2 WHERE host_id = $1", old_id, new_id)
        await merge_stored_files(connection, old_id, new_id)
        await connection.execute(
            "UPDATE host SET merged_into = $2, total_credit = 0, expavg_credit = 0"
            " WHERE id = $1 OR merged_into = $1",
            old_id,
            new_id,
        )


async def load_preferences(connection: Connection, user_id: int, kind: PreferenceKind) -> str:
    xml: str = await connection.fetchval(f"SELECT {kind}_prefs FROM account WHERE id = $1", user_id)
    return xml


async def save_preferences(connection: Connection, user_id: int, kind: PreferenceKind, xml: str) -> None:
    await connection.execute(f"UPDATE account SET {kind}_prefs = $2 WHERE id = $1", user_id, xml)


async def load_host_log(connection: Connection, host_id: int, kind: str) -> str | None:
    await require_host(connection, host_id)
    lines: str | None = await connection.fetchval(
        "SELECT lines FROM host_log WHERE host_id = $1 AND kind = $2", host_id, kind
    )
    return lines


async def new_host_of(connection: Connection, user_id: int) -> HostState:
    """What dispatch would know of a host that the user attached now. Its id is 0."""
    ((venue, team_id, global_prefs, project_prefs),) = await connection.fetch(
        "SELECT venue, team_id, global_prefs, project_prefs FROM account WHERE id = $1", user_id
    )
    account = Account(user_id, team_id=team_id, global_prefs=global_prefs, project_prefs=project_prefs)
    return HostState(0, account, venue=venue)
