"""Offers one more task of each job that holds up the end of a batch."""

from musterd.protocol.tasks import Stage
from musterd.store.database import Connection
from musterd.store.ledger import ledger_transaction, load_handlings

_ENDING_BATCHES = """
SELECT id, first_job, last_job FROM batch JOIN batch_progress ON batch_id = id
WHERE app_id = ANY ($1) AND done + failed + cancelled BETWEEN jobs * $2::float8 AND jobs - 1
"""
_HURRY = f"""
UPDATE open_job o SET unsent = 1, stage = {Stage.URGENT} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM open_job o
    WHERE id BETWEEN $2 AND $3 AND unsent = 0 AND stage <> {Stage.URGENT} AND target IS NULL
      AND (SELECT true FROM running_task WHERE job_id = o.id AND NOT overdue LIMIT 1)
      AND sent < (
          SELECT (SELECT (definition -> 'max_tasks')::integer FROM job_spec WHERE id = spec_id)
          FROM job WHERE id = o.id AND batch_id = $1
      )
    FOR UPDATE SKIP LOCKED
))
"""


async def accelerate_batches(connection: Connection, ended_fraction: float) -> None:
    apps = [app_id for app_id, handling in (await load_handlings(connection)).items() if handling.accelerate]
    for batch in await connection.fetch(_ENDING_BATCHES, apps, ended_fraction) if apps else ():
        async with ledger_transaction(connection):
            await connection.execute(_HURRY, *batch)
