"""What may be published of users, hosts and teams, with columns named as the export's tags."""

from typing import Literal

import asyncpg

from musterd.db.connections import Connection

Table = Literal["user", "host", "team"]

_CREDIT = "t.total_credit, t.expavg_credit, t.expavg_time"
_PAGE = "t.total_credit > 0 AND t.id > $1 ORDER BY t.id LIMIT $2"
_NOT_ERASED = "email NOT SIMILAR TO 'deleted[_][0-9]+'"
_CONSENTS = "(SELECT {} FROM consent c WHERE c.user_id = {} ORDER BY c.id DESC LIMIT 1)"
_TOTALS = f"""
SELECT count(*) AS nusers_total, coalesce(sum(total_credit), 0) AS total_credit,
    (SELECT count(*) FROM host t JOIN account ON account.id = user_id
     WHERE {_NOT_ERASED} AND t.total_credit > 0) AS nhosts_total,
    (SELECT count(*) FROM team WHERE total_credit > 0) AS nteams_total
FROM account WHERE {_NOT_ERASED} AND total_credit > 0
"""

# Each id that spans projects is hashed with the user's email address, so that nobody can claim another's.
# An imported host's is hashed already, until its first request here.
_QUERIES: dict[Table, str] = {
    "user": f"""
        SELECT id, name, floor(created_at)::bigint AS create_time, {_CREDIT},
               md5(nullif(cross_project_id, '') || email) AS cpid, team_id AS teamid
        FROM account t WHERE {_CONSENTS.format("given", "t.id")} AND {_PAGE}""",
    "host": f"""
        SELECT t.id, t.user_id AS userid, {_CREDIT},
               info.p_vendor, info.p_model, info.os_name, info.os_version,
               floor(t.created_at)::bigint AS create_time, floor(rpc_at)::bigint AS rpc_time, info.timezone,
               info.p_ncpus AS ncpus, info.p_fpops, info.p_iops, info.m_nbytes, info.m_swap, info.d_total,
               disk_free AS d_free, bandwidth AS n_bwdown,
               CASE WHEN revision = 0 THEN d.host_cpid ELSE md5(nullif(d.host_cpid, '') || email) END
                   AS host_cpid
        FROM host t JOIN account ON account.id = t.user_id
        LEFT JOIN host_state ON host_state.host_id = t.id LEFT JOIN host_description d ON d.host_id = t.id
        LEFT JOIN jsonb_to_record(request->'host_info') info (
            p_vendor text, p_model text, os_name text, os_version text, timezone bigint, p_ncpus bigint,
            p_fpops float8, p_iops float8, m_nbytes float8, m_swap float8, d_total float8
        ) ON true
        WHERE {_CONSENTS.format("hosts", "t.user_id")} AND {_PAGE}""",
    "team": f"""
        SELECT id, 0 AS type, name, 0 AS userid, {_CREDIT}, floor(created_at)::bigint AS create_time
        FROM team t WHERE {_PAGE}""",
}


async def credited(connection: Connection, table: Table, after: int, limit: int) -> list[asyncpg.Record]:
    """A page of those who have credit. Users and hosts also need the user's consent."""
    return await connection.fetch(_QUERIES[table], after, limit)


async def totals(connection: Connection) -> dict[str, float]:
    """The totals name nobody, so they count those without consent too."""
    return dict((await connection.fetch(_TOTALS))[0])
