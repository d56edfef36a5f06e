"""Loads jobs for the rules in `lifecycle` to change, and writes back what they changed.

`locks` says how such transactions keep apart.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set

import msgspec

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import execute_each
from musterd.files.input_uses import keep_for_retry, release_inputs
from musterd.files.small_inputs import release_own
from musterd.jobs.specs import load_specs
from musterd.lifecycle.model import JobState, Retry, Task
from musterd.model.result_options import Handling
from musterd.model.small_inputs import OWN_PREFIX
from musterd.model.tasks import Abort, Ending, Verdict, WorkKind
from musterd.results.locks import try_lock_hosts

TASK_COLUMNS = "replica, host_id, user_id, version_id, sent_at, ended_at, elapsed, peak_flops, outcome"
"""The first fields of a Task."""

_JOBS = f"""
SELECT id, batch_id, spec_id, first_replica, inputs @? '$[*].name ? (!(@ starts with "{OWN_PREFIX}"))'
FROM job WHERE id = {any_id(1)}
"""
_OPEN = f"SELECT id, unsent, sent, stage FROM open_job WHERE id = {any_id(1)}"
_ENDED = "SELECT job_id, ending, canonical, trusted_host FROM ended_job WHERE job_id = ANY ($1)"
_TASKS = f"SELECT job_id, {TASK_COLUMNS}, verdict, credit, remark, exit_status FROM task"

_JUDGE_TASK = """
UPDATE task SET outcome = $3, verdict = $4, credit = $5, remark = $6, exit_status = $7
WHERE job_id = $1 AND replica = $2
"""
_REQUEUE = """
UPDATE open_job SET unsent = $2, stage = $3, place = greatest(place::bigint - $4, -2e9),
    barred = CASE WHEN $5 THEN ARRAY(SELECT DISTINCT unnest(barred || $6::bigint[])) ELSE $6 END,
    hr_class = CASE WHEN $7 THEN 0 ELSE hr_class END, version_id = CASE WHEN $7 THEN 0 ELSE version_id END,
    reserved_until = $8::float8 + $9::float8
WHERE id = $1
"""
_CLOSE = f"DELETE FROM open_job WHERE id = {any_id(1)}"
_KEEP_FOR_RETRY = f"""
INSERT INTO failed_job SELECT id, place, held, held_by_owner FROM open_job WHERE id = {any_id(1)}
"""
_COUNT_ENDED = """
INSERT INTO batch_progress AS p (batch_id, done, failed, cancelled)
SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[])
ON CONFLICT (batch_id) DO UPDATE
SET done = p.done + excluded.done, failed = p.failed + excluded.failed,
    cancelled = p.cancelled + excluded.cancelled
RETURNING batch_id, positions
"""
_ENDED_COLUMNS = (
    "job_id",
    "batch_id",
    "position",
    "ended_at",
    "canonical",
    "ending",
    "reason",
    "kept",
    "trusted_host",
)
# A locked task is being reported.
_ABORT = """
UPDATE running_task SET abort = $2 WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM running_task WHERE job_id = ANY ($1) AND abort < $2 FOR NO KEY UPDATE SKIP LOCKED
))
"""
_ADD_WORK_ITEMS = """
INSERT INTO chore (job_id, app_id, kind, due_at)
SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::smallint[], $4::float8[]) ON CONFLICT DO NOTHING
"""
_DROP_VALIDATION = f"DELETE FROM chore WHERE job_id = ANY ($1) AND kind = {WorkKind.VALIDATE}"

_DONE, _CANCELLED, _PENDING = Ending.DONE, Ending.CANCELLED, Verdict.PENDING


class StoredJob(JobState, gc=False):
    id: int = 0
    batch_id: int = 0
    spec_id: int = 0
    shares_inputs: bool | None = None
    """Of the inputs that are not its spec's: None without any, False if all are its own small ones."""
    stored_unsent: int | None = None
    """None if it had ended before."""
    first_replica: int = 0
    """Earlier tasks ended before it was last retried. `sent` and `tasks` leave them out."""
    retry: Retry | None = None
    reason: str | None = None

    @property
    def may_run_again(self) -> bool:
        """It failed, or its result was accepted unreplicated and its host may yet be caught cheating."""
        return self.trusted_host is not None or (self.ending is not None and self.ending > _CANCELLED)


async def load_handlings(connection: Connection) -> dict[int, Handling]:
    rows = await connection.fetch("SELECT id, definition -> 'handling' FROM app")
    return {app_id: msgspec.json.decode(text or "{}", type=Handling) for app_id, text in rows}


class JobRepository:
    """Some jobs with their ended tasks. To save them, load them in the same `keyed_transaction`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.jobs: dict[int, StoredJob] = {}
        """Purged jobs and busy ones are left out."""
        self.busy: set[int] = set()
        """The jobs that were passed over because of somebody else's lock."""
        self._stored_tasks: list[tuple[int, Task, int]] = []
        self._ended: list[StoredJob] = []
        self._releasing: dict[int, list[StoredJob]] = defaultdict(list)

    async def load(self, ids: list[int], *, lock: bool = True, wait: bool = False) -> None:
        """With `wait`, it waits for the open jobs' locks, and leaves ended ones unlocked."""
        if not ids:
            return
        lock_open = lock_ended = " FOR NO KEY UPDATE SKIP LOCKED" if lock and not wait else ""
        if wait:
            lock_open = " ORDER BY id FOR UPDATE"
        wanted = int_array(ids)
        states = {row[0]: row for row in await self._connection.fetch(_OPEN + lock_open, wanted)}
        endings = {}
        if others := [job_id for job_id in ids if job_id not in states]:
            endings = {row[0]: row for row in await self._connection.fetch(_ENDED + lock_ended, others)}
        rows = await self._connection.fetch(_JOBS, wanted)
        specs = await load_specs(self._connection, (row[2] for row in rows))
        handlings = await load_handlings(self._connection)
        for job_id, batch_id, spec_id, first_replica, shares_inputs in rows:
            spec, ending, canonical, trusted_host = specs[spec_id], None, None, None
            if state := states.get(job_id):
                _, unsent, sent, stage = state
                sent -= first_replica
            elif ended := endings.get(job_id):
                unsent, sent, stage = None, 0, 0
                ending, canonical, trusted_host = Ending(ended[1]), ended[2], ended[3]
            else:
                self.busy.add(job_id)
                continue
            self.jobs[job_id] = StoredJob(
                spec, handlings[spec.app_id], unsent or 0, sent, stage, {}, ending, canonical, trusted_host,
                job_id, batch_id, spec_id, shares_inputs, unsent, first_replica,
            )  # fmt: skip

    async def load_tasks(self, jobs: Iterable[StoredJob], reported: Iterable[tuple[int, int]] = ()) -> None:
        """A broadcast has a task on every host, so it gets only its pending ones and those in `reported`."""
        ordinary, rows = [], []
        for job in jobs:
            if not job.spec.broadcast:
                ordinary.append(job.id)
            else:
                replicas = [replica for job_id, replica in reported if job_id == job.id]
                some = "replica = ANY ($2)" if replicas else f"verdict = {_PENDING} LIMIT $2"
                rows += await self._connection.fetch(
                    f"{_TASKS} WHERE job_id = $1 AND {some}", job.id, replicas or 100
                )
        if ordinary:
            rows += await self._connection.fetch(f"{_TASKS} WHERE job_id = {any_id(1)}", int_array(ordinary))
        for row in rows:
            job, task = self.jobs[row[0]], Task(*row[1:])
            if task.replica >= job.first_replica:
                job.tasks[task.replica] = task
                self._stored_tasks.append((job.id, task, task.verdict))

    async def lock_hosts(self, locked_users: Set[int]) -> None:
        """Locks the hosts of the loaded tasks. A job is busy if one of them, or of their users, is locked."""
        busy = await try_lock_hosts(self._connection, {task.host_id for _, task, _ in self._stored_tasks})
        for job_id, task, _ in self._stored_tasks:
            if task.host_id in busy or task.user_id in locked_users:
                self.busy.add(job_id)
                self.jobs.pop(job_id, None)

    async def save_jobs(self, now: float) -> None:
        """Writes all but new tasks."""
        await self.save_changes(now)
        await self.save_endings(now)

    async def save_changes(self, now: float, *, validated: Collection[int] = ()) -> None:
        """Writes the jobs' own rows. `validated` are the jobs whose validation work item is done."""
        changed = sorted(
            (job_id, task.replica, task.outcome, task.verdict, task.credit, task.remark, task.exit_status)
            for job_id, task, verdict in self._stored_tasks
            if task.verdict != verdict
        )
        await execute_each(self._connection, _JUDGE_TASK, changed)
        were_open = [job for job in self.jobs.values() if job.stored_unsent is not None]
        await self._requeue([job for job in were_open if not job.ending], now)
        self._ended = [job for job in were_open if job.ending]
        if failed := [job.id for job in self._ended if job.ending is not _DONE and job.ending != _CANCELLED]:
            await self._connection.execute(_KEEP_FOR_RETRY, int_array(failed))
        if self._ended:
            await self._connection.execute(_CLOSE, int_array([job.id for job in self._ended]))
        await self._save_work_items(self._ended, validated, now)

    async def save_endings(self, now: float) -> None:
        """Follows `save_changes`, last in the transaction: it locks the counts of the batches."""
        if self._ended:
            await self._abort_needless(self._ended)
            await self._end(self._ended, now)
            await self._release_inputs(now)

    async def _requeue(self, jobs: list[StoredJob], now: float) -> None:
        retries, others = [], []
        for job in jobs:
            if retry := job.retry:
                changes = (retry.boost, retry.keeps_bars, retry.barred, retry.unpin, now, retry.reserved_for)
                retries.append((job.id, job.unsent, job.stage, *changes))
            elif job.unsent != job.stored_unsent:
                others.append((job.id, job.unsent, job.stage))
        await execute_each(self._connection, _REQUEUE, retries)
        await execute_each(
            self._connection, "UPDATE open_job SET unsent = $2, stage = $3 WHERE id = $1", others
        )

    async def _end(self, jobs: list[StoredJob], now: float) -> None:
        batches = defaultdict(list)
        for job in jobs:
            batches[job.batch_id].append(job)
        counts = []
        for batch_id, members in sorted(batches.items()):
            endings = [job.ending for job in members]
            done, cancelled = endings.count(_DONE), endings.count(Ending.CANCELLED)
            counts.append((batch_id, done, len(members) - done - cancelled, cancelled))
        records = [
            (
                job.id,
                batch_id,
                position,
                now,
                job.canonical,
                job.ending,
                job.reason,
                job.handling.kept,
                job.trusted_host,
            )
            for batch_id, total in await self._connection.fetch(_COUNT_ENDED, *zip(*counts, strict=True))
            for position, job in enumerate(batches[batch_id], total - len(batches[batch_id]) + 1)
        ]
        await self._connection.copy_records_to_table("ended_job", records=records, columns=_ENDED_COLUMNS)

    async def _abort_needless(self, ended: list[StoredJob]) -> None:
        """A task that has started may finish and earn credit, if there is a canonical result to match."""
        if done := [job.id for job in ended if job.ending is _DONE and job.sent > len(job.tasks)]:
            await self._connection.execute(_ABORT, done, Abort.IF_NOT_STARTED)
        if unsuccessful := [job.id for job in ended if job.ending is not _DONE and job.sent]:
            await self._connection.execute(_ABORT, unsuccessful, Abort.ALWAYS)

    async def _save_work_items(self, ended: list[StoredJob], validated: Collection[int], now: float) -> None:
        given_up = (job.id for job in ended if job.ending is not _DONE and not job.spec.broadcast)
        if finished := [*validated, *given_up]:
            await self._connection.execute(_DROP_VALIDATION, finished)
        work_items = []
        for job in self.jobs.values():
            # There may be more pending tasks of a broadcast than were loaded.
            more = job.spec.broadcast and job.tasks and job.id in validated
            for task in job.tasks.values():
                if more or task.verdict == _PENDING:
                    work_items.append((job.id, job.spec.app_id, WorkKind.VALIDATE, now))
                    break
        work_items += [
            (job.id, job.spec.app_id, WorkKind.ASSIMILATE, now) for job in ended if not job.handling.kept
        ]
        work_items += [(job.id, job.spec.app_id, WorkKind.DELETE_FILES, now) for job in self._sort_files()]
        if work_items:
            await self._connection.execute(_ADD_WORK_ITEMS, *zip(*work_items, strict=True))

    def _sort_files(self) -> list[StoredJob]:
        """Returns the ended jobs that need a DELETE_FILES work item. The others' inputs can go at once."""
        with_files: list[StoredJob] = []
        for job in self._ended:
            if job.shares_inputs or (job.sent > 1 and job.spec.outputs and job.ending is _DONE):
                with_files.append(job)
            elif job.spec.inputs or job.shares_inputs is not None:
                all_reported = job.sent == len(job.tasks) and job.handling.kept
                (self._releasing[job.spec_id] if all_reported else with_files).append(job)
        return with_files

    async def _release_inputs(self, now: float) -> None:
        """A job whose shared input is locked gets a work item after all."""
        if not (by_spec := self._releasing):
            return
        groups = {spec_id: (jobs[0].spec.inputs, len(jobs)) for spec_id, jobs in by_spec.items()}
        owners: dict[int, bool] = {}
        for spec_id in await release_inputs(self._connection, groups, now):
            released = by_spec.pop(spec_id)
            owners |= {job.id: job.may_run_again for job in released if job.shares_inputs is not None}
            if released[0].spec.inputs and any(job.may_run_again for job in released):
                await keep_for_retry(self._connection, released[0].spec.inputs, now)
        await release_own(self._connection, owners, now)
        left = (job for jobs in by_spec.values() for job in jobs)
        if work_items := [(job.id, job.spec.app_id, WorkKind.DELETE_FILES, now) for job in left]:
            await self._connection.execute(_ADD_WORK_ITEMS, *zip(*work_items, strict=True))
