"""Applies ended tasks and validation results to their jobs, a batch in one transaction."""

from collections.abc import Mapping, Set
from functools import partial
from random import Random

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import execute_each
from musterd.jobs.fair_share_usage import charge
from musterd.lifecycle.model import JobState, Task, ValidationResult
from musterd.lifecycle.rules import UNREPORTED, Lifecycle
from musterd.model.tasks import Outcome, Verdict
from musterd.results.available_hosts import load_fleets
from musterd.results.compare_digests import BUILT_IN_VALIDATORS, validate_by_digests
from musterd.results.credit import grant_credit, load_records, load_vouched, save_records, save_versions
from musterd.results.failure_remarks import explain_failures
from musterd.results.host_pace import learn_pace
from musterd.results.locks import IS_BUSY, around_locked_users
from musterd.results.repository import TASK_COLUMNS, JobRepository
from musterd.settings import Settings

_MAX_THREADS = 1024  # bounds the CPU time that a host can charge to a job's owner
_PENDING, _SUCCESS, _ERROR = Verdict.PENDING, Outcome.SUCCESS, Outcome.ERROR

# Locking each host as its reports are read leaves other hosts' reports to other backends.
_ENDED_TASKS = f"""
SELECT id, job_id, line_id, least(coalesce(nullif(cpu_time, 0), elapsed), elapsed * {_MAX_THREADS}),
    outputs, wait, {TASK_COLUMNS}
FROM ended_task e
WHERE id > $1 AND CASE WHEN user_id <> ALL ($3) THEN NOT {IS_BUSY(table="host", id="e.host_id")} END
ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED
"""
# The two sides match one to one. FULL only rules out a nested loop.
_MOVE = f"""
WITH moved AS (DELETE FROM ended_task WHERE id = {any_id(1)} RETURNING *)
INSERT INTO task (job_id, {TASK_COLUMNS}, cpu_time, exit_status, stderr, outputs, name, verdict, credit)
SELECT job_id, {TASK_COLUMNS}, cpu_time, exit_status, stderr,
    coalesce(validated, outputs), name, verdict, credit
FROM moved FULL JOIN unnest($1::text::bigint[], $2::text::smallint[], $3::float8[], $4::bytea[])
    AS u (id, verdict, credit, validated) USING (id)
"""


def _nothing_to_validate(job: JobState) -> bool:
    return not job.spec.outputs and job.handling.validator in BUILT_IN_VALIDATORS


async def apply_reports(
    connection: Connection,
    settings: Settings,
    random: Random,
    now: float,
    *,
    after: int = 0,
    limit: int,
    locked_users: set[int] | None = None,
) -> list[int]:
    """Consumes rows of ended_task, but for those that need a locked row. Returns the ids read, in order.

    A job whose digests decide it is judged at once, and needs no validation work item.
    Pass the same `locked_users` each time, so that a locked account is waited for only once.
    """
    users = set() if locked_users is None else locked_users
    attempt = partial(_apply_reports, connection, settings, random, now, after, limit, users)
    return await around_locked_users(connection, users, attempt)


async def _apply_reports(
    connection: Connection,
    settings: Settings,
    random: Random,
    now: float,
    after: int,
    limit: int,
    locked_users: Set[int],
) -> list[int]:
    rows = await connection.fetch(_ENDED_TASKS, after, limit, list(locked_users))
    if not (ids := [row[0] for row in rows]):
        return ids
    repository = JobRepository(connection)
    await repository.load([row[1] for row in rows])
    # A job with nothing unsent, whose only task is being reported now, has no earlier tasks to load.
    # But a NO_REPLY that committed late may be read after the report that followed it.
    unreported = {row[1] for row in rows if row[-1] in UNREPORTED}
    await repository.load_tasks(
        (job for job in repository.jobs.values() if job.sent != 1 or job.unsent or job.id in unreported),
        [(row[1], row[6]) for row in rows],
    )
    await repository.lock_hosts(locked_users)
    if repository.busy and not (rows := [row for row in rows if row[1] not in repository.busy]):
        return ids
    arrivals = [(row[0], row[1], Task(*row[6:])) for row in rows]
    lifecycle = Lifecycle(settings, random)
    history = [task for job in repository.jobs.values() for task in job.tasks.values()]
    samples = await load_records(connection, lifecycle.hosts, history + [task for _, _, task in arrivals])

    outputs = {row[0]: row[4] for row in rows}
    credited = await _record(connection, repository, lifecycle, arrivals, outputs, now)
    if settings.dispatch.learn:
        successes = [
            (job, task, row[5])
            for row, (_, job_id, task) in zip(rows, arrivals, strict=True)
            if task.outcome == _SUCCESS and (job := repository.jobs.get(job_id))
        ]
        await learn_pace(connection, lifecycle.hosts, successes)
    await repository.save_changes(now)
    await save_records(connection, lifecycle.hosts, now)

    await grant_credit(connection, credited, now)
    await save_versions(connection, lifecycle.hosts, samples)
    await charge(connection, ((row[2], row[3]) for row in rows if row[-1] not in UNREPORTED))
    await repository.save_endings(now)
    return ids


async def _record(
    connection: Connection,
    repository: JobRepository,
    lifecycle: Lifecycle,
    arrivals: list[tuple[int, int, Task]],
    outputs: Mapping[int, bytes | None],
    now: float,
) -> list[Task]:
    """Moves the tasks from ended_task to task, and returns those that earned credit."""
    jobs, recorded, superseded = repository.jobs, [], []
    for row_id, job_id, task in arrivals:
        if job := jobs.get(job_id):
            late = task.replica in job.tasks
            if lifecycle.record(job, task):
                recorded.append((row_id, job, task))
                if late:
                    superseded.append((job_id, task.replica))
    reported = {
        (job.id, task.replica): listed
        for i, job, task in recorded
        if task.verdict == _PENDING and (listed := outputs[i])
    }
    validations, validated = await validate_by_digests(connection, jobs, reported)
    for job in jobs.values():
        if _nothing_to_validate(job):
            validations[job.id] = ValidationResult(dict.fromkeys(job.tasks))
    credited = await _judge(connection, repository, lifecycle, validations, now)

    await execute_each(connection, "DELETE FROM task WHERE job_id = $1 AND replica = $2", superseded)
    kept = [
        (i, task.verdict, task.credit, validated.get((job.id, task.replica)))
        for i, job, task in recorded
        if job.tasks[task.replica] is task
    ]
    if kept:
        row_ids, verdicts, *others = zip(*kept, strict=True)
        await connection.execute(_MOVE, int_array(row_ids), int_array(verdicts), *others)
    if failed := [(job, task) for _, job, task in recorded if task.outcome == _ERROR]:
        await explain_failures(connection, failed)
    if len(kept) < len(arrivals):
        await connection.execute("DELETE FROM ended_task WHERE id = ANY ($1)", [i for i, _, _ in arrivals])
    return credited


async def _judge(
    connection: Connection,
    repository: JobRepository,
    lifecycle: Lifecycle,
    validations: Mapping[int, ValidationResult],
    now: float,
) -> list[Task]:
    """Applies validation results, and gives open jobs their next tasks. Returns those that earned credit."""
    jobs = repository.jobs.values()
    by_trust = [job for job in jobs if job.spec.default_quorum and job.id in validations]
    users = (task.user_id for job in by_trust for task in job.tasks.values())
    await load_vouched(connection, lifecycle.hosts, users)
    await load_fleets(connection, lifecycle, (job for job in by_trust if len(job.tasks) > 1), now)
    credited = []
    for job in jobs:
        if job.id in validations:
            credited += lifecycle.judge(job, validations[job.id])
    still_open = [job for job in jobs if not (job.ending or job.spec.broadcast)]
    waiting = (job for job in still_open if len(job.judged(_PENDING)) < len(job.tasks))
    await load_fleets(connection, lifecycle, waiting, now)
    for job in still_open:
        job.retry = lifecycle.replenish(job)
    return credited


async def apply_validations(
    connection: Connection,
    settings: Settings,
    random: Random,
    now: float,
    validations: Mapping[int, ValidationResult],
    locked_users: set[int] | None = None,
) -> set[int]:
    """Finishes the jobs' validation work items. A stale or repeated validation result changes nothing.

    Returns the jobs that need a locked row. Their results must be given again.
    """
    users = set() if locked_users is None else locked_users

    async def attempt() -> set[int]:
        repository = JobRepository(connection)
        await repository.load(list(validations))
        await repository.load_tasks(repository.jobs.values())
        await repository.lock_hosts(users)
        if not repository.jobs:
            return repository.busy
        lifecycle = Lifecycle(settings, random)
        tasks = (task for job in repository.jobs.values() for task in job.tasks.values())
        samples = await load_records(connection, lifecycle.hosts, tasks)
        credited = await _judge(connection, repository, lifecycle, validations, now)
        await repository.save_changes(now, validated=validations.keys() - repository.busy)
        await save_records(connection, lifecycle.hosts, now)

        await grant_credit(connection, credited, now)
        await save_versions(connection, lifecycle.hosts, samples)
        await repository.save_endings(now)
        return repository.busy

    return await around_locked_users(connection, users, attempt)
