"""Reads a batch's ended jobs in the order that they ended, with their canonical outputs."""

import asyncpg
from msgspec import Struct

from musterd.apps.version_names import VersionName, load_version_names
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.outputs import ValidatedOutput, decode_outputs, validated_outputs
from musterd.jobs.listing import outcome_of, provenance
from musterd.jobs.specs import load_specs
from musterd.model.archives import delivered_name
from musterd.model.jobs import JobSpec, decode_spec
from musterd.model.launcher import STATUS_FILE
from musterd.model.tasks import Verdict, WorkKind
from musterd.model.views import EndedJob, Output
from musterd.queues.admission import own_args

_ENDED = """
SELECT job_id, position, ending, reason, canonical, name, args, spec_id, answer.*
FROM ({}) ended JOIN job ON job.id = job_id LEFT JOIN LATERAL (
    SELECT outputs, version_id, host_id, user_id FROM task
    WHERE task.job_id = ended.job_id AND replica = canonical OFFSET 0
) answer ON true
ORDER BY position
"""
_PAGE = _ENDED.format(
    "SELECT * FROM ended_job WHERE batch_id = $1 AND position > $2 ORDER BY position LIMIT $3"
)
_ONE = _ENDED.format("SELECT * FROM ended_job WHERE job_id = $1")
_BROADCASTS = """
SELECT job.id, job.name, spec_id FROM job JOIN batch ON batch.id = batch_id
WHERE job.id = ANY (ARRAY(SELECT DISTINCT job_id FROM broadcast_sent))
  AND EXISTS (SELECT FROM open_job WHERE open_job.id = job.id)
  AND ($1::bigint[] IS NULL OR batch_id = ANY ($1)) AND ($2::text IS NULL OR batch.owner = $2)
"""
_REPLIES = f"""
SELECT DISTINCT ON (host_id) host_id, replica, outputs FROM task
WHERE job_id = $1 AND verdict = {Verdict.VALID} ORDER BY host_id, replica DESC
"""
SPEC_OF_JOB = "SELECT definition FROM job JOIN job_spec s ON s.id = spec_id WHERE job.id = $1"
_PROGRESS = """
SELECT b.id, positions, fetched, jobs + retried
FROM batch b JOIN batch_progress ON batch_id = b.id
WHERE ($1::bigint[] IS NULL OR b.id = ANY ($1)) AND ($2::text IS NULL OR owner = $2) ORDER BY b.id
"""
# A broadcast's last results may be judged after its end, so it counts as fetched only once they have been.
_MARK_FETCHED = f"""
UPDATE batch_progress SET fetched = greatest(fetched, least($2, positions, (
    SELECT min(position) - 1 FROM ended_job e
    WHERE batch_id = $1 AND position > fetched AND position <= $2 AND job_id IN (
        SELECT job_id FROM ended_task UNION ALL SELECT job_id FROM chore WHERE kind = {WorkKind.VALIDATE}
    ) AND EXISTS (SELECT FROM broadcast_sent WHERE job_id = e.job_id)
)))
WHERE batch_id = $1 AND fetched < $2 AND fetched >= $3
"""


class NamedOutput(Struct, frozen=True):
    name: str
    """The name that it is delivered under. For a broadcast it starts with `host_<id>/`."""
    output: ValidatedOutput

    def listed(self, content: bytes | None = None) -> Output:
        return Output(self.name, self.output.nbytes, content, self.output.md5)


class JobResult(Struct, frozen=True):
    job: EndedJob
    """Its outputs are left empty."""
    outputs: list[NamedOutput]


class BroadcastResult(Struct, frozen=True):
    job_id: int
    job_name: str
    outputs: list[NamedOutput]


class FetchProgress(Struct, frozen=True):
    batch_id: int
    ended: int
    """The latest position that has been given out."""
    fetched: int
    last: int
    """The position with which the batch ends. Each retry moves it on, since the job takes a new one."""


def named_outputs(
    spec: JobSpec, job_id: int, replica: int, encoded: bytes | None, folder: str = ""
) -> list[NamedOutput]:
    named, records = [], decode_outputs(encoded) if encoded else ()
    for output in validated_outputs(job_id, replica, records, len(spec.outputs)):
        file = spec.outputs[output.key.number]
        if file.open_name != STATUS_FILE:
            named.append(NamedOutput(folder + delivered_name(file), output))
    return named


async def _broadcast_outputs(connection: Connection, spec: JobSpec, job_id: int) -> list[NamedOutput]:
    return [
        output
        for host_id, replica, outputs in await connection.fetch(_REPLIES, job_id)
        for output in named_outputs(spec, job_id, replica, outputs, f"host_{host_id}/")
    ]


async def _job_result(
    connection: Connection, row: asyncpg.Record, spec: JobSpec, versions: dict[int, VersionName]
) -> JobResult:
    state, reason = outcome_of(row)
    args = spec.args if row["args"] is None else row["args"]
    job = EndedJob(
        position=row["position"],
        id=row["job_id"],
        name=row["name"],
        args=own_args(spec, args),
        state=state,
        reason=reason,
        outputs=[],
        **provenance(row, versions),
    )
    if spec.broadcast:
        return JobResult(job, await _broadcast_outputs(connection, spec, job.id))
    if row["canonical"] is None:
        return JobResult(job, [])
    return JobResult(job, named_outputs(spec, job.id, row["canonical"], row["outputs"]))


async def _read(connection: Connection, query: str, *arguments: int) -> list[JobResult]:
    async with connection.transaction(isolation="repeatable_read"), keyed_transaction(connection):
        rows = await connection.fetch(query, *arguments)
        specs = await load_specs(connection, {row["spec_id"] for row in rows})
        versions = await load_version_names(connection, {row["version_id"] for row in rows} - {None})
        return [await _job_result(connection, row, specs[row["spec_id"]], versions) for row in rows]


async def read_results(connection: Connection, batch_id: int, after: int, limit: int) -> list[JobResult]:
    """A job that ends later gets a later position, so paging by position sees each ending once."""
    return await _read(connection, _PAGE, batch_id, after, limit)


async def read_result(connection: Connection, job_id: int) -> JobResult | None:
    return next(iter(await _read(connection, _ONE, job_id)), None)


async def read_broadcasts(
    connection: Connection, batch_ids: list[int] | None, owner: str | None
) -> list[BroadcastResult]:
    """The valid results so far of the broadcast jobs that are still open."""
    async with connection.transaction(isolation="repeatable_read"):
        rows = await connection.fetch(_BROADCASTS, batch_ids, owner)
        specs = await load_specs(connection, {row["spec_id"] for row in rows})
        return [
            BroadcastResult(job_id, name, await _broadcast_outputs(connection, specs[spec_id], job_id))
            for job_id, name, spec_id in rows
        ]


async def read_broadcast(connection: Connection, job_id: int) -> list[NamedOutput]:
    """The valid results so far of one of them."""
    definition = await connection.fetchval(SPEC_OF_JOB, job_id)
    return await _broadcast_outputs(connection, decode_spec(definition), job_id) if definition else []


async def fetch_progress(
    connection: Connection, batch_ids: list[int] | None = None, owner: str | None = None
) -> list[FetchProgress]:
    """Covers only the batches in which a job has ended."""
    return [FetchProgress(*row) for row in await connection.fetch(_PROGRESS, batch_ids, owner)]


async def mark_fetched(connection: Connection, batch_id: int, position: int, after: int = 0) -> None:
    """Lets retention delete the batch's jobs up to `position`, provided those up to `after` are fetched."""
    await connection.execute(_MARK_FETCHED, batch_id, position, after)
