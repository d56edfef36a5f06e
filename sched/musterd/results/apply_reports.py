"""Applies ended tasks and validation results to their jobs, a batch in one transaction."""

from collections.abc import Mapping
from random import Random

from musterd.db.connections import Connection
from musterd.db.transactions import execute_each
from musterd.jobs.fair_share_usage import charge
from musterd.lifecycle.model import JobState, Task, ValidationResult
from musterd.lifecycle.rules import UNREPORTED, Lifecycle
from musterd.model.tasks import Verdict
from musterd.results.available_hosts import load_fleets
from musterd.results.compare_digests import BUILT_IN_VALIDATORS, validate_by_digests
from musterd.results.credit import grant_credit, load_records, load_vouched, save_records
from musterd.results.repository import TASK_COLUMNS, JobRepository, results_transaction
from musterd.settings import Settings

_MAX_THREADS = 1024  # bounds the CPU time that a host can charge to a job's owner

_ENDED_TASKS = f"""
SELECT id, job_id, line_id, least(coalesce(nullif(cpu_time, 0), elapsed), elapsed * {_MAX_THREADS}),
    outputs, {TASK_COLUMNS}
FROM ended_task WHERE id > $1 ORDER BY id LIMIT $2
"""
# The two sides match one to one. FULL only rules out a nested loop.
_MOVE = f"""
WITH moved AS (DELETE FROM ended_task WHERE id = ANY ($1) RETURNING *)
INSERT INTO task (job_id, {TASK_COLUMNS}, cpu_time, exit_status, stderr, outputs, name, verdict, credit)
SELECT job_id, {TASK_COLUMNS}, cpu_time, exit_status, stderr,
    coalesce(validated, outputs), name, verdict, credit
FROM moved FULL JOIN unnest($1::bigint[], $2::smallint[], $3::float8[], $4::bytea[])
    AS u (id, verdict, credit, validated) USING (id)
"""


def _nothing_to_validate(job: JobState) -> bool:
    return not job.spec.outputs and job.handling.validator in BUILT_IN_VALIDATORS


async def apply_reports(
    connection: Connection, settings: Settings, random: Random, now: float, *, after: int = 0, limit: int
) -> list[int]:
    """Consumes rows of ended_task, and returns their ids in order.

    A job whose digests decide it is judged at once, and needs no validation work item.
    """
    async with results_transaction(connection):
        rows = await connection.fetch(_ENDED_TASKS, after, limit)
        if not rows:
            return []
        arrivals = [(row[0], row[1], Task(*row[5:])) for row in rows]
        repository = JobRepository(connection)
        await repository.load([row[1] for row in rows])
        # A job with nothing unsent, whose only task is being reported now, has no earlier tasks to load.
        # But a NO_REPLY that committed late may be read after the report that followed it.
        unreported = {job_id for _, job_id, task in arrivals if task.outcome in UNREPORTED}
        await repository.load_tasks(
            (job for job in repository.jobs.values() if job.sent != 1 or job.unsent or job.id in unreported),
            [(job_id, task.replica) for _, job_id, task in arrivals],
        )
        lifecycle = Lifecycle(settings, random)
        history = [task for job in repository.jobs.values() for task in job.tasks.values()]
        await load_records(connection, lifecycle, history + [task for _, _, task in arrivals])

        outputs = {row[0]: row[4] for row in rows}
        credited = await _record(connection, repository, lifecycle, arrivals, outputs, now)
        await repository.save_jobs(now)
        await save_records(connection, lifecycle, now)
        await grant_credit(connection, credited, now)
        await charge(connection, ((row[2], row[3]) for row in rows if row[-1] not in UNREPORTED))
    return [row[0] for row in rows]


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
    pending = {(job.id, task.replica): i for i, job, task in recorded if task.verdict == Verdict.PENDING}
    reported = {task: listed for task, i in pending.items() if (listed := outputs[i])}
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
        await connection.execute(_MOVE, *zip(*kept, strict=True))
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
    await load_vouched(connection, lifecycle, (task for job in by_trust for task in job.tasks.values()))
    await load_fleets(connection, lifecycle, (job for job in by_trust if len(job.tasks) > 1), now)
    credited = []
    for job in jobs:
        if job.id in validations:
            credited += lifecycle.judge(job, validations[job.id])
    still_open = [job for job in jobs if not (job.ending or job.spec.broadcast)]
    waiting = (job for job in still_open if len(job.judged(Verdict.PENDING)) < len(job.tasks))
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
) -> None:
    """Finishes the jobs' validation work items. A stale or repeated validation result changes nothing."""
    async with results_transaction(connection):
        repository = JobRepository(connection)
        await repository.load(list(validations))
        await repository.load_tasks(repository.jobs.values())
        lifecycle = Lifecycle(settings, random)
        tasks = (task for job in repository.jobs.values() for task in job.tasks.values())
        await load_records(connection, lifecycle, tasks)
        credited = await _judge(connection, repository, lifecycle, validations, now)
        await repository.save_jobs(now, validated=validations)
        await save_records(connection, lifecycle, now)
        await grant_credit(connection, credited, now)
