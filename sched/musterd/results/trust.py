"""Adaptive replication for operators: vouch for users, and list a cheating host's unreplicated results."""

from typing import Any

from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.input_uses import RETRY_GRACE
from musterd.model.tasks import Verdict, WorkKind
from musterd.model.troubles import CaughtHost
from musterd.results.locks import lock_host, lock_user

MAX_CAUGHT = 100

_LOCK_INCONCLUSIVE = f"""
SELECT FROM open_job o WHERE sent > 0 AND (
    SELECT true FROM task WHERE job_id = o.id AND user_id = $1 AND verdict = {Verdict.INCONCLUSIVE} LIMIT 1
)
ORDER BY id FOR UPDATE
"""
_JUDGE_AGAIN = f"""
WITH waiting AS (
    UPDATE task SET verdict = {Verdict.PENDING} FROM open_job o
    WHERE o.sent > 0 AND task.job_id = ANY (ARRAY[o.id]) AND user_id = $1 AND verdict = {Verdict.INCONCLUSIVE}
    RETURNING job_id, line_id
)
INSERT INTO chore (job_id, app_id, kind, due_at)
SELECT job_id, (SELECT app_id FROM line WHERE id = line_id), {WorkKind.VALIDATE}, $2 FROM waiting
ON CONFLICT DO NOTHING
"""
# Older results are left out, since their inputs are gone.
_RECENT = f"e.trusted_host IS NOT NULL AND e.ended_at > $1::float8 - {RETRY_GRACE}"
_UNCHECKED = f"""
SELECT job.id, job.name, job.batch_id AS batch, e.ended_at AS ended
FROM ended_job e JOIN job ON job.id = e.job_id
WHERE {_RECENT} AND trusted_host = $2 AND job_id > $3 ORDER BY job_id LIMIT $4
"""
_CAUGHT = f"""
SELECT host.id, count(*) FROM host JOIN ended_job e ON trusted_host = host.id AND ended_at <= caught_at
WHERE caught_at > $1::float8 - {RETRY_GRACE} AND {_RECENT}
GROUP BY host.id ORDER BY 2 DESC, 1 LIMIT {MAX_CAUGHT}
"""
_RESET_TRUST = "UPDATE host_version SET confirmed = 0 WHERE host_id = $1 AND confirmed > 0"
_TAKE_UNCHECKED = f"""
UPDATE ended_job e SET trusted_host = NULL WHERE {_RECENT} AND trusted_host = $2 RETURNING job_id
"""


async def set_vouched(connection: Connection, user_id: int, vouched: bool, now: float) -> None:
    """Vouching for a user validates their inconclusive results again."""
    async with keyed_transaction(connection):
        await lock_user(connection, user_id)
        await connection.execute("UPDATE account SET vouched = $2 WHERE id = $1", user_id, vouched)
        if vouched:
            await connection.execute(_LOCK_INCONCLUSIVE, user_id)
            await connection.execute(_JUDGE_AGAIN, user_id, now)


async def reset_trust(connection: Connection, host_id: int) -> None:
    async with keyed_transaction(connection):
        await lock_host(connection, host_id)
        await connection.execute(_RESET_TRUST, host_id)


async def caught_hosts(connection: Connection, now: float) -> list[CaughtHost]:
    return [CaughtHost(*row) for row in await connection.fetch(_CAUGHT, now)]


async def list_unchecked(
    connection: Connection, host_id: int, now: float, *, after: int, limit: int
) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(_UNCHECKED, now, host_id, after, limit)]


async def take_unchecked(connection: Connection, host_id: int, now: float) -> list[int]:
    """Takes them off the list, for the caller to submit again in the same transaction."""
    return [row[0] for row in await connection.fetch(_TAKE_UNCHECKED, now, host_id)]
