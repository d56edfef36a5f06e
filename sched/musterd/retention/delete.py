"""Deletes batches and apps on request. The backend then removes their files from the storage."""

from collections import Counter
from collections.abc import Sequence

from musterd.apps.catalog import find_app, load_versions, lock_catalog
from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.errors import MusterdError
from musterd.files.deletion_lock import may_delete_files
from musterd.files.input_uses import drop_uses
from musterd.files.small_inputs import release_own
from musterd.jobs.dependencies import find_dependant
from musterd.jobs.specs import load_specs
from musterd.model.jobs import decode_inputs
from musterd.model.small_inputs import is_counted
from musterd.model.tasks import Ending, WorkKind
from musterd.results.cancel import cancel_batch
from musterd.retention.purge import BATCH, DELETE_BATCH, purge_jobs

_LISTED = 5

_CHOSEN = """
SELECT ARRAY(SELECT id FROM batch WHERE id = ANY ($1) AND ($2::text IS NULL OR owner = $2) ORDER BY id DESC)
"""
_PAGE = """
SELECT job_id, position FROM ended_job WHERE batch_id = $1 AND position > $2
ORDER BY position LIMIT $3 FOR UPDATE
"""
_DROP_WORK_ITEMS = f"""
WITH dropped AS (DELETE FROM chore WHERE job_id = {any_id(1)} RETURNING job_id, kind)
SELECT spec_id, inputs FROM dropped JOIN job ON id = ANY (ARRAY[job_id]) WHERE kind = {WorkKind.DELETE_FILES}
"""
_WITH_INPUTS = f"SELECT ARRAY(SELECT id FROM job WHERE id = {any_id(1)} AND inputs IS NOT NULL)"
_HAS_JOBS = """
SELECT jobs > coalesce(purged, 0) FROM batch LEFT JOIN batch_progress ON batch_id = id WHERE id = $1
"""
_UNDELIVERED = f"""
SELECT coalesce(sum(jobs - coalesce(done + failed + cancelled, 0) + (
    SELECT count(*) FROM ended_job e
    WHERE e.batch_id = b.id AND ending = {Ending.DONE} AND CASE WHEN kept THEN position > fetched
        ELSE EXISTS (SELECT FROM chore WHERE job_id = e.job_id AND kind = {WorkKind.ASSIMILATE}) END
)), 0)::bigint
FROM batch b LEFT JOIN batch_progress p ON p.batch_id = b.id WHERE b.id = ANY ($1)
"""
_OF_APP = "SELECT id, name FROM batch WHERE app_id = $1 ORDER BY id"
# A host's own program counts as a version with a negative id, 16 to an app.
_OF_VERSIONS = "version_id IN (SELECT id FROM versions) OR -version_id / 16 = $1"
_DELETE_APP = f"""
WITH versions AS (DELETE FROM app_version WHERE app_id = $1 RETURNING id, version_num),
    noted AS (
        INSERT INTO deleted_app
        SELECT name, max(version_num) FROM app, versions WHERE app.id = $1 GROUP BY name
        ON CONFLICT (name) DO UPDATE SET last_version = excluded.last_version
    ),
    records AS (DELETE FROM version_record WHERE {_OF_VERSIONS}),
    tracks AS (DELETE FROM host_version WHERE {_OF_VERSIONS}),
    classes AS (DELETE FROM line WHERE app_id = $1)
DELETE FROM app WHERE id = $1
"""


async def count_undelivered(connection: Connection, batch_ids: Sequence[int]) -> int:
    """The jobs that have not ended, and those whose result nobody has fetched or assimilated."""
    count: int = await connection.fetchval(_UNDELIVERED, batch_ids)
    return count


async def _lock_unneeded(connection: Connection, batch_ids: Sequence[int]) -> None:
    if not await may_delete_files(connection):
        raise MusterdError("a backup or a check is reading the project's files; delete when it has ended")
    await connection.execute("SELECT FROM batch WHERE id = ANY ($1) ORDER BY id FOR UPDATE", batch_ids)
    if other := await find_dependant(connection, batch_ids, or_retriable=False):
        raise MusterdError(
            f"batch {other['id']} ({other['name']}) depends on batch {other['parent_id']} and has not ended; "
            "wait for it, or cancel it first"
        )


async def _release_files(connection: Connection, wanted: str, now: float) -> None:
    rows = await connection.fetch(_DROP_WORK_ITEMS, wanted)
    specs = await load_specs(connection, (row[0] for row in rows))
    held = (file for spec_id, own in rows for file in specs[spec_id].inputs + decode_inputs(own or "[]"))
    await drop_uses(connection, Counter(file.name for file in held if is_counted(file)), now)
    await release_own(connection, dict.fromkeys(await connection.fetchval(_WITH_INPUTS, wanted), False), now)


async def _delete_ended(connection: Connection, batch_id: int, now: float) -> int:
    count = after = 0
    while True:
        async with keyed_transaction(connection):
            await _lock_unneeded(connection, [batch_id])
            if not (rows := await connection.fetch(_PAGE, batch_id, after, BATCH)):
                return count
            ids = sorted(row[0] for row in rows)
            # A host is told to abort a task that has no row. A report moves a row, hence the order.
            await connection.execute("DELETE FROM running_task WHERE job_id = ANY ($1)", ids)
            await connection.execute("DELETE FROM ended_task WHERE job_id = ANY ($1)", ids)
            await _release_files(connection, int_array(ids), now)
            await purge_jobs(connection, batch_id, ids)
        count, after = count + len(rows), rows[-1][1]


async def delete_batches(
    connection: Connection, batch_ids: Sequence[int], now: float, *, owner: str | None = None
) -> int:
    """Cancels and deletes their jobs, fetched or not, and returns how many. Credit stays."""
    async with connection.transaction():
        chosen = await connection.fetchval(_CHOSEN, batch_ids, owner)
        await _lock_unneeded(connection, chosen)
    for batch_id in chosen:
        await cancel_batch(connection, batch_id, now)
    count = 0
    for batch_id in chosen:
        while await connection.fetchval(_HAS_JOBS, batch_id):  # again only if some were retried meanwhile
            await cancel_batch(connection, batch_id, now)
            if not (deleted := await _delete_ended(connection, batch_id, now)):
                break
            count += deleted
        else:
            await connection.execute(DELETE_BATCH, batch_id)
    return count


async def delete_app(connection: Connection, name: str, now: float, *, with_batches: bool = False) -> int:
    """Deletes an app with its versions. Returns how many jobs went with it."""
    app, count = await find_app(connection, name), 0
    if with_batches:
        count = await delete_batches(
            connection, [row[0] for row in await connection.fetch(_OF_APP, app.id)], now
        )
    async with connection.transaction():
        await connection.execute("SELECT FROM app WHERE id = $1 FOR UPDATE", app.id)  # waits for submissions
        await lock_catalog(connection)
        if batches := await connection.fetch(_OF_APP, app.id):
            listed = ", ".join(f"{row['id']} ({row['name']})" for row in batches[:_LISTED])
            more = f" and {len(batches) - _LISTED:,} more" if len(batches) > _LISTED else ""
            raise MusterdError(
                f"{name} has batch {listed}{more}; delete them first, or add --with-batches to lose them too"
            )
        versions = [version for version in await load_versions(connection) if version.app_id == app.id]
        uses = Counter(file for version in versions for file in {file.name for file in version.files})
        await drop_uses(connection, uses, now)
        await connection.execute(_DELETE_APP, app.id)
    return count
