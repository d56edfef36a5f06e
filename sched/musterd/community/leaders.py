"""Leader boards. The order is stored now and then, but consent and credit are read at each view."""

from typing import Literal, get_args

import asyncpg

from musterd.accounts.consent import CONSENTS
from musterd.background import BackgroundTask
from musterd.db.connections import Connection

Board = Literal["user", "host", "team"]
Order = Literal["expavg_credit", "total_credit"]

PLACES = 500
PAGE = 25
RANKING_SECONDS = 600.0
LARGE_TEAM = 200
"""A smaller team's members are ranked when its page is opened."""

_LOCK = int.from_bytes(b"musterdL")
_LATEST = "SELECT DISTINCT ON (user_id) user_id, given, hosts FROM consent ORDER BY user_id DESC, id DESC"
_RANKED: dict[Board, str] = {
    "user": f"account t JOIN ({_LATEST}) c ON user_id = t.id AND given AND banned_at IS NULL",
    "host": f"host t JOIN ({_LATEST}) c ON c.user_id = t.user_id AND hosts AND NOT banned",
    "team": "team t",
}
_RANK = """
WITH ranked AS MATERIALIZED (SELECT t.id, expavg_credit, total_credit FROM {ranked} WHERE total_credit > 0)
INSERT INTO leader_board VALUES {boards}
"""
_BOARD = "('{board} {order}', $1, 0, ARRAY(SELECT id FROM ranked ORDER BY {order} DESC, id LIMIT {places}))"
_RANK_MEMBERS = f"""
INSERT INTO leader_board
SELECT 'members ' || team_id, $1, count(*),
    coalesce((array_agg(t.id ORDER BY expavg_credit DESC, t.id) FILTER (WHERE given))[:{PAGE}], '{{}}')
FROM account t LEFT JOIN ({_LATEST}) c ON user_id = t.id
WHERE team_id IS NOT NULL GROUP BY team_id HAVING count(*) >= {LARGE_TEAM}
"""
_PUBLIC_USER = f"{CONSENTS('given', 'a.id')} AND a.banned_at IS NULL"
_PLACES = """
SELECT place, cardinality(ids) AS places, ranked_at, t.*
FROM leader_board b, unnest(ids[$2 + 1 : $2 + {page}]) WITH ORDINALITY u (id, place),
    LATERAL ({row} OFFSET 0) t
WHERE b.name = $1 ORDER BY place
"""
_ROWS: dict[Board, str] = {
    "user": f"SELECT id, name, total_credit, expavg_credit FROM account a WHERE id = u.id AND {_PUBLIC_USER}",
    "host": f"""
        SELECT a.id, a.name, h.total_credit, h.expavg_credit, request #>> '{{host_info, p_model}}' AS p_model,
               request #>> '{{host_info, os_name}}' AS os_name
        FROM host h JOIN account a ON a.id = h.user_id LEFT JOIN host_description ON host_id = h.id
        WHERE h.id = u.id AND {CONSENTS("hosts", "a.id")} AND a.banned_at IS NULL AND NOT banned""",
    "team": "SELECT id, name, total_credit, expavg_credit FROM team WHERE id = u.id",
}
_TEAM = f"""
SELECT coalesce(size, cardinality(few)), coalesce(ids, few)
FROM (SELECT ARRAY(SELECT id FROM account WHERE team_id = $1 LIMIT {LARGE_TEAM}) AS few OFFSET 0) members
LEFT JOIN leader_board ON name = 'members ' || $1::bigint AND cardinality(few) = {LARGE_TEAM}
"""
_MEMBERS = f"""
SELECT * FROM (
    SELECT a.id, name, total_credit, expavg_credit
    FROM unnest($2::bigint[]) u (id), LATERAL (SELECT * FROM account WHERE id = u.id OFFSET 0) a
    WHERE team_id = $1 AND banned_at IS NULL ORDER BY expavg_credit DESC, id OFFSET 0
) a WHERE {CONSENTS("given", "a.id")} LIMIT {PAGE}
"""


async def rank(connection: Connection, now: float) -> None:
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        await connection.execute("DELETE FROM leader_board")
        for board, ranked in _RANKED.items():
            boards = (_BOARD.format(board=board, order=order, places=PLACES) for order in get_args(Order))
            await connection.execute(_RANK.format(ranked=ranked, boards=", ".join(boards)), now)
        await connection.execute(_RANK_MEMBERS, now)


class LeaderBoardTask(BackgroundTask):
    async def step(self) -> float:
        now = self.backend.clock()
        async with self.backend.connection() as connection:
            ranked_at = await connection.fetchval("SELECT max(ranked_at) FROM leader_board")
            if ranked_at is not None and 0 <= (age := now - float(ranked_at)) < RANKING_SECONDS:
                return RANKING_SECONDS - age
            await rank(connection, now)
        return RANKING_SECONDS


async def leaders(connection: Connection, board: Board, order: Order, skip: int) -> list[asyncpg.Record]:
    """For a host, `id` and `name` are its user's."""
    query = _PLACES.format(page=PAGE, row=_ROWS[board])
    return await connection.fetch(query, f"{board} {order}", min(skip, PLACES))


async def team_members(connection: Connection, team_id: int) -> tuple[int, list[asyncpg.Record]]:
    """How many it has, and the leading ones of those who consent."""
    ((size, ids),) = await connection.fetch(_TEAM, team_id)
    return size, await connection.fetch(_MEMBERS, team_id, ids)


async def public_user(connection: Connection, user_id: int | None) -> asyncpg.Record | None:
    """None unless the user consents."""
    return await connection.fetchrow(f"SELECT * FROM account a WHERE id = $1 AND {_PUBLIC_USER}", user_id)


async def public_ids(connection: Connection, user_ids: list[int]) -> set[int]:
    query = f"SELECT id FROM account a WHERE id = ANY ($1::bigint[]) AND {_PUBLIC_USER}"
    return {row[0] for row in await connection.fetch(query, user_ids)}
