"""Takes tasks back from hosts before their deadline."""

from musterd.db.connections import Connection
from musterd.model.tasks import Outcome
from musterd.results.deadlines import CARRIED, TIME_OUT

_RELEASE = TIME_OUT(", deadline = least(deadline, $2) WHERE host_id = ANY ($1) AND NOT overdue")
_WITHDRAW = f"""
WITH gone AS (
    DELETE FROM running_task WHERE host_id = ANY ($1) RETURNING *
), queued AS (
    INSERT INTO ended_task ({CARRIED}, ended_at, outcome)
    SELECT {CARRIED}, greatest($2, sent_at), {Outcome.PROJECT_ABORT} FROM gone WHERE NOT overdue
)
SELECT count(*) FROM gone WHERE NOT overdue
"""


async def release_tasks(connection: Connection, host_ids: list[int], now: float) -> int:
    """Times the hosts' tasks out now, and returns their number. A late report still counts."""
    count: int = await connection.fetchval(_RELEASE, host_ids, now)
    return count


async def withdraw_tasks(connection: Connection, host_ids: list[int], now: float) -> int:
    """Like `release_tasks`, but their uploads and reports are no longer accepted."""
    count: int = await connection.fetchval(_WITHDRAW, host_ids, now)
    return count
