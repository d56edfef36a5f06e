"""Reads a batch's ended jobs in the order that they ended, with the outputs that are their answers."""

from functools import lru_cache

import asyncpg
import msgspec
from msgspec import Struct

from musterd.protocol.jobs import JobSpec
from musterd.protocol.tasks import Ending
from musterd.protocol.views import EndedJob, Output
from musterd.store.database import Connection
from musterd.store.files import OutputKey
from musterd.store.listing import failure_reason

_ENDED = """
SELECT e.job_id, position, ending, canonical, j.name, j.args, spec_id, t.outputs
FROM ({}) e JOIN job j ON j.id = e.job_id
LEFT JOIN task t ON t.job_id = e.job_id AND t.replica = canonical ORDER BY position
"""
_PAGE = _ENDED.format(
    "SELECT * FROM ended_job WHERE batch_id = $1 AND position > $2 ORDER BY position LIMIT $3"
)
_ONE = _ENDED.format("SELECT * FROM ended_job WHERE job_id = $1")
_PROGRESS = """
SELECT b.id, done + failed + cancelled AS ended, fetched
FROM batch b JOIN batch_progress ON batch_id = b.id
WHERE ($1::bigint[] IS NULL OR b.id = ANY ($1)) AND ($2::text IS NULL OR owner = $2) ORDER BY b.id
"""
_MARK_FETCHED = """
UPDATE batch_progress SET fetched = least($2, done + failed + cancelled) WHERE batch_id = $1 AND fetched < $2
"""


class Answer(Struct, frozen=True):
    job: EndedJob
    keys: list[OutputKey]
    """Where each of the job's outputs is stored."""


class FetchProgress(Struct, frozen=True):
    batch_id: int
    ended: int
    fetched: int


@lru_cache(maxsize=100)
def _spec(definition: str) -> JobSpec:
    return msgspec.json.decode(definition, type=JobSpec)


def _answer(row: asyncpg.Record, spec: JobSpec) -> Answer:
    reported = msgspec.msgpack.decode(row["outputs"]) if row["outputs"] else ()
    sizes = {name.rpartition("_")[2]: int(nbytes) for name, nbytes, _ in reported}
    outputs, keys = [], []
    for index, output in enumerate(spec.outputs):
        if str(index) in sizes:
            outputs.append(Output(output.open_name + ".gz" * output.gzip_when_done, sizes[str(index)]))
            keys.append(OutputKey(row["job_id"], row["canonical"], index))
    ending = Ending(row["ending"])
    job = EndedJob(
        position=row["position"],
        id=row["job_id"],
        name=row["name"],
        args=spec.args if row["args"] is None else row["args"],
        state=ending.state,
        reason=failure_reason(ending),
        outputs=outputs,
    )
    return Answer(job, keys)


async def _read(connection: Connection, query: str, *arguments: int) -> list[Answer]:
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        rows = await connection.fetch(query, *arguments)
        specs = await connection.fetch(
            "SELECT id, definition FROM job_spec WHERE id = ANY ($1::bigint[])",
            {row["spec_id"] for row in rows},
        )
    decoded = {spec["id"]: _spec(spec["definition"]) for spec in specs}
    return [_answer(row, decoded[row["spec_id"]]) for row in rows]


async def read_answers(connection: Connection, batch_id: int, after: int, limit: int) -> list[Answer]:
    """A job that ends later gets a later position, so paging by position sees each job once."""
    return await _read(connection, _PAGE, batch_id, after, limit)


async def read_answer(connection: Connection, job_id: int) -> Answer | None:
    return next(iter(await _read(connection, _ONE, job_id)), None)


async def fetch_progress(
    connection: Connection, batch_ids: list[int] | None = None, owner: str | None = None
) -> list[FetchProgress]:
    """Of the batches in which a job has ended."""
    return [FetchProgress(*row) for row in await connection.fetch(_PROGRESS, batch_ids, owner)]


async def mark_fetched(connection: Connection, batch_id: int, position: int) -> None:
    """Lets retention delete the batch's jobs up to this position."""
    await connection.execute(_MARK_FETCHED, batch_id, position)
