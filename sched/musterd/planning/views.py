"""Reads a batch as the planner sees it. The cost is bounded, however large the batch is."""

from typing import NamedTuple

from musterd.db.connections import Connection
from musterd.jobs.specs import load_specs
from musterd.learning.model import MOST_RESULTS, MOST_RUNNING, BatchView, Result, Running
from musterd.model.jobs import JobSpec
from musterd.model.submission import BOUND_PER_ESTIMATE
from musterd.model.tasks import Outcome, Stage, TrackRecord, Verdict

_MOST_COUNTED = 10_000
_TIME_LIMIT_EXCEEDED = 197  # the exit status of a task that its client stopped at its bound


class _Batch(NamedTuple):
    id: int
    first_job: int
    last_job: int
    created_at: float
    size: int
    ended: int
    spec_id: int | None
    """Of its first open job."""
    non_cpu_intensive: bool
    first_other: int | None
    """The first of the other batches whose jobs wait."""


_BATCH = """
SELECT b.id, first_job, last_job, created_at, jobs, coalesce(done + failed + cancelled, 0),
    (SELECT j.spec_id FROM open_job o, LATERAL (SELECT * FROM job WHERE id = o.id OFFSET 0) j
     WHERE o.id BETWEEN first_job AND last_job AND j.batch_id = b.id ORDER BY o.id LIMIT 1),
    (SELECT definition -> 'non_cpu_intensive' IS NOT DISTINCT FROM 'true' FROM app WHERE id = app_id),
    (SELECT batch_id FROM batch_plan p WHERE p.batch_id <> b.id AND waits ORDER BY batch_id LIMIT 1)
FROM batch b LEFT JOIN batch_progress ON batch_id = b.id WHERE b.id = $1
"""
# In these, $1 is the batch, and $2 and $3 are its first job and its last.
_OF_BATCH = "BETWEEN $2 AND $3 AND (SELECT batch_id = $1 FROM job WHERE id = {})".format
_IS_PAUSED = f"held OR stage = {Stage.BLOCKED}"
_COUNTS = f"""
SELECT count(*) FILTER (WHERE unsent > 0 AND NOT held AND stage <> {Stage.URGENT}),
    count(*) FILTER (WHERE unsent > 0 AND NOT held AND stage = {Stage.RETRY}),
    count(*) FILTER (WHERE unsent > 0 AND NOT held AND stage = {Stage.URGENT}),
    count(*) FILTER (WHERE unsent > 0 AND held OR stage = {Stage.BLOCKED})
FROM open_job o WHERE id {_OF_BATCH("o.id")}
"""
_ROUGH_COUNTS = f"""
SELECT (SELECT count(*) FROM running_task WHERE job_id BETWEEN $1 AND $2 AND NOT overdue),
    (SELECT {_IS_PAUSED} FROM open_job WHERE id BETWEEN $1 AND $2 ORDER BY id DESC LIMIT 1)
"""
_JOB = "LATERAL (SELECT spec_id, batch_id FROM job WHERE id = t.job_id OFFSET 0) j"
_PLAN_CLASS = "(SELECT plan_class FROM app_version WHERE id = t.version_id)"
_AVAILABILITY = "coalesce((SELECT greatest(availability, 0.1) FROM host_state WHERE host_id = t.host_id), 1)"
_RUNNING = f"""
SELECT spec_id, job_id, host_id, user_id, {_PLAN_CLASS}, peak_flops, sent_at, deadline, wait, estimate,
    {_AVAILABILITY},
    (SELECT ({", ".join(TrackRecord.__struct_fields__)}) FROM host_version
     WHERE host_id = t.host_id AND version_id = t.version_id),
    coalesce((SELECT rpc_at FROM host_state WHERE host_id = t.host_id), 0)
FROM running_task t, {_JOB}
WHERE job_id BETWEEN $2 AND $3 AND batch_id = $1 AND NOT overdue AND abort = 0
ORDER BY job_id LIMIT {MOST_RUNNING}
"""
_RESULTS = f"""
SELECT spec_id, outcome, coalesce((SELECT id FROM account WHERE id = t.user_id AND NOT vouched), 0),
    host_id, {_PLAN_CLASS}, peak_flops, elapsed, ended_at - sent_at, {_AVAILABILITY}
FROM ({{}}) t, {_JOB}
WHERE batch_id = $1 AND peak_flops > 0
  AND (outcome = {Outcome.SUCCESS} AND verdict <> {Verdict.INVALID} OR exit_status = {_TIME_LIMIT_EXCEEDED})
LIMIT {MOST_RESULTS}
""".format
# Before many jobs have ended, tasks that wait for a second result are news too.
_FIRST_RESULTS = _RESULTS(f"""
    SELECT * FROM (SELECT * FROM task WHERE job_id BETWEEN $2 AND $3 LIMIT {10 * MOST_RESULTS}) first
    ORDER BY ended_at DESC
""")
_LATEST_RESULTS = _RESULTS(f"""
    SELECT task.* FROM ended_job e, LATERAL (SELECT * FROM task WHERE job_id = e.job_id OFFSET 0) task
    WHERE e.batch_id = $1 ORDER BY position DESC LIMIT {2 * MOST_RESULTS}
""")


async def read_view(connection: Connection, batch_id: int, active_hosts: int) -> BatchView | None:
    """None if it has no open job."""
    batch = await _read_batch(connection, batch_id)
    if batch is None or batch.spec_id is None:
        return None
    open_jobs = batch.size - batch.ended
    for_any_host = not batch.non_cpu_intensive
    if open_jobs <= _MOST_COUNTED:
        [(waiting, retries, copies, paused)] = await connection.fetch(_COUNTS, *batch[:3])
    else:
        [(sent, is_paused)] = await connection.fetch(_ROUGH_COUNTS, batch.first_job, batch.last_job)
        unsent, retries, copies = max(0, open_jobs - sent), 0, 0
        waiting, paused = (0, unsent) if is_paused else (unsent, 0)
        for_any_host &= not is_paused  # any number of the others may be waiting
    rows = await connection.fetch(_RUNNING, *batch[:3])
    specs = await load_specs(connection, [batch.spec_id, *(row[0] for row in rows)])
    spec = specs[batch.spec_id]
    return BatchView(
        id=batch.id,
        created_at=batch.created_at,
        size=batch.size,
        open_jobs=open_jobs,
        waiting=waiting,
        retries=retries,
        copies=copies,
        paused=paused,
        fpops=spec.fpops,
        deadline=spec.deadline,
        for_any_host=for_any_host and spec.target is None and not await _is_placed(connection, spec),
        running=[
            Running(*row[1:5], specs[row[0]].fpops, *row[5:11], TrackRecord(*row[11] or ()), row[12])  # type: ignore[call-arg]
            for row in rows
        ],
        results=await _read_results(connection, batch),
        others_wait=batch.first_other is not None,
        is_behind=(batch.first_other or batch.id) < batch.id,
        active_hosts=active_hosts,
    )


async def read_results(connection: Connection, batch_id: int) -> list[Result]:
    batch = await _read_batch(connection, batch_id)
    return await _read_results(connection, batch) if batch else []


async def _read_batch(connection: Connection, batch_id: int) -> _Batch | None:
    row = await connection.fetchrow(_BATCH, batch_id)
    return _Batch(*row) if row else None


async def _is_placed(connection: Connection, spec: JobSpec) -> bool:
    return bool(await connection.fetchval("SELECT cluster FROM queue WHERE name = $1", spec.queue))


async def _read_results(connection: Connection, batch: _Batch) -> list[Result]:
    if batch.ended < MOST_RESULTS:
        rows = await connection.fetch(_FIRST_RESULTS, *batch[:3])
    else:
        rows = await connection.fetch(_LATEST_RESULTS, batch.id)
    specs, results = await load_specs(connection, (row[0] for row in rows)), []
    for spec_id, outcome, stranger, host_id, plan_class, *figures in rows:
        spec = specs[spec_id]
        result = Result(host_id, plan_class, spec.fpops, *figures)
        result.stranger = stranger
        if outcome != Outcome.SUCCESS:
            result.stopped_at = spec.fpops_bound / spec.fpops
            if spec.walltime or round(result.stopped_at) != BOUND_PER_ESTIMATE:  # the submitter's own limit
                continue
        results.append(result)
    return results
