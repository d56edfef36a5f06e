"""Reads and deletes the rows of `upload`: small outputs, and the notes that an output went to the file store.

The version of a small output is `row-<ordinal>`.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.store import MAX_VERSIONS, OutputKey

ROW_VERSIONS = tuple(f"row-{ordinal}" for ordinal in range(MAX_VERSIONS + 1))
_ORDINALS = {version: ordinal for ordinal, version in enumerate(ROW_VERSIONS)}

_CONTENTS = """
SELECT (
    SELECT content FROM upload
    WHERE job_id = u.job_id AND replica = u.replica AND number = u.number AND ordinal = u.ordinal
)
FROM unnest($1::bigint[], $2::integer[], $3::integer[], $4::smallint[]) u (job_id, replica, number, ordinal)
"""
_OF_TASKS = """
SELECT row.* FROM unnest($1::bigint[], $2::integer[]) t (job_id, replica), LATERAL (
    SELECT job_id, replica, number, ordinal, md5, content FROM upload
    WHERE job_id = t.job_id AND replica = t.replica ORDER BY number, ordinal
) row
"""
_DISCARD = """
INSERT INTO discarded_output
SELECT job_id, replica, number FROM gone WHERE md5 IS NULL
UNION SELECT * FROM unnest($1::bigint[], $2::integer[], $3::integer[]) ON CONFLICT DO NOTHING
"""
_DELETE_OF_JOBS = f"""
WITH gone AS (DELETE FROM upload WHERE job_id = {any_id(4)} RETURNING job_id, replica, number, md5)
{_DISCARD}
"""
# The note of a streamed upload stays until the purge, since that upload may still end.
_DELETE_OF_TASKS = f"""
WITH gone AS (
    SELECT row.* FROM unnest($4::bigint[], $5::integer[]) t (job_id, replica), LATERAL (
        SELECT ctid, job_id, replica, number, md5 FROM upload
        WHERE job_id = t.job_id AND replica = t.replica OFFSET 0
    ) row
), deleted AS (DELETE FROM upload WHERE ctid = ANY (ARRAY(SELECT ctid FROM gone WHERE md5 IS NOT NULL)))
{_DISCARD}
"""


class UploadRow(Struct, frozen=True, gc=False):
    key: OutputKey
    md5: str | None
    content: bytes | None
    """Both are None if the upload went to the file store."""


def is_in_row(key: OutputKey) -> bool:
    return key.version in _ORDINALS


async def read_contents(connection: Connection, keys: Iterable[OutputKey]) -> dict[OutputKey, bytes]:
    """The content of those outputs that are in rows."""
    if not (small := [key for key in keys if key.version in _ORDINALS]):
        return {}
    job_ids, replicas, numbers, versions = zip(*small, strict=True)
    ordinals = [_ORDINALS[version] for version in versions]
    async with keyed_transaction(connection):
        contents = await connection.fetch(_CONTENTS, job_ids, replicas, numbers, ordinals)
    return {key: content for key, (content,) in zip(small, contents, strict=True) if content is not None}


async def read_uploads(connection: Connection, tasks: Sequence[tuple[int, int]]) -> list[UploadRow]:
    """Every upload of these tasks, given by job id and replica. An output's oldest comes first."""
    async with keyed_transaction(connection):
        rows = await connection.fetch(_OF_TASKS, *_columns(tasks, 2))
    return [
        UploadRow(OutputKey(job_id, replica, number, ROW_VERSIONS[ordinal]), md5, content)
        for job_id, replica, number, ordinal, md5, content in rows
    ]


async def last_unlisted_job(connection: Connection) -> int:
    """Jobs up to this one may have outputs in the file store that no row lists."""
    job_id: int = await connection.fetchval("SELECT last_job FROM unlisted_uploads")
    return job_id


async def expect_unlisted_files(connection: Connection) -> None:
    """Call it when the file store may have gained outputs of the present jobs other than by upload."""
    await connection.execute("UPDATE unlisted_uploads SET last_job = (SELECT coalesce(max(id), 0) FROM job)")


async def discard_job_outputs(
    connection: Connection, job_ids: Sequence[int], unlisted: Sequence[OutputKey]
) -> None:
    """Deletes the jobs' small outputs, and queues their files and the `unlisted` ones for deletion."""
    await connection.execute(_DELETE_OF_JOBS, *_columns(unlisted, 3), int_array(job_ids))


async def discard_task_outputs(
    connection: Connection, tasks: Sequence[tuple[int, int]], unlisted: Sequence[OutputKey]
) -> None:
    """Like `discard_job_outputs`, for tasks given by job id and replica."""
    await connection.execute(_DELETE_OF_TASKS, *_columns(unlisted, 3), *_columns(tasks, 2))


async def list_discarded(connection: Connection, limit: int) -> list[OutputKey]:
    return [OutputKey(*row) for row in await connection.fetch("TABLE discarded_output LIMIT $1", limit)]


async def forget_discarded(connection: Connection, keys: Sequence[OutputKey]) -> None:
    await connection.execute(
        "DELETE FROM discarded_output WHERE job_id = ANY ($1) AND (job_id, replica, number) IN"
        " (SELECT * FROM unnest($1::bigint[], $2::integer[], $3::integer[]))",
        *_columns(keys, 3),
    )


def _columns(rows: Sequence[tuple[object, ...]], count: int) -> list[list[object]]:
    return [[row[column] for row in rows] for column in range(count)]
