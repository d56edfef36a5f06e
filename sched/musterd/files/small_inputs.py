"""The rows that hold small inputs. `model.small_inputs` has their two kinds of name."""

from collections.abc import Collection, Mapping, Sequence

import asyncpg

from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.files.input_uses import RETRY_GRACE, hold_inputs
from musterd.model.small_inputs import OWN_PREFIX, SHARED_PREFIX, SmallInput

_JOBS_PER_EXPIRY = 500

_ADD_SHARED = "INSERT INTO small_input SELECT * FROM unnest($1::text[], $2::bytea[]) ON CONFLICT DO NOTHING"
_COPY_OWN = """
WITH copied AS (
    INSERT INTO small_input
    SELECT copy, content FROM unnest($1::text[], $2::text[]) AS u (copy, name) JOIN small_input USING (name)
    RETURNING name
)
SELECT unnest($1) EXCEPT SELECT name FROM copied
"""
_SHARE_OWN = f"""
WITH own AS (
    SELECT name, '{SHARED_PREFIX}' || left(encode(sha256(content), 'hex'), 40) AS shared, content
    FROM small_input WHERE name = ANY ($1)
), added AS (INSERT INTO small_input SELECT shared, content FROM own ORDER BY 1 ON CONFLICT DO NOTHING)
SELECT name, shared FROM own
"""
_MISSING = "SELECT unnest($1::text[]) EXCEPT SELECT name FROM small_input WHERE name = ANY ($1)"
_SCHEDULE = "INSERT INTO input_expiry VALUES ($1, $2)"
# OFFSET keeps the planner to one index range for each job.
_EXPIRE = f"""
WITH due AS (
    DELETE FROM input_expiry WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM input_expiry WHERE keep_until <= $1
        ORDER BY keep_until LIMIT $2 FOR UPDATE SKIP LOCKED
    )) RETURNING job_ids
), deleted AS (
    DELETE FROM small_input WHERE ctid = ANY (ARRAY(
        SELECT own.ctid
        FROM due, unnest(job_ids) id, concat('{OWN_PREFIX}', lpad(to_hex(id), 16, '0')) prefix,
        LATERAL (SELECT ctid FROM small_input WHERE name > prefix AND name < prefix || 'g' OFFSET 0) own
    ))
)
SELECT count(*) FROM due
"""


async def add_own(connection: Connection, rows: Sequence[tuple[str, bytes]]) -> None:
    """Takes names and contents, in the transaction that adds their jobs."""
    await connection.copy_records_to_table("small_input", records=rows)


async def copy_own(connection: Connection, originals: Mapping[str, str]) -> list[str]:
    """Takes the name of each copy and of its original. Returns the originals that are gone."""
    names = list(originals), list(originals.values())
    return [originals[row[0]] for row in await connection.fetch(_COPY_OWN, *names)]


async def share_own(connection: Connection, names: Collection[str]) -> dict[str, str]:
    """Stores shared copies of those that are still there, and returns their names. Hold them afterwards."""
    return {row[0]: row[1] for row in await connection.fetch(_SHARE_OWN, names)}


async def add_shared(connection: Connection, contents: Mapping[str, bytes]) -> None:
    """Call `hold_inputs` first, in the same transaction: its locks keep deletion away."""
    await connection.execute(_ADD_SHARED, list(contents), list(contents.values()))


async def delete_shared(connection: Connection, names: Collection[str]) -> None:
    """In the transaction that deletes their rows of `input_file`."""
    await connection.execute("DELETE FROM small_input WHERE name = ANY ($1)", names)


async def add_upload(connection: Connection, file: SmallInput, now: float) -> None:
    """Stores a shared input that no job uses yet."""
    async with connection.transaction():
        await hold_inputs(connection, {file.name: 0}, now)
        await add_shared(connection, {file.name: file.content})


async def find_missing(connection: Connection, names: Collection[str]) -> list[str]:
    return [row[0] for row in await connection.fetch(_MISSING, names)]


async def read_contents(connection: Connection, names: Collection[str]) -> list[asyncpg.Record]:
    """The name and content of each that is stored."""
    return await connection.fetch("SELECT * FROM read_small_inputs($1)", names)


async def release_own(connection: Connection, may_run_again: Mapping[int, bool], ended_at: float) -> None:
    """Schedules the deletion of these jobs' own small inputs: a week later for a job that may run again."""
    rows = []
    for is_kept in False, True:
        ids = [job_id for job_id, again in may_run_again.items() if again == is_kept]
        rows += [
            (ended_at + is_kept * RETRY_GRACE, ids[start : start + _JOBS_PER_EXPIRY])
            for start in range(0, len(ids), _JOBS_PER_EXPIRY)
        ]
    if rows:
        await connection.executemany(_SCHEDULE, rows)


async def delete_released(connection: Connection, ended_by: float, limit: int) -> int:
    """Deletes the own small inputs of up to `limit` groups of jobs, and returns the number of groups."""
    async with keyed_transaction(connection):
        count: int = await connection.fetchval(_EXPIRE, ended_by, limit)
    return count
