"""Times out tasks that are past their deadline, and ends reservations that no host took up."""

from musterd.background import BackgroundTask
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.model.tasks import Abort, Outcome
from musterd.results.reservations import end_reservations

BATCH = 2000
INTERVAL = 0.5

CARRIED = (
    "job_id, host_id, user_id, line_id, version_id, sent_at, deadline, peak_flops, estimate, replica, name"
)
"""The columns that go from running_task to ended_task."""
TIME_OUT = f"""
WITH late AS (
    UPDATE running_task SET overdue = true, abort = greatest(abort, {Abort.IF_NOT_STARTED}){{}}
    RETURNING {CARRIED}
), queued AS (
    INSERT INTO ended_task ({CARRIED}, ended_at, outcome)
    SELECT *, greatest(deadline, sent_at), {Outcome.NO_REPLY} FROM late
)
SELECT count(*) FROM late
""".format
"""Takes the rest of the UPDATE: any further columns, and its WHERE."""
_TIME_OUT_LATE = TIME_OUT(""" WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM running_task WHERE deadline < $1 AND NOT overdue
    ORDER BY deadline LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
))""")
_ABANDON = """
DELETE FROM running_task WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM running_task r
    WHERE overdue AND deadline < $1 AND (SELECT true FROM open_job WHERE id = r.job_id) IS NULL
    FOR UPDATE SKIP LOCKED
))
"""
_NEXT_DUE = """
SELECT least(
    (SELECT min(deadline) FROM running_task WHERE NOT overdue),
    (SELECT min(reserved_until) FROM open_job WHERE unsent > 0)
)
"""


async def time_out_tasks(connection: Connection, now: float, limit: int) -> int:
    """Queues a NO_REPLY in ended_task for each overdue task, and returns how many there were."""
    async with keyed_transaction(connection):
        count: int = await connection.fetchval(_TIME_OUT_LATE, now, limit)
    return count


async def abandon_tasks(connection: Connection, due_before: float) -> None:
    """Stops waiting for the late reports of jobs that have ended."""
    await connection.execute(_ABANDON, due_before)


class DeadlineTask(BackgroundTask):
    def next_due(self) -> str:
        return _NEXT_DUE

    async def step(self) -> float:
        backend = self.backend
        async with backend.connection() as connection:
            late = await time_out_tasks(connection, backend.clock(), BATCH)
            expired = await end_reservations(
                connection, self.settings, backend.random, backend.clock(), BATCH
            )
        return 0 if BATCH in (late, expired) else INTERVAL
