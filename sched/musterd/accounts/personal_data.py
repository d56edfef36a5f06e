"""All that is stored about a user, as one JSON document. Keys and password hashes stay out."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from musterd.db.connections import Connection

PAGE = 100

_OF_HOST = "(SELECT coalesce(json_agg(t), '[]') FROM {} t WHERE host_id = h.id)".format
_OF_USER = "(SELECT coalesce(json_agg(t), '[]') FROM {} t WHERE {} = $1)".format
_ACCOUNT = f"""
SELECT json_build_object(
    'account', to_jsonb(a) - '{{authenticator, password_hash}}'::text[],
    'team', (SELECT name FROM team WHERE id = team_id),
    'teams_founded', {_OF_USER("team", "founder_id")},
    'statistics_consent', {_OF_USER("consent", "user_id")},
    'terms_consent', {_OF_USER("terms_consent", "user_id")},
    'submitter', {_OF_USER("submitter", "user_id")},
    'daily_credit', {_OF_USER("daily_credit", "user_id")}
)::text FROM account a WHERE id = $1
"""
_HOST = f"""
SELECT (to_jsonb(h) - 'caught_at' || jsonb_build_object(
    'description', request, 'rpc_at', rpc_at, 'no_work', no_work, 'logs', {_OF_HOST("host_log")},
    'trickle_messages', {_OF_HOST("trickle_up")}, 'running_tasks', {_OF_HOST("running_task")},
    'storage', {_OF_HOST("host_storage")}, 'files', {_OF_HOST("host_file")},
    'transfers', {_OF_HOST("host_transfer")}
))::text, h.id
FROM (SELECT * FROM host WHERE user_id = $1 AND id > $2 ORDER BY id + 0 LIMIT {PAGE // 10}) h
LEFT JOIN host_state s ON s.host_id = h.id LEFT JOIN host_description d ON d.host_id = h.id ORDER BY h.id
"""
_TASKS = f"""
SELECT (to_jsonb(t) - '{{outputs, remark}}'::text[])::text, host_id, ended_at, job_id, replica
FROM (
    SELECT * FROM task WHERE user_id = $1 AND (host_id, ended_at, job_id, replica) > ($2, $3, $4, $5)
    ORDER BY host_id, ended_at, job_id, replica LIMIT {PAGE}
) t ORDER BY 2, 3, 4, 5
"""


async def personal_data(
    connected: Callable[[], AbstractAsyncContextManager[Connection]], user_id: int
) -> AsyncIterator[str]:
    """In pieces, with no connection held between them."""
    async with connected() as connection:
        start: str = await connection.fetchval(_ACCOUNT, user_id)
    yield start.removesuffix("}")
    for name, query, columns in ("hosts", _HOST, 1), ("tasks", _TASKS, 4):
        yield f',\n"{name}": ['
        after, comma = (-1,) * columns, ""
        while True:
            async with connected() as connection:
                rows = await connection.fetch(query, user_id, *after)
            if not rows:
                break
            yield comma + ",".join(f"\n{row[0]}" for row in rows)
            after, comma = tuple(rows[-1])[1:], ","
        yield "]"
    yield "}\n"
