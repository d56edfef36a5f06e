"""Batch acceleration: sends the last jobs of a batch to fast, reliable hosts as well."""

from musterd.background import BackgroundTask
from musterd.db.transactions import keyed_transaction
from musterd.model.tasks import Stage
from musterd.results.repository import load_handlings

INTERVAL = 5.0

_NEARLY_DONE_BATCHES = """
SELECT id, first_job, last_job FROM batch JOIN batch_progress ON batch_id = id
WHERE app_id = ANY ($1) AND done + failed + cancelled BETWEEN jobs * $2::float8 AND jobs - 1
"""
_ADD_URGENT_TASKS = f"""
UPDATE open_job o SET unsent = 1, stage = {Stage.URGENT}, reserved_until = NULL WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM open_job o
    WHERE id BETWEEN $2 AND $3 AND unsent = 0 AND stage <> {Stage.URGENT} AND target IS NULL
      AND (SELECT true FROM running_task WHERE job_id = o.id AND NOT overdue LIMIT 1)
      AND sent < (
          SELECT (SELECT (definition -> 'max_tasks')::integer FROM job_spec WHERE id = spec_id)
              + first_replica
          FROM job WHERE id = o.id AND batch_id = $1
      )
    FOR UPDATE SKIP LOCKED
))
"""


class AccelerationTask(BackgroundTask):
    async def step(self) -> float:
        fraction = self.settings.lifecycle.batch_accel_fraction
        async with self.backend.connection() as connection:
            handlings = await load_handlings(connection)
            apps = [app_id for app_id, handling in handlings.items() if handling.accelerate]
            for batch in await connection.fetch(_NEARLY_DONE_BATCHES, apps, fraction) if apps else ():
                async with keyed_transaction(connection):
                    await connection.execute(_ADD_URGENT_TASKS, *batch)
        return INTERVAL
