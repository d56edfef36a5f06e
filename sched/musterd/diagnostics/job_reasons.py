"""Each job's comment: the one cause of its wait, or where and when it started."""

from collections.abc import Mapping, Sequence

import asyncpg

from musterd.db.connections import Connection
from musterd.diagnostics.known_hosts import Question, ask_hosts
from musterd.dispatch.catalog import Catalog
from musterd.jobs import wait_reasons
from musterd.jobs.dependencies import blocked_reasons
from musterd.jobs.listing import Explainer
from musterd.jobs.specs import load_specs
from musterd.jobs.wait_reasons import HELD, STARTED, QueueChecks, Wait, started_on, time_text
from musterd.model.jobs import JobSpec, Target
from musterd.model.tasks import Outcome, Stage, Verdict
from musterd.project.folder import Project
from musterd.project.served import as_served
from musterd.queues.model import Reason
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE, CatalogCache, plan_class_mistake
from musterd.scheduler.reads import ExtraReader

SERVER_SILENCE_SECONDS = 15

_OPEN_JOBS = f"""
SELECT o.id, spec_id, held, unsent, target, target_id, comment, task.host_id, task.sent_at, stage,
    reserved_until, place, hr_class, version_id, barred,
    ARRAY(SELECT user_id FROM task WHERE job_id = o.id AND verdict = {Verdict.INCONCLUSIVE} ORDER BY replica)
        AS unconfirmed,
    ARRAY(SELECT user_id FROM task WHERE job_id = o.id AND NOT broadcast
          AND (outcome <> {Outcome.SUCCESS} OR verdict = {Verdict.INVALID}))
        AS failed_for
FROM open_job o JOIN job USING (id) LEFT JOIN job_comment ON job_id = o.id
LEFT JOIN LATERAL (
    SELECT host_id, sent_at FROM running_task WHERE job_id = o.id AND NOT overdue
    ORDER BY replica DESC LIMIT 1
) task ON true
WHERE o.id = ANY ($1)
"""
_DONE = "SELECT job_id FROM ended_job WHERE job_id = ANY ($1) AND canonical IS NOT NULL"
_GONE = """
CASE WHEN email = 'deleted_' || account.id THEN 'has been erased'
     WHEN banned_at IS NOT NULL THEN 'is banned' END
"""
_TARGETS = {
    Target.HOST: f"""
        SELECT coalesce('was merged into host ' || merged_into, 'belongs to a user who ' || {_GONE},
                        CASE WHEN banned THEN 'is banned' END, '')
        FROM host JOIN account ON account.id = user_id WHERE host.id = $1
    """,
    Target.USER: f"SELECT coalesce({_GONE}, '') FROM account WHERE id = $1",
    Target.TEAM: "SELECT '' FROM team WHERE id = $1",
}
# Feeders go by the database's clock.
_IS_SERVED = (
    f"SELECT EXISTS (SELECT FROM feeder WHERE seen_at > extract(epoch FROM now()) - {SERVER_SILENCE_SECONDS})"
)
_NO_SERVER = Wait("no server is running; start `musterd serve`", "no server")
_UNKNOWN = Wait(f"waiting for a host; more cannot be told while {PLAN_CLASS_FILE} has a mistake")


def job_explainer(project: Project, now: float) -> Explainer:
    return lambda connection, job_ids: explain_jobs(connection, project, job_ids, now)


async def explain_jobs(
    connection: Connection, project: Project, job_ids: Sequence[int], now: float
) -> dict[int, Wait]:
    """The cycle stores the comments of cluster jobs; the rest are computed on demand."""
    stored = await wait_reasons.load_comments(connection, job_ids)
    found = {row[0]: Wait(stored[row[0]]) for row in await connection.fetch(_DONE, list(stored))}
    if not (rows := await connection.fetch(_OPEN_JOBS, job_ids)):
        return found
    project = as_served(project)
    specs = await load_specs(connection, {row["spec_id"] for row in rows})
    rows = [row for row in rows if row["spec_id"] in specs]
    checks = await QueueChecks.load(connection, project, now)
    waits = {row["id"]: _obstacle(row, specs[row["spec_id"]], project, checks) for row in rows}
    if blocked := [row["id"] for row in rows if row["stage"] == Stage.BLOCKED and not row["held"]]:
        waits |= {
            job: Wait(why, "blocked") for job, why in (await blocked_reasons(connection, blocked)).items()
        }
    if on_offer := [row for row in rows if row["unsent"] and not waits[row["id"]]]:
        waits |= await _dispatch_obstacles(connection, project, on_offer, specs, now)
    is_served = await connection.fetchval(_IS_SERVED)
    for row in rows:
        spec, wait = specs[row["spec_id"]], waits[row["id"]]
        if wait and row["reserved_until"] is not None and wait.label == "no host":
            wait = Wait(
                f"{wait.text}; at {time_text(row['reserved_until'])} it is offered more widely", wait.label
            )
        if row["host_id"] is not None and not checks.queues[spec.queue].cluster:
            started = started_on(f"host {row['host_id']}", row["sent_at"])
            wait = Wait(f"{started}; for its next task, {wait.text}", wait.label) if wait else Wait(started)
        elif row["unsent"] and not wait:
            wait = _turn(row, spec) if is_served else _NO_SERVER
        if wait and wait.text:
            found[row["id"]] = Wait(
                "; ".join(filter(None, (_awaited_confirmation(row, spec), wait.text))), wait.label
            )
    return found


def _obstacle(row: asyncpg.Record, spec: JobSpec, project: Project, checks: QueueChecks) -> Wait | None:
    """What holds for every host."""
    stored, is_cluster = row["comment"] or "", checks.queues[spec.queue].cluster
    if row["held"] and (row["unsent"] or row["stage"] == Stage.BLOCKED):
        return HELD
    if is_cluster and row["target_id"]:
        return Wait(stored)
    if not row["unsent"]:
        return None
    if wait := wait_reasons.project_obstacle(project.settings) or checks.job_obstacle(spec):
        return wait
    if is_cluster:
        return Wait(stored if stored and not stored.startswith(STARTED) else "waiting for the next cycle")
    return None


async def _dispatch_obstacles(
    connection: Connection,
    project: Project,
    rows: Sequence[asyncpg.Record],
    specs: Mapping[int, JobSpec],
    now: float,
) -> dict[int, Wait]:
    if plan_class_mistake(project):
        return {row["id"]: _UNKNOWN for row in rows}
    catalog, waits = await CatalogCache(project, warns=False).refresh(connection, now), {}
    for row in rows:
        spec = specs[row["spec_id"]]
        if spec.outputs and not catalog.takes_uploads:
            waits[row["id"]] = Wait(Reason.STORAGE.value, "no storage")
        elif (app := catalog.apps.get(spec.app_id)) is None or app.deprecated:
            waits[row["id"]] = Wait("its app is deprecated", "no version")
    rest = [row for row in rows if row["id"] not in waits]
    return waits | await _without_a_host(connection, project, catalog, rest, now)


async def _without_a_host(
    connection: Connection, project: Project, catalog: Catalog, rows: Sequence[asyncpg.Record], now: float
) -> dict[int, Wait]:
    has_ranges = any(version.job_range for version in catalog.versions.values())
    alike: dict[tuple[object, ...], list[asyncpg.Record]] = {}
    for row in rows:
        key = [row[name] for name in ("spec_id", "stage", "place", "hr_class", "version_id")]
        alike.setdefault(
            (*key, *row["barred"], None, *row["failed_for"], has_ranges and row["id"]), []
        ).append(row)
    groups, settings = {group[0]["id"]: group for group in alike.values()}, project.settings.dispatch
    by_target: dict[tuple[Target, int] | None, list[Question]] = {}
    for job in await ExtraReader(settings).jobs(connection, list(groups)):
        row = groups[job.id][0]
        target = (Target(row["target"]), row["target_id"]) if row["target"] else None
        by_target.setdefault(target, []).append(Question(job, row["failed_for"]))
    waits: dict[Question, Wait] = {}
    for target, questions in by_target.items():
        if target and (state := await connection.fetchval(_TARGETS[target[0]], target[1])) != "":
            text = f"its target, {target[0].name.lower()} {target[1]}, {state or 'does not exist'}"
            waits |= dict.fromkeys(questions, Wait(text, "no host"))
        else:
            waits |= await ask_hosts(connection, settings, catalog, questions, target, now)
    return {row["id"]: wait for question, wait in waits.items() for row in groups[question.job.id]}


def _turn(row: asyncpg.Record, spec: JobSpec) -> Wait:
    """For a job that some host would take."""
    if spec.broadcast:
        return Wait("waiting for hosts that have not had it")
    if row["target"] is not None:
        return Wait("waiting for its target to ask for work")
    if row["reserved_until"] is not None:
        hosts = "a trusted host" if row["stage"] == Stage.SECOND_OPINION else "a host that has not failed it"
        return Wait(f"waiting for {hosts} until {time_text(row['reserved_until'])}")
    return Wait("waiting for its turn; a known host can run it")


def _awaited_confirmation(row: asyncpg.Record, spec: JobSpec) -> str:
    if not (spec.default_quorum and (users := row["unconfirmed"])):
        return ""
    remedy = f"`musterd user trust {users[0]}` accepts that user's"
    if len(users) == 1:
        return f"its result waits for another user's to agree, or {remedy}"
    return (
        f"its {len(users)} results wait for another to agree, or {remedy}; "
        "if right results can differ, choose a validator with `musterd app results`"
    )
