"""Adds the rows of uploads. A task may upload from its claim to its report, and each statement tests that."""

from collections.abc import Sequence
from typing import NamedTuple

from musterd.boinc.uploads import UploadName
from musterd.db.arrays import columns
from musterd.db.connections import Connection
from musterd.files.store import MAX_VERSIONS, TooManyVersions

_RUNNING = "SELECT true FROM running_task WHERE job_id = $1 AND replica = $2 AND name = $3"
_LAST = "FROM upload WHERE job_id = $1 AND replica = $2 AND number = $4 ORDER BY ordinal DESC LIMIT 1"
_SMALL_SIZE = f"""
SELECT CASE WHEN ({_RUNNING}) IS NULL THEN 0 WHEN last.ordinal IS NOT NULL THEN length(last.content)
            WHEN $1 > last_job THEN 0 END
FROM unlisted_uploads LEFT JOIN (SELECT ordinal, content {_LAST}) last ON true
"""
_ADD_FIRST = """
SELECT add_first_uploads(
    $1::text::bigint[], $2::text::integer[], $3::text::integer[], $4::text::text[], $5::text::text[], $6, $7
)
"""
_ADD = f"""
WITH next AS (
    SELECT coalesce(ordinal + 1, 0) AS ordinal,
        ordinal IS NOT NULL AND sha256 IS NOT DISTINCT FROM $6 AS is_repeat
    FROM ({_RUNNING} FOR KEY SHARE) running LEFT JOIN (SELECT ordinal, sha256 {_LAST}) last ON true
), added AS (
    INSERT INTO upload SELECT $1, $2, $4, ordinal, $5, $6, $7 FROM next
    WHERE NOT is_repeat AND ordinal <= {MAX_VERSIONS} ON CONFLICT DO NOTHING RETURNING true
)
SELECT ordinal, is_repeat OR EXISTS (TABLE added) AS is_stored FROM next
"""


class NewUpload(NamedTuple):
    job_id: int
    replica: int
    number: int
    task: str
    md5: str | None = None
    sha256: bytes | None = None
    content: bytes | None = None
    """The last three are None for an upload that is about to be streamed to the file store."""


async def is_running(connection: Connection, name: UploadName) -> bool:
    return bool(await connection.fetchval(_RUNNING, name.job_id, name.replica, name.task))


async def held_in_rows(connection: Connection, name: UploadName) -> int | None:
    """The answer to a size query, or None if only the file store knows it."""
    nbytes: int | None = await connection.fetchval(
        _SMALL_SIZE, name.job_id, name.replica, name.task, name.number
    )
    return nbytes


async def add_first_uploads(connection: Connection, uploads: Sequence[NewUpload]) -> list[int]:
    """Waits for no report, and returns the positions of those that are left for `add_upload`.

    No output may come twice, and they must be in order, or two calls could deadlock.
    """
    left_out: list[int] = await connection.fetchval(_ADD_FIRST, *columns(uploads, 5, 2))
    return left_out


async def add_upload(connection: Connection, upload: NewUpload) -> bool:
    """False if its task is not running. It waits for a report that is under way."""
    job_id, replica, number, task, *content = upload
    while row := await connection.fetchrow(_ADD, job_id, replica, task, number, *content):
        if row["is_stored"]:
            return True
        if row["ordinal"] > MAX_VERSIONS:
            raise TooManyVersions
        # Otherwise another upload has just taken this ordinal.
    return False
