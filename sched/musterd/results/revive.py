"""Makes failed jobs open again, inside the transaction of a retry."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import execute_each
from musterd.dispatch.needs import needs_key
from musterd.errors import MusterdError
from musterd.files.small_inputs import share_own
from musterd.files.store import FileStore
from musterd.jobs.dependencies import examine_later, follow_batches
from musterd.jobs.input_writer import InputWriter
from musterd.jobs.job_classes import JobClassFinder
from musterd.jobs.open_jobs import OPEN_COLUMNS, open_job_row
from musterd.jobs.specs import load_specs
from musterd.model.jobs import InputFile, decode_inputs
from musterd.model.small_inputs import OWN_PREFIX
from musterd.model.tasks import Ending, Outcome, Verdict, WorkKind

_CHUNK = 2000
_CARRIED = "job_id, replica, host_id, user_id, version_id, sent_at, peak_flops, name"
_RESULT = "ended_at, elapsed, cpu_time, exit_status, outcome, stderr"

_TAKE = f"""
DELETE FROM ended_job WHERE job_id = {any_id(1)} AND ending > {Ending.CANCELLED}
RETURNING job_id, batch_id, ending = {Ending.DEPENDENCY}
"""
_DROP_WORK_ITEMS = f"""
WITH comments AS (DELETE FROM job_comment WHERE job_id = {any_id(1)})
DELETE FROM chore WHERE job_id = {any_id(1)} RETURNING job_id, kind, due_at > $2 AND error IS NULL
"""
# These tasks were aborted when their job failed. A host is also told to abort a task that has no row.
_END_RUNNING = f"""
WITH stopped AS (DELETE FROM running_task WHERE job_id = {any_id(1)} RETURNING *)
INSERT INTO task ({_CARRIED}, {_RESULT}, verdict, credit)
SELECT {_CARRIED}, $2, 0, 0, 0, {Outcome.PROJECT_ABORT}, '', {Verdict.NONE}, 0 FROM stopped WHERE NOT overdue
"""
_END_REPORTED = f"""
WITH reported AS (DELETE FROM ended_task WHERE job_id = ANY ($1) RETURNING *)
INSERT INTO task ({_CARRIED}, {_RESULT}, verdict, credit)
SELECT {_CARRIED}, {_RESULT}, {Verdict.NONE}, 0 FROM reported ORDER BY id DESC ON CONFLICT DO NOTHING
"""
_START_AGAIN = f"""
WITH kept AS (DELETE FROM failed_job WHERE job_id = {any_id(1)} RETURNING *), jobs AS (
    UPDATE job SET first_replica = (SELECT coalesce(max(replica) + 1, 0) FROM task WHERE job_id = job.id)
    WHERE id = {any_id(1)} RETURNING id, spec_id, inputs, first_replica
)
SELECT jobs.*, coalesce(place, 0), coalesce(held, false), coalesce(held_by_owner, false)
FROM jobs FULL JOIN kept ON job_id = id
"""
_COUNT = "UPDATE batch_progress SET failed = failed - $2, retried = retried + $2 WHERE batch_id = $1"


class Reviver:
    def __init__(self, connection: Connection, files: FileStore, now: float) -> None:
        self._connection, self._now = connection, now
        self._inputs = InputWriter(connection, files, None, now)
        self._job_classes = JobClassFinder(connection)
        self._blocked_batches: set[int] = set()
        self.retried: Counter[int] = Counter()
        """By batch."""

    async def revive(self, job_ids: Sequence[int]) -> None:
        """A job that failed with its parent is blocked again."""
        for start in range(0, len(job_ids), _CHUNK):
            rows = await self._connection.fetch(_TAKE, int_array(job_ids[start : start + _CHUNK]))
            self.retried.update(row[1] for row in rows)
            self._blocked_batches.update(row[1] for row in rows if row[2])
            await self._open([row[0] for row in rows], {row[0] for row in rows if row[2]})

    async def finish(self) -> None:
        """Last in the transaction: it locks the counts of the batches."""
        await self._inputs.write_uses()
        await execute_each(self._connection, _COUNT, sorted(self.retried.items()))
        await follow_batches(self._connection, self.retried)
        await examine_later(self._connection, self._blocked_batches)

    async def _open(self, ids: list[int], blocked: set[int]) -> None:
        connection, wanted = self._connection, int_array(ids)
        holding_inputs = await self._drop_work_items(wanted)
        await connection.execute(_END_RUNNING, wanted, self._now)
        await connection.execute(_END_REPORTED, ids)
        rows = await connection.fetch(_START_AGAIN, wanted)
        specs = await load_specs(connection, (row[1] for row in rows))
        kinds = {i: (await self._job_classes.class_for(spec), needs_key(spec)) for i, spec in specs.items()}
        own = {row[0]: decode_inputs(row[2]) for row in rows if row[2]}
        own |= await self._share({i: files for i, files in own.items() if i not in holding_inputs})
        records = []
        for job_id, spec_id, _, sent, place, *hold in rows:
            inputs = specs[spec_id].inputs + own.get(job_id, ())
            if job_id not in holding_inputs:
                self._inputs.add_shared(inputs)
            row = open_job_row(job_id, *kinds[spec_id], place, specs[spec_id], inputs, job_id in blocked)
            records.append((*row, sent, *hold))
        columns = (*OPEN_COLUMNS, "sent", "held", "held_by_owner")
        await connection.copy_records_to_table("open_job", records=records, columns=columns)
        await self._inputs.end_chunk()

    async def _drop_work_items(self, wanted: str) -> set[int]:
        """Returns the jobs that have not released their inputs yet."""
        rows = await self._connection.fetch(_DROP_WORK_ITEMS, wanted, self._now)
        for job_id, kind, is_leased in rows:
            if kind == WorkKind.ASSIMILATE and is_leased:  # its end would remove the job's next work item
                raise MusterdError(
                    f"an assimilator is being told that job {job_id} failed; retry in a moment"
                )
        return {job_id for job_id, kind, _ in rows if kind == WorkKind.DELETE_FILES}

    async def _share(self, inputs: dict[int, tuple[InputFile, ...]]) -> dict[int, tuple[InputFile, ...]]:
        """A released job's own small inputs will be deleted at a set time, so it gets shared copies."""
        names = [file.name for files in inputs.values() for file in files if file.name.startswith(OWN_PREFIX)]
        if not names:
            return {}
        shared = await share_own(self._connection, names)
        for name in names:
            if name not in shared:
                raise MusterdError(f"the input {name} is no longer stored; submit it again")
        renamed = {
            job_id: tuple(replace(file, name=shared.get(file.name, file.name)) for file in files)
            for job_id, files in inputs.items()
        }
        changes = [(job_id, msgspec.json.encode(files).decode()) for job_id, files in renamed.items()]
        await execute_each(self._connection, "UPDATE job SET inputs = $2 WHERE id = $1", changes)
        return renamed
