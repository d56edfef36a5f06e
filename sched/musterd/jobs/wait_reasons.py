"""Why a job waits, or where and when it started."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import asyncpg

from musterd.db.connections import Connection
from musterd.jobs.queues import load_queues, load_running
from musterd.jobs.specs import load_specs
from musterd.model.jobs import JobSpec
from musterd.model.tasks import Stage, Verdict
from musterd.project.folder import Project
from musterd.project.queue_policy import load_policy
from musterd.queues.admission import job_of
from musterd.queues.limits import Tally
from musterd.queues.model import Queue, QueuedJob, Reason
from musterd.queues.policy import Policy

_SAVE = """
INSERT INTO job_comment SELECT job_id, $3, comment FROM unnest($1::bigint[], $2::text[]) new (job_id, comment)
ON CONFLICT (job_id) DO UPDATE SET changed_at = excluded.changed_at, comment = excluded.comment
"""
_OPEN_JOBS = f"""
SELECT o.id, spec_id, held, unsent, target, target_id, comment, task.host_id, task.sent_at, stage,
    reserved_until,
    ARRAY(SELECT user_id FROM task WHERE job_id = o.id AND verdict = {Verdict.INCONCLUSIVE} ORDER BY replica)
        AS unconfirmed
FROM open_job o JOIN job USING (id) LEFT JOIN job_comment ON job_id = o.id
LEFT JOIN LATERAL (
    SELECT host_id, sent_at FROM running_task WHERE job_id = o.id AND NOT overdue
    ORDER BY replica DESC LIMIT 1
) task ON true
WHERE o.id = ANY ($1)
"""
_STARTED = "started on "


def started_on(place: str, moment: float) -> str:
    return f"{_STARTED}{place} at {_time(moment)}"


def _time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


async def load_comments(connection: Connection, job_ids: Sequence[int]) -> dict[int, str]:
    rows = await connection.fetch("SELECT job_id, comment FROM job_comment WHERE job_id = ANY ($1)", job_ids)
    return {row["job_id"]: row["comment"] for row in rows}


async def save_comments(connection: Connection, comments: Mapping[int, str], now: float) -> None:
    await connection.execute(_SAVE, list(comments), list(comments.values()), now)


async def forget_purged_jobs(connection: Connection) -> None:
    await connection.execute("DELETE FROM job_comment WHERE NOT EXISTS (SELECT FROM job WHERE id = job_id)")


async def explain_jobs(
    connection: Connection, project: Project, job_ids: Sequence[int], now: float
) -> dict[int, str]:
    """Each job's comment. The cycle stores those of cluster jobs; the rest are computed on demand."""
    stored = await load_comments(connection, job_ids)
    done = await connection.fetch(
        "SELECT job_id FROM ended_job WHERE job_id = ANY ($1) AND canonical IS NOT NULL", list(stored)
    )
    comments = {row["job_id"]: stored[row["job_id"]] for row in done}
    if rows := await connection.fetch(_OPEN_JOBS, job_ids):
        policy = load_policy(project.folder, project.settings.queues)
        queues = await load_queues(connection)
        specs = await load_specs(connection, {row["spec_id"] for row in rows})
        tally = Tally(policy, queues.values())
        if tally.limited:
            for running in await load_running(connection, with_memory=tally.counts_memory):
                tally.add(running)
        for row in rows:
            spec = specs.get(row["spec_id"])
            if spec and (comment := _comment(row, job_of(spec), queues[spec.queue], policy, tally, now)):
                comments[row["id"]] = "; ".join(filter(None, (_awaited_confirmation(row, spec), comment)))
    return comments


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


def _comment(
    row: asyncpg.Record, job: QueuedJob, queue: Queue, policy: Policy, tally: Tally, now: float
) -> str:
    stored: str = row["comment"] or ""
    if row["held"] and row["unsent"]:
        return "held by the operator"
    if queue.cluster:
        if row["target_id"]:
            return stored
        if reason := policy.exclusion(queue, now):
            return reason
        return stored if stored and not stored.startswith(_STARTED) else "waiting for the next cycle"
    if row["host_id"] is not None:
        return started_on(f"host {row['host_id']}", row["sent_at"])
    if not row["unsent"]:
        return ""
    if row["target"] is not None:
        return "waiting for its target to ask for work"
    if reason := policy.exclusion(queue, now) or tally.refusal(job):
        return reason
    if policy.calendar.would_overlap(now, job.walltime):
        return Reason.BOUNDARY
    if row["reserved_until"] is not None:
        hosts = "a trusted host" if row["stage"] == Stage.SECOND_OPINION else "a host that has not failed it"
        return f"waiting for {hosts} until {_time(row['reserved_until'])}"
    return "waiting for its turn and a host that can run it"
