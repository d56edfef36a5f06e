"""What keeps a blocked job from running, and which batches wait for which."""

from collections.abc import Collection, Mapping, Sequence

import asyncpg
from msgspec import Struct

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.model.tasks import Ending, Stage
from musterd.model.views import StageLink

MAX_CAMPAIGN_LINKS = 1000
WHOLE_BATCH = "kind IN ('after', 'gather')"
"""SQL for the rows of `batch_dependency` by which every job waits for the whole parent."""
UNSUCCESSFUL = "ending > 1 AND job_id BETWEEN b.first_job AND b.last_job AND e.batch_id = b.id"
"""SQL that finds the failed and cancelled `ended_job e` of `batch b` by an index."""

_LOCK = int.from_bytes(b"musterdG")

# An open parent counts as 0, and a deleted one as NULL.
_PARENTS = f"""
SELECT id, batch_id, spec_id, inputs IS NOT NULL, parents.* FROM job, LATERAL (
    SELECT count(*), min(parent_id) FILTER (WHERE ending = 0),
        min(parent_id) FILTER (WHERE ending IS NULL OR ending > {Ending.DONE})
    FROM (
        SELECT parent_id, coalesce(
            (SELECT ending FROM ended_job WHERE job_id = parent_id),
            (SELECT 0 FROM open_job WHERE id = parent_id)
        ) AS ending
        FROM job_dependency WHERE job_id = job.id OFFSET 0
    ) states
) parents
WHERE id = {any_id(1)}
"""
_WHOLE_BATCHES = f"""
SELECT d.batch_id, parent_id, even_if_failed, name, jobs, coalesce(done, 0) AS done,
    coalesce(failed + cancelled, 0) AS unsuccessful, kind = 'gather' AND purged > 0 AS lacks_outputs,
    (SELECT job_id FROM ended_job e WHERE {UNSUCCESSFUL} ORDER BY job_id LIMIT 1) AS example
FROM batch_dependency d LEFT JOIN batch b ON b.id = parent_id
LEFT JOIN batch_progress p ON p.batch_id = parent_id
WHERE d.batch_id = ANY ($1) AND {WHOLE_BATCH} ORDER BY parent_id
"""
_ENDINGS = f"""
SELECT id, name, ending, reason FROM job LEFT JOIN ended_job ON job_id = id WHERE id = {any_id(1)}
"""
_BLOCKED = f"SELECT id FROM open_job WHERE id = {any_id(1)} AND stage = {Stage.BLOCKED}"
_DEPENDANTS = f"""
SELECT b.id, b.name, parent_id FROM batch_dependency d JOIN batch b ON b.id = d.batch_id
LEFT JOIN batch_progress p ON p.batch_id = b.id
WHERE parent_id = ANY ($1) AND b.id <> ALL ($1) AND (
    coalesce(done + failed + cancelled, 0) < jobs
    OR $2 AND EXISTS (SELECT FROM ended_job e WHERE {UNSUCCESSFUL} AND ending = {Ending.DEPENDENCY})
)
LIMIT 1
"""
_CAMPAIGN = f"""
WITH RECURSIVE member (id) AS (
    SELECT $1::bigint UNION
    SELECT other FROM member, LATERAL (
        SELECT parent_id FROM batch_dependency WHERE batch_id = member.id
        UNION ALL SELECT batch_id FROM batch_dependency WHERE parent_id = member.id
    ) linked (other) JOIN batch ON batch.id = other
)
SELECT batch_id, parent_id, kind
FROM (SELECT id FROM member LIMIT {MAX_CAMPAIGN_LINKS}) near JOIN batch_dependency ON batch_id = near.id
JOIN batch ON batch.id = parent_id ORDER BY batch_id, parent_id, kind LIMIT {MAX_CAMPAIGN_LINKS}
"""
_FOLLOW = """
INSERT INTO followed_batch (batch_id, position)
SELECT id, coalesce(positions, 0) FROM batch LEFT JOIN batch_progress p ON p.batch_id = id
WHERE id = ANY ($1) AND coalesce(done + failed + cancelled, 0) < jobs
  AND EXISTS (SELECT FROM batch_dependency WHERE parent_id = id)
ON CONFLICT DO NOTHING
"""
_EXAMINE = """
INSERT INTO unexamined_batch SELECT DISTINCT unnest($1::bigint[])
ON CONFLICT (batch_id) DO UPDATE SET after_job = 0
"""


class ReadyJob(Struct, gc=False):
    batch_id: int
    spec_id: int
    has_inputs: bool
    """Besides its spec's."""
    sources: int
    """Its rows in `job_dependency`."""


class Readiness(Struct):
    """Some blocked jobs, by what their parents' states mean for them."""

    ready: dict[int, ReadyJob] = {}
    failed: dict[int, str] = {}
    """With the cause."""
    waiting: dict[int, int | str] = {}
    """A parent that has not ended, or a sentence about a batch."""


async def lock_graphs(connection: Connection, *, wait: bool = True) -> bool:
    """Blocked jobs are released, failed and revived under this lock, which ends with the transaction."""
    if wait:
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
    return wait or await connection.fetchval("SELECT pg_try_advisory_xact_lock($1)", _LOCK)


async def follow_batches(connection: Connection, batch_ids: Collection[int]) -> None:
    """Has the backend examine the dependants of these batches' jobs that end from now on."""
    await connection.execute(_FOLLOW, list(batch_ids))


async def examine_later(connection: Connection, batch_ids: Collection[int]) -> None:
    """Has the backend examine all the blocked jobs of these batches."""
    await connection.execute(_EXAMINE, list(batch_ids))


async def only_blocked(connection: Connection, job_ids: Sequence[int], *, lock: bool = False) -> list[int]:
    query = f"SELECT ARRAY({_BLOCKED}{' ORDER BY id FOR NO KEY UPDATE' * lock})"
    blocked: list[int] = await connection.fetchval(query, int_array(job_ids))
    return blocked


def _cause(parent_id: int, parent: asyncpg.Record | None) -> str:
    """It names the job where the trouble began, however far up that is."""
    if parent is None:
        return f"depends on job {parent_id}, which has been deleted"
    ending, reason = Ending(parent["ending"]), str(parent["reason"] or "")
    if ending is Ending.DEPENDENCY:
        return reason
    if ending is Ending.CANCELLED:
        return f"depends on {parent['name']}, which was cancelled"
    return f"depends on {parent['name']}, which failed: {reason or ending.text}"


async def _whole_batch_states(
    connection: Connection, batch_ids: Collection[int], retried: Mapping[int, int]
) -> tuple[dict[int, int | str], dict[int, str]]:
    """The batches that can never run, each with a job that failed or the cause, and those that wait."""
    failed: dict[int, int | str] = {}
    waiting: dict[int, str] = {}
    for row in await connection.fetch(_WHOLE_BATCHES, list(batch_ids)):
        batch_id, parent = row["batch_id"], f"batch {row['parent_id']} ({row['name']})"
        unsuccessful = row["unsuccessful"] - retried.get(row["parent_id"], 0)
        if row["name"] is None:
            failed[batch_id] = f"depends on batch {row['parent_id']}, which has been deleted"
        elif row["lacks_outputs"]:
            failed[batch_id] = f"depends on {parent}, of which some jobs have been deleted"
        elif unsuccessful and not row["even_if_failed"]:
            failed[batch_id] = row["example"] or f"depends on {parent}, of which a job did not succeed"
        elif left := row["jobs"] - row["done"] - unsuccessful:
            waiting[batch_id] = f"waiting for {parent}: {left:,} of its {row['jobs']:,} jobs have not ended"
    return failed, waiting


async def check_parents(
    connection: Connection, job_ids: Sequence[int], retried: Mapping[int, int] = {}
) -> Readiness:
    """`retried` has, by batch, the jobs that this transaction has revived but not yet counted."""
    found = Readiness()
    if not job_ids:
        return found
    rows = await connection.fetch(_PARENTS, int_array(job_ids))
    doomed, waiting = await _whole_batch_states(connection, {row[1] for row in rows}, retried)
    blamed: dict[int, int] = {}
    for job_id, batch_id, spec_id, has_inputs, sources, open_parent, failed_parent in rows:
        if isinstance(cause := failed_parent or doomed.get(batch_id), int):
            blamed[job_id] = cause
        elif cause:
            found.failed[job_id] = cause
        elif awaited := open_parent or waiting.get(batch_id):
            found.waiting[job_id] = awaited
        else:
            found.ready[job_id] = ReadyJob(batch_id, spec_id, has_inputs, sources)
    if blamed:
        parents = {row[0]: row for row in await connection.fetch(_ENDINGS, int_array([*blamed.values()]))}
        found.failed |= {job_id: _cause(parent, parents.get(parent)) for job_id, parent in blamed.items()}
    return found


async def blocked_reasons(connection: Connection, job_ids: Sequence[int]) -> dict[int, str]:
    """Why each of these jobs that is blocked has not been released. Call it in one snapshot."""
    found = await check_parents(connection, await only_blocked(connection, job_ids))
    reasons = found.failed | dict.fromkeys(found.ready, "waiting for the server to collect its inputs")
    parents = [parent for parent in found.waiting.values() if isinstance(parent, int)]
    names = {row[0]: row[1] for row in await connection.fetch(_ENDINGS, int_array(parents))}
    for job_id, awaited in found.waiting.items():
        reasons[job_id] = awaited if isinstance(awaited, str) else f"waiting for job {names.get(awaited)}"
    return reasons


async def find_dependant(
    connection: Connection, batch_ids: Sequence[int], *, or_retriable: bool
) -> asyncpg.Record | None:
    """Another batch that needs one of these, with its `id`, `name` and `parent_id`.

    It has open jobs, or with `or_retriable` jobs that failed with their parents. Lock the batches
    FOR UPDATE first: a submission holds its parents FOR KEY SHARE.
    """
    return await connection.fetchrow(_DEPENDANTS, batch_ids, or_retriable)


async def load_campaign(connection: Connection, batch_id: int) -> list[StageLink]:
    """The links between all the batches that are connected with this one; the nearest, if they are many."""
    return [StageLink(*row) for row in await connection.fetch(_CAMPAIGN, batch_id)]
