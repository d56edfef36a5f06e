"""What may be published of users, hosts and teams, with columns named as the export's tags."""

from typing import Literal

import asyncpg

from musterd.accounts.consent import CONSENTS
from musterd.accounts.users import HOST_CPID, USER_CPID
from musterd.db.connections import Connection

Table = Literal["user", "host", "team", "user_deleted", "host_deleted"]

_CREDIT = "t.total_credit, t.expavg_credit, t.expavg_time"
_PAGE = "t.total_credit > 0 AND t.id > $1 ORDER BY t.id LIMIT $2"
_NOT_ERASED = "email NOT SIMILAR TO 'deleted[_][0-9]+'"
_DELETED = "SELECT id, cpid AS {} FROM deletion WHERE kind = '{}' AND id > $1 ORDER BY id LIMIT $2"
_TOTALS = f"""
SELECT count(*) AS nusers_total, coalesce(sum(total_credit), 0) AS total_credit,
    (SELECT count(*) FROM host t JOIN account ON account.id = user_id
     WHERE {_NOT_ERASED} AND t.total_credit > 0) AS nhosts_total,
    (SELECT count(*) FROM team WHERE total_credit > 0) AS nteams_total,
    (SELECT nullif(count(*), 0) FROM deletion WHERE kind = 'user') AS nusers_deleted_total,
    (SELECT nullif(count(*), 0) FROM deletion WHERE kind = 'host') AS nhosts_deleted_total
FROM account WHERE {_NOT_ERASED} AND total_credit > 0
"""

_QUERIES: dict[Table, str] = {
    "user": f"""
        SELECT id, name, floor(created_at)::bigint AS create_time, {_CREDIT},
               {USER_CPID} AS cpid, team_id AS teamid, nullif(country, '') AS country, nullif(url, '') AS url
        FROM account t WHERE {CONSENTS("given", "t.id")} AND {_PAGE}""",
    "host": f"""
        SELECT t.id, t.user_id AS userid, {_CREDIT},
               info.p_vendor, info.p_model, info.os_name, info.os_version,
               floor(t.created_at)::bigint AS create_time, floor(rpc_at)::bigint AS rpc_time, info.timezone,
               info.p_ncpus AS ncpus, info.p_fpops, info.p_iops, info.m_nbytes, info.m_swap, info.d_total,
               disk_free AS d_free, bandwidth AS n_bwdown,
               {HOST_CPID} AS host_cpid
        FROM host t JOIN account ON account.id = t.user_id
        LEFT JOIN host_state ON host_state.host_id = t.id LEFT JOIN host_description d ON d.host_id = t.id
        LEFT JOIN jsonb_to_record(request->'host_info') info (
            p_vendor text, p_model text, os_name text, os_version text, timezone bigint, p_ncpus bigint,
            p_fpops float8, p_iops float8, m_nbytes float8, m_swap float8, d_total float8
        ) ON true
        WHERE {CONSENTS("hosts", "t.user_id")} AND {_PAGE}""",
    "team": f"""
        SELECT id, type, name,
               CASE WHEN {CONSENTS("given", "founder_id")} THEN founder_id ELSE 0 END AS userid,
               {_CREDIT}, floor(created_at)::bigint AS create_time, nullif(url, '') AS url,
               nullif(description, '') AS description, nullif(country, '') AS country
        FROM team t WHERE {_PAGE}""",
    "user_deleted": _DELETED.format("cpid", "user"),
    "host_deleted": _DELETED.format("host_cpid", "host"),
}


async def credited(connection: Connection, table: Table, after: int, limit: int) -> list[asyncpg.Record]:
    """A page of those who have credit, or were deleted. Users and hosts also need the user's consent."""
    return await connection.fetch(_QUERIES[table], after, limit)


async def totals(connection: Connection) -> dict[str, float]:
    """The totals name nobody, so they count those without consent too."""
    return dict((await connection.fetch(_TOTALS))[0])
