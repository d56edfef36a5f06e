"""Finds jobs, and describes them and their tasks for people."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import asyncpg
from msgspec import Struct
from msgspec.structs import asdict

from musterd.apps.version_names import VersionName, load_version_names
from musterd.db.connections import Connection
from musterd.jobs.progress import BUSY_JOBS, LAST_ID
from musterd.jobs.wait_reasons import Wait
from musterd.model.jobs import decode_inputs, decode_spec, task_name
from musterd.model.tasks import Ending, Outcome, Verdict, WorkKind
from musterd.model.views import JobDetail, JobSummary, State, TaskDetail
from musterd.queues.admission import own_args

Explainer = Callable[[Connection, Sequence[int]], Awaitable[Mapping[int, Wait]]]
"""Gives jobs their comments. `diagnostics` makes one, since it has to ask the scheduler."""

_STDERR_IN_SUMMARY = 2000
_NEWEST_TASKS = 100  # a broadcast has a task for every host

_BUSY_IN_RANGE = f"SELECT FROM {BUSY_JOBS} busy WHERE job_id = id AND job_id BETWEEN $1 AND $2"
_IDS_BY_STATE: dict[State | None, str] = {
    None: "SELECT id FROM job",
    "waiting": f"SELECT id FROM open_job WHERE NOT EXISTS ({_BUSY_IN_RANGE})",
    "running": f"SELECT id FROM open_job WHERE EXISTS ({_BUSY_IN_RANGE})",
    "done": f"SELECT job_id AS id FROM ended_job WHERE ending = {Ending.DONE}",
    "failed": f"SELECT job_id AS id FROM ended_job WHERE ending > {Ending.CANCELLED}",
    "cancelled": f"SELECT job_id AS id FROM ended_job WHERE ending = {Ending.CANCELLED}",
}
_CHOSEN_BATCHES = """
SELECT array_agg(b.id), min(first_job), max(last_job) FROM batch b JOIN app ON app.id = app_id
WHERE ($1::bigint[] IS NULL OR b.id = ANY ($1)) AND ($2::text IS NULL OR app.name = $2)
  AND ($3::text IS NULL OR owner = $3)
"""
_OWNS = """
SELECT true FROM job JOIN batch ON batch.id = batch_id WHERE job.id = $1 AND ($2::text IS NULL OR owner = $2)
"""
_JOBS = f"""
SELECT j.id, j.name, j.batch_id, app.name AS app, b.owner, s.definition->>'queue' AS queue,
       e.ending, e.reason, e.canonical, o.sent, c.kind, c.error,
       j.id IN (SELECT job_id FROM {BUSY_JOBS} busy WHERE job_id = ANY ($1)) AS busy
FROM job j JOIN batch b ON b.id = j.batch_id JOIN app ON app.id = b.app_id JOIN job_spec s ON s.id = spec_id
LEFT JOIN open_job o ON o.id = j.id LEFT JOIN ended_job e ON e.job_id = j.id
LEFT JOIN LATERAL (SELECT kind, error FROM chore WHERE job_id = j.id AND error IS NOT NULL LIMIT 1) c ON true
WHERE j.id = ANY ($1::bigint[]) ORDER BY j.id
"""
# A task may be in several of these tables at once; the latest row counts.
_TASKS = f"""
WITH wanted AS (
    SELECT j.id AS job_id, least(coalesce(sent, ended.tasks, 0) - {_NEWEST_TASKS}, canonical) AS oldest
    FROM unnest($1::bigint[]) j (id) LEFT JOIN open_job USING (id) LEFT JOIN ended_job ON job_id = j.id,
    LATERAL (SELECT max(replica) + 1 AS tasks FROM task WHERE job_id = j.id) ended
)
SELECT DISTINCT ON (job_id, replica) * FROM (
    SELECT job_id, replica, host_id, user_id, sent_at, ended_at, outcome, verdict, remark, exit_status,
           elapsed, cpu_time, credit, right(stderr, $2) AS stderr, name, version_id, false AS aborting
    FROM task JOIN wanted USING (job_id) WHERE job_id = ANY ($1) AND replica >= oldest
    UNION ALL
    SELECT job_id, replica, host_id, user_id, sent_at, ended_at, outcome, NULL, NULL, exit_status,
           elapsed, cpu_time, 0, right(stderr, $2), name, version_id, false
    FROM ended_task JOIN wanted USING (job_id) WHERE replica >= oldest
    UNION ALL
    SELECT job_id, replica, host_id, user_id, sent_at, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, '',
           name, version_id, abort > 0
    FROM running_task JOIN wanted USING (job_id) WHERE job_id = ANY ($1) AND replica >= oldest
) news ORDER BY job_id, replica, ended_at DESC NULLS LAST
"""
_DESCRIPTION = "SELECT args, inputs, definition FROM job JOIN job_spec s ON s.id = spec_id WHERE job.id = $1"


class JobFilter(Struct, frozen=True, kw_only=True):
    state: State | None = None
    batches: Sequence[int] | None = None
    app: str | None = None
    owner: str | None = None


async def has_job(connection: Connection, job_id: int, owner: str | None) -> bool:
    return bool(await connection.fetchval(_OWNS, job_id, owner))


async def select_jobs(connection: Connection, chosen: JobFilter, after: int, limit: int) -> list[int]:
    """The ids of a page of jobs, ascending."""
    query = f"SELECT id FROM ({_IDS_BY_STATE[chosen.state]}) s"
    if (chosen.batches, chosen.app, chosen.owner) == (None, None, None):
        query += " WHERE id BETWEEN $1 AND $2 AND id > $1 ORDER BY id LIMIT $3"
        rows = await connection.fetch(query, after, LAST_ID, limit)
    else:
        [(batches, first, last)] = await connection.fetch(
            _CHOSEN_BATCHES, chosen.batches, chosen.app, chosen.owner
        )
        query += " JOIN job USING (id) WHERE s.id BETWEEN $1 AND $2 AND job.id BETWEEN $1 AND $2"
        query += " AND batch_id = ANY ($3::bigint[]) ORDER BY id LIMIT $4"
        rows = await connection.fetch(query, max(first or 0, after + 1), last, batches, limit)
    return [row["id"] for row in rows]


def outcome_of(job: asyncpg.Record) -> tuple[State, str]:
    """An ended job's state, and why it failed."""
    ending = Ending(job["ending"])
    if ending.state == "failed":
        return ending.state, job["reason"] or ending.name.lower().replace("_", " ")
    return ending.state, ""


def provenance(task: asyncpg.Record | None, versions: Mapping[int, VersionName]) -> dict[str, Any]:
    """The fields that say what made a task's result."""
    if task is None or task["version_id"] is None:
        return {}
    return asdict(versions[task["version_id"]]) | {"host": task["host_id"], "user": task["user_id"]}


def _summary(
    job: asyncpg.Record, tasks: Sequence[asyncpg.Record], comment: str, versions: Mapping[int, VersionName]
) -> JobSummary:
    if job["canonical"] is not None:
        shown = next((task for task in tasks if task["replica"] == job["canonical"]), None)
    else:
        failed = (t for t in tasks if t["outcome"] == Outcome.ERROR or t["verdict"] == Verdict.INVALID)
        shown = max(failed, key=lambda task: task["ended_at"], default=None)
    state: State = "running" if job["busy"] else "waiting"
    if job["ending"] is not None:
        state, reason = outcome_of(job)
        comment = reason or comment
    remarks = [comment, shown["remark"] if shown else ""]
    if job["error"] is not None:
        remarks.append(f"cannot {WorkKind(job['kind']).name.lower()}: {job['error']}")
    return JobSummary(
        **{field: job[field] for field in ("id", "name", "app", "owner", "queue")},
        batch=job["batch_id"],
        state=state,
        tasks=job["sent"] or (tasks[-1]["replica"] + 1 if tasks else 0),
        exit_status=shown["exit_status"] if shown else None,
        stderr=shown["stderr"] if shown else "",
        comment="; ".join(filter(None, remarks)),
        **provenance(None if job["canonical"] is None else shown, versions),
    )


async def summarise_jobs(connection: Connection, ids: Sequence[int], explain: Explainer) -> list[JobSummary]:
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        jobs = await connection.fetch(_JOBS, ids)
        tasks: dict[int, list[asyncpg.Record]] = {job_id: [] for job_id in ids}
        for task in await connection.fetch(_TASKS, ids, _STDERR_IN_SUMMARY):
            tasks[task["job_id"]].append(task)
        versions = await load_version_names(
            connection, (t["version_id"] for own in tasks.values() for t in own)
        )
        comments = {job_id: wait.text for job_id, wait in (await explain(connection, ids)).items()}
    return [_summary(job, tasks[job["id"]], comments.get(job["id"], ""), versions) for job in jobs]


async def _history(connection: Connection, job_id: int, job_name: str) -> list[TaskDetail]:
    tasks = await connection.fetch(_TASKS, [job_id], 2**31 - 1)
    versions = await load_version_names(connection, (task["version_id"] for task in tasks))
    canonical = await connection.fetchval("SELECT canonical FROM ended_job WHERE job_id = $1", job_id)
    copied = ("replica", "sent_at", "ended_at", "exit_status", "elapsed", "cpu_time", "credit", "stderr")
    return [
        TaskDetail(
            name=task["name"] or task_name(job_name, task["replica"]),
            is_answer=task["replica"] == canonical,
            **provenance(task, versions),
            outcome=Outcome(task["outcome"]).name.lower() if task["outcome"] else "running",
            verdict=Verdict(task["verdict"]).name.lower() if task["verdict"] else "",
            remark=task["remark"] or "",
            aborting=task["aborting"],
            **{field: task[field] for field in copied},
        )
        for task in tasks
    ]


async def describe_job(connection: Connection, job_id: int, explain: Explainer) -> JobDetail | None:
    summaries = await summarise_jobs(connection, [job_id], explain)
    row = await connection.fetchrow(_DESCRIPTION, job_id)
    if not summaries or row is None:
        return None
    spec = decode_spec(row["definition"])
    inputs = spec.inputs + decode_inputs(row["inputs"] or "[]")
    shown = "quorum", "default_quorum", "fpops", "memory", "disk", "deadline", "walltime"
    return JobDetail(
        **asdict(summaries[0]),
        **{field: getattr(spec, field) for field in shown},
        args=own_args(spec, spec.args if row["args"] is None else row["args"]),
        inputs=[file.open_name or file.name for file in inputs],
        outputs=[output.open_name for output in spec.outputs],
        history=await _history(connection, job_id, summaries[0].name),
    )
