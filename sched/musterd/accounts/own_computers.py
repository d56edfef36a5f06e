"""What a user sees of their own computers, tasks and credit. Every statement is confined to that user."""

import asyncpg

from musterd.clock import DAY
from musterd.db.connections import Connection

PLOTTED_DAYS = 60

_HOSTS = """
SELECT h.*, request, request #>> '{host_info, domain_name}' AS name,
       (SELECT count(*) FROM running_task WHERE host_id = h.id AND NOT overdue) AS running
FROM (
    SELECT * FROM host h, LATERAL (SELECT * FROM host_state WHERE host_id = h.id OFFSET 0) s
    WHERE user_id = $1 AND merged_into IS NULL AND %s ORDER BY rpc_at DESC, id LIMIT $2 OFFSET $3
) h LEFT JOIN LATERAL (SELECT request FROM host_description WHERE host_id = h.id OFFSET 0) d ON true
ORDER BY rpc_at DESC, id
"""
_TASKS = """
SELECT t.*, coalesce(
    t.name, (SELECT name || '_' || replica FROM job WHERE id = job_id), job_id || '_' || replica
) AS task
FROM (
    SELECT t.* FROM unnest($2::bigint[]) h (id), LATERAL (
        (SELECT host_id, job_id, replica, name, sent_at AS at, deadline, NULL::smallint AS outcome,
                NULL::smallint AS verdict, 0 AS exit_status, 0::float4 AS elapsed, 0::float8 AS credit
         FROM running_task WHERE host_id = h.id AND user_id = $1 AND NOT overdue
         ORDER BY sent_at DESC LIMIT $3)
        UNION ALL
        (SELECT host_id, job_id, replica, name, ended_at, NULL, outcome, verdict, exit_status, elapsed, credit
         FROM task WHERE user_id = $1 AND host_id = h.id ORDER BY ended_at DESC LIMIT $3)
    ) t
) t ORDER BY outcome IS NULL DESC, at DESC, job_id DESC
"""
_SET_VENUE = "UPDATE host SET venue = $3 WHERE id = $2 AND user_id = $1 RETURNING true"


async def own_hosts(connection: Connection, user_id: int, limit: int, skip: int = 0) -> list[asyncpg.Record]:
    """The one that called last comes first."""
    return await connection.fetch(_HOSTS % "true", user_id, limit, skip)


async def own_host(connection: Connection, user_id: int, host_id: int) -> asyncpg.Record | None:
    return await connection.fetchrow(_HOSTS % "id = $4", user_id, 1, 0, host_id)


async def recent_tasks(
    connection: Connection, user_id: int, host_ids: list[int], each: int
) -> list[asyncpg.Record]:
    """Up to `each` running tasks of each host, then as many that have ended."""
    return await connection.fetch(_TASKS, user_id, host_ids, each)


async def set_own_venue(connection: Connection, user_id: int, host_id: int, venue: str) -> bool:
    return bool(await connection.fetchval(_SET_VENUE, user_id, host_id, venue))


async def daily_credit(connection: Connection, user: asyncpg.Record, now: float) -> list[float]:
    """What the user earned on each day, up to today. Days are UTC's."""
    first, earned = int(now // DAY) - PLOTTED_DAYS + 1, [0.0] * PLOTTED_DAYS
    query = "SELECT day, total FROM daily_credit WHERE user_id = $1 AND day >= $2 ORDER BY day DESC"
    later = user["total_credit"]
    for day, total in await connection.fetch(query, user["id"], first):
        if day - first < PLOTTED_DAYS:
            earned[day - first] = max(later - total, 0.0)
        later = total
    return earned
