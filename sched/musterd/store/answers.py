"""Reads a batch's ended jobs in the order that they ended, with the outputs that are their answers."""

import asyncpg
from msgspec import Struct

from musterd.protocol.jobs import JobSpec
from musterd.protocol.launcher import STATUS_FILE
from musterd.protocol.tasks import Verdict
from musterd.protocol.views import EndedJob
from musterd.store.database import Connection
from musterd.store.files import OutputKey
from musterd.store.ledger import load_specs
from musterd.store.listing import outcome_of, submitted_args
from musterd.store.planning import keyed_transaction

_ENDED = """
SELECT job_id, position, ending, reason, canonical, name, args, spec_id
FROM ({}) ended JOIN job ON job.id = job_id ORDER BY position
"""
_PAGE = _ENDED.format(
    "SELECT * FROM ended_job WHERE batch_id = $1 AND position > $2 ORDER BY position LIMIT $3"
)
_ONE = _ENDED.format("SELECT * FROM ended_job WHERE job_id = $1")
_BROADCASTS = f"""
SELECT job.id, job.name, spec_id, replica, host_id
FROM job JOIN batch ON batch.id = batch_id JOIN task ON job_id = job.id
WHERE job.id = ANY (ARRAY(SELECT DISTINCT job_id FROM broadcast_sent)) AND verdict = {Verdict.VALID}
  AND ($1::bigint[] IS NULL OR batch_id = ANY ($1)) AND ($2::text IS NULL OR owner = $2)
"""
_PROGRESS = """
SELECT b.id, done + failed + cancelled AS ended, fetched
FROM batch b JOIN batch_progress ON batch_id = b.id
WHERE ($1::bigint[] IS NULL OR b.id = ANY ($1)) AND ($2::text IS NULL OR owner = $2) ORDER BY b.id
"""
_MARK_FETCHED = """
UPDATE batch_progress SET fetched = least($2, done + failed + cancelled) WHERE batch_id = $1 AND fetched < $2
"""


class OutputPlace(Struct, frozen=True):
    """Where an output is stored, if it is."""

    name: str
    key: OutputKey
    optional: bool


class Answer(Struct, frozen=True):
    job: EndedJob
    """Its outputs are left empty, since only storage knows them."""
    places: list[OutputPlace]


class BroadcastAnswer(Struct, frozen=True):
    job_name: str
    host_id: int
    places: list[OutputPlace]


class FetchProgress(Struct, frozen=True):
    batch_id: int
    ended: int
    fetched: int


def _places(spec: JobSpec, job_id: int, replica: int) -> list[OutputPlace]:
    return [
        OutputPlace(
            output.open_name + ".gz" * output.gzip_when_done,
            OutputKey(job_id, replica, index),
            output.optional,
        )
        for index, output in enumerate(spec.outputs)
        if output.open_name != STATUS_FILE
    ]


def _answer(row: asyncpg.Record, spec: JobSpec) -> Answer:
    state, reason = outcome_of(row)
    args = spec.args if row["args"] is None else row["args"]
    job = EndedJob(
        position=row["position"],
        id=row["job_id"],
        name=row["name"],
        args=submitted_args(spec, args),
        state=state,
        reason=reason,
        outputs=[],
    )
    return Answer(job, [] if row["canonical"] is None else _places(spec, row["job_id"], row["canonical"]))


async def _read(connection: Connection, query: str, *arguments: int) -> list[Answer]:
    async with connection.transaction(isolation="repeatable_read"), keyed_transaction(connection):
        rows = await connection.fetch(query, *arguments)
        specs = await load_specs(connection, {row["spec_id"] for row in rows})
    return [_answer(row, specs[row["spec_id"]]) for row in rows]


async def read_answers(connection: Connection, batch_id: int, after: int, limit: int) -> list[Answer]:
    """A job that ends later gets a later position, so paging by position sees each job once."""
    return await _read(connection, _PAGE, batch_id, after, limit)


async def read_answer(connection: Connection, job_id: int) -> Answer | None:
    return next(iter(await _read(connection, _ONE, job_id)), None)


async def read_broadcasts(
    connection: Connection, batch_ids: list[int] | None, owner: str | None
) -> list[BroadcastAnswer]:
    """A broadcast has an answer from each host, which outlasts its cancellation."""
    async with connection.transaction(isolation="repeatable_read"):
        rows = await connection.fetch(_BROADCASTS, batch_ids, owner)
        specs = await load_specs(connection, {row["spec_id"] for row in rows})
    return [
        BroadcastAnswer(name, host_id, _places(specs[spec_id], job_id, replica))
        for job_id, name, spec_id, replica, host_id in rows
    ]


async def fetch_progress(
    connection: Connection, batch_ids: list[int] | None = None, owner: str | None = None
) -> list[FetchProgress]:
    """Of the batches in which a job has ended."""
    return [FetchProgress(*row) for row in await connection.fetch(_PROGRESS, batch_ids, owner)]


async def mark_fetched(connection: Connection, batch_id: int, position: int) -> None:
    """Lets retention delete the batch's jobs up to this position."""
    await connection.execute(_MARK_FETCHED, batch_id, position)
