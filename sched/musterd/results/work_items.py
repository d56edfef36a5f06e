"""The queue of validations, assimilations and file deletions (table `chore`). Leases outlive a crash."""

from collections.abc import Collection, Iterable, Mapping

import msgspec
from msgspec import Struct

from musterd.apps.version_names import VersionName, load_version_names
from musterd.db.connections import Connection
from musterd.db.transactions import execute_each, keyed_transaction
from musterd.files.outputs import OutputRecord, decode_outputs
from musterd.model.tasks import Outcome, Verdict, WorkKind
from musterd.results.repository import JobRepository, StoredJob

LEASE_SECONDS = 20.0
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 3600.0

_DUE = """
SELECT kind, id FROM app, unnest($1::smallint[]) AS k (kind),
LATERAL (SELECT FROM chore WHERE kind = k.kind AND app_id = app.id AND due_at <= $2 ORDER BY due_at LIMIT 1) c
"""
_NEXT_DUE = """
SELECT min(due_at) FROM app, unnest(ARRAY[{kinds}]) AS k (kind),
LATERAL (SELECT due_at FROM chore WHERE kind = k.kind AND app_id = app.id ORDER BY due_at LIMIT 1) c
"""
_LEASE = """
UPDATE chore SET due_at = $5 WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM chore WHERE kind = $1 AND app_id = $2 AND due_at <= $3 AND stalled_for = 0
    ORDER BY due_at LIMIT $4 FOR UPDATE SKIP LOCKED
) || ARRAY(
    SELECT ctid FROM chore WHERE kind = $1 AND app_id = $2 AND due_at <= $3 AND stalled_for > 0
    ORDER BY stalled_for LIMIT $6 FOR UPDATE SKIP LOCKED
))
RETURNING job_id, attempts, stalled_for
"""
# Waiting for a locked row could deadlock with a backend that ends its job, so it is left to the next renewal.
_RENEW = """
UPDATE chore SET due_at = $3 WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM chore WHERE job_id = ANY ($1) AND kind = $2 FOR UPDATE SKIP LOCKED
))
"""
_FAIL = f"""
UPDATE chore SET attempts = attempts + 1, error = $3,
    due_at = $4::float8 + least({FIRST_PAUSE} * 2 ^ least(attempts, 20), {LONGEST_PAUSE})
WHERE job_id = $1 AND kind = $2
"""
_DETAILS = "SELECT id, name, args FROM job WHERE id = ANY ($1)"
_REPORTED = "SELECT job_id, replica, outputs FROM task WHERE job_id = ANY ($1) AND outputs IS NOT NULL"
_OLD_TASKS = "SELECT job_id, replica, result_id, output_names FROM old_task WHERE job_id = ANY ($1)"
_STDERR = f"""
SELECT job_id, replica, version_id, stderr FROM task WHERE job_id = ANY ($1) AND outcome = {Outcome.SUCCESS}
"""
_PENDING = f"""
SELECT job_id, replica, outputs FROM task WHERE job_id = ANY ($1) AND verdict = {Verdict.PENDING}
ORDER BY job_id, replica FOR NO KEY UPDATE
"""

_encode = msgspec.msgpack.encode


class WorkItem(Struct):
    """A job, with all that a validator or an assimilator is told of it."""

    job: StoredJob
    name: str
    args: str
    reported: dict[int, list[OutputRecord]] = {}
    """By replica: the outputs on record, which until a validation are as its host reported them."""
    stored: dict[int, list[OutputRecord]] = {}
    """The same, as a validator found them."""
    old_tasks: dict[int, tuple[int, list[str]]] = {}
    """By replica, for BOINC's scripts: the id that BOINC gave the task, and its names for the outputs."""
    made_with: dict[int, tuple[VersionName, str]] = {}
    """By replica, for project code: the version that ran, and its stderr."""
    failed_attempts: int = 0
    stalled_for: float = 0.0
    """The most seconds that project code has run on it without answering."""


def next_due_query(kinds: Iterable[WorkKind]) -> str:
    """SQL for the time at which the first item of these kinds is due."""
    return _NEXT_DUE.format(kinds=", ".join(str(int(kind)) for kind in kinds))


async def due_work_items(
    connection: Connection, kinds: Collection[WorkKind], now: float
) -> list[tuple[WorkKind, int]]:
    """The kinds and apps that have work to do."""
    async with keyed_transaction(connection):
        return [(WorkKind(kind), app_id) for kind, app_id in await connection.fetch(_DUE, kinds, now)]


async def lease_work_items(
    connection: Connection, kind: WorkKind, app_id: int, now: float, limit: int, stalled_limit: int
) -> list[WorkItem]:
    """Items that have stalled have a limit of their own, so that they never crowd out others."""
    async with keyed_transaction(connection):
        leased = await connection.fetch(_LEASE, kind, app_id, now, limit, now + LEASE_SECONDS, stalled_limit)
        history = {row[0]: row for row in leased}
        ids = list(history)
        if not ids:
            return []
        repository = JobRepository(connection)
        await repository.load(ids, lock=False)
        await repository.load_tasks(repository.jobs.values())
        items = {}
        for job_id, name, args in await connection.fetch(_DETAILS, ids):
            job, (_, attempts, stalled_for) = repository.jobs[job_id], history[job_id]
            items[job_id] = WorkItem(
                job,
                name,
                job.spec.args if args is None else args,
                failed_attempts=attempts,
                stalled_for=stalled_for,
            )
        for job_id, replica, outputs in await connection.fetch(_REPORTED, ids):
            items[job_id].reported[replica] = decode_outputs(outputs)
        if scripted := [job_id for job_id, item in items.items() if item.job.handling.boinc_scripts]:
            for job_id, replica, result_id, names in await connection.fetch(_OLD_TASKS, scripted):
                items[job_id].old_tasks[replica] = result_id, names
        if with_code := [job_id for job_id, item in items.items() if _runs_project_code(item, kind)]:
            rows = await connection.fetch(_STDERR, with_code)
            versions = await load_version_names(connection, (row["version_id"] for row in rows))
            for job_id, replica, version_id, stderr in rows:
                items[job_id].made_with[replica] = versions[version_id], stderr
    return list(items.values())


def _runs_project_code(item: WorkItem, kind: WorkKind) -> bool:
    code = item.job.handling.validator if kind is WorkKind.VALIDATE else item.job.handling.assimilator
    return code == "script" or ":" in code


async def correct_outputs(connection: Connection, items: Iterable[WorkItem]) -> set[int]:
    """Records which files were validated, so that just those are delivered.

    Returns the jobs that another backend validated first with other files. Drop their validation results.
    """
    wrong = [
        (item, replica, stored)
        for item in items
        for replica, stored in item.stored.items()
        if sorted(stored) != sorted(item.reported.get(replica, ()))
    ]
    if not wrong:
        return set()
    corrections, overtaken = [], set()
    async with keyed_transaction(connection):
        rows = await connection.fetch(_PENDING, [item.job.id for item, _, _ in wrong])
        # A host may report a size of NaN, which only its encoding equals.
        now = {(row[0], row[1]): _encode(decode_outputs(row[2]) if row[2] else []) for row in rows}
        for item, replica, stored in wrong:
            if now.get((item.job.id, replica)) in (_encode(item.reported.get(replica, [])), _encode(stored)):
                corrections.append((item.job.id, replica, _encode(stored)))
            else:
                overtaken.add(item.job.id)
        correct = "UPDATE task SET outputs = $3 WHERE job_id = $1 AND replica = $2"
        await execute_each(connection, correct, corrections)
    return overtaken


async def set_leases(connection: Connection, kind: WorkKind, job_ids: Collection[int], until: float) -> None:
    async with keyed_transaction(connection):
        await connection.execute(_RENEW, list(job_ids), kind, until)


async def finish_work_items(connection: Connection, kind: WorkKind, job_ids: Collection[int]) -> None:
    async with keyed_transaction(connection):
        await connection.execute(
            "DELETE FROM chore WHERE job_id = ANY ($1) AND kind = $2", list(job_ids), kind
        )


async def keep_for_fetching(connection: Connection, job_ids: Collection[int]) -> None:
    """Keeps jobs for `musterd fetch` when no assimilator has received their outputs."""
    async with keyed_transaction(connection):
        await connection.execute("UPDATE ended_job SET kept = true WHERE job_id = ANY ($1)", list(job_ids))


async def fail_work_items(
    connection: Connection, kind: WorkKind, errors: Mapping[int, str], now: float
) -> None:
    """Each is tried again later, with exponential backoff."""
    async with keyed_transaction(connection):
        await execute_each(
            connection, _FAIL, [(job_id, kind, errors[job_id], now) for job_id in sorted(errors)]
        )


async def record_stalls(connection: Connection, kind: WorkKind, seconds: Mapping[int, float]) -> None:
    async with keyed_transaction(connection):
        record = "UPDATE chore SET stalled_for = $3 WHERE job_id = $1 AND kind = $2"
        await execute_each(connection, record, [(i, kind, seconds[i]) for i in sorted(seconds)])


async def retry_failed_work_items(connection: Connection, app_id: int, now: float) -> None:
    await connection.execute(
        "UPDATE chore SET due_at = least(due_at, $2), attempts = 0, stalled_for = 0"
        " WHERE app_id = $1 AND error IS NOT NULL",
        app_id,
        now,
    )
