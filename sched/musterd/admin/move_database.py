"""Moves a project from the embedded database to another PostgreSQL.

Until the last step the new database carries a mark, which keeps everyone out of it and lets a later run
replace what it holds. So an interrupted move is simply made again.

The rows go through COPY, since the embedded pg_restore has no TLS and writes what older servers refuse.
"""

import asyncio
from collections.abc import AsyncIterator, Callable

import asyncpg

from musterd.db.connections import Connection, connect_as_is, make_tables, require_own_session
from musterd.db.dsn import describe_dsn
from musterd.db.embedded import EmbeddedPostgres
from musterd.db.migrate import MOVED_OUT, MOVING_IN, applied_migrations
from musterd.errors import MusterdError
from musterd.project.folder import Project
from musterd.project.settings_file import save_settings

_TABLES = """
SELECT relname, quote_ident(relname) FROM pg_class
WHERE relnamespace = to_regnamespace(quote_ident(current_schema())) AND relkind = 'r' ORDER BY relname
"""
_FOREIGN_KEYS = """
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
       format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND conrelid = ANY ($1::text[]::regclass[])
"""
_COLUMNS = """
SELECT array_agg(attname::text) FROM pg_attribute
WHERE attrelid = to_regclass(quote_ident($1)) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
"""
_SEQUENCES = "SELECT quote_ident(sequencename) FROM pg_sequences WHERE schemaname = current_schema()"
_OTHER_SESSIONS = """
SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid())
"""
_MARK = "INSERT INTO migration VALUES ($1) ON CONFLICT DO NOTHING"
_UNMARK = "DELETE FROM migration WHERE number = $1"
_IN_USE = "another command is using the project's database: run this again when it has ended"
_CHUNKS_IN_FLIGHT = 16


async def move_database(
    project: Project, dsn: str, on_table: Callable[[], object] = lambda: None
) -> list[str]:
    """Returns the tables that stay behind because they are not musterd's."""
    current = project.settings.server.database
    if current not in ("", dsn):
        raise MusterdError(
            f"the project is in {describe_dsn(current)}: move that with PostgreSQL's own tools"
        )
    async with connect_as_is(dsn) as target:
        await require_own_session(target, dsn)
        if MOVING_IN not in await applied_migrations(target):
            if current:
                return []
            if await target.fetch(_TABLES):
                raise MusterdError(f"{describe_dsn(dsn)} has tables already: name an empty one")
        if not (project.database_folder / "data").exists() and current:
            raise MusterdError(f"{project.database_folder} is not here: finish the move where it began")
        with EmbeddedPostgres(project.database_folder) as server:
            async with connect_as_is(server.dsn) as source:
                if not current:
                    await make_tables(source, server.dsn)
                async with source.transaction():
                    await _keep_others_out(source)
                    await source.execute(_UNMARK, MOVED_OUT)
                    await make_tables(source, server.dsn)
                    left = await _copy(source, target, dsn, on_table)
                    save_settings(project, {"database": dsn})
                    await source.execute(_MARK, MOVED_OUT)
        await target.execute(_UNMARK, MOVING_IN)
    return left


async def _keep_others_out(source: Connection) -> None:
    """Every command reads `migration` first. One that comes later waits for it, and then finds the mark."""
    try:
        await source.execute("LOCK TABLE migration NOWAIT")
    except asyncpg.LockNotAvailableError:
        raise MusterdError(_IN_USE) from None
    if await source.fetchval(_OTHER_SESSIONS):
        raise MusterdError(_IN_USE)


async def _copy(
    source: Connection, target: Connection, dsn: str, on_table: Callable[[], object]
) -> list[str]:
    try:
        async with target.transaction(isolation="read_committed"):
            await target.execute("SET LOCAL statement_timeout = 0")
            if await applied_migrations(target):
                await target.execute(_UNMARK, MOVING_IN)
            await make_tables(target, dsn)
            tables = {row[0]: row[1] for row in await target.fetch(_TABLES)}
            keys = await target.fetch(_FOREIGN_KEYS, [*tables.values()])
            for drop, _ in keys:
                await target.execute(drop)
            for name, quoted in tables.items():
                await target.execute(f"TRUNCATE {quoted}; ALTER TABLE {quoted} DISABLE TRIGGER USER")
                await _copy_table(source, target, name)
                await target.execute(f"ALTER TABLE {quoted} ENABLE TRIGGER USER; ANALYZE {quoted}")
                on_table()
            for _, add in keys:
                await target.execute(add)
            for (sequence,) in await source.fetch(_SEQUENCES):
                # pg_sequences shows no value for one that was set, as by an import, and not used since.
                [state] = await source.fetch(f"SELECT last_value, is_called FROM {sequence}")
                await target.execute("SELECT setval(to_regclass($1), $2, $3)", sequence, *state)
            await target.execute(_MARK, MOVING_IN)
    except asyncpg.PostgresError as error:
        raise MusterdError(f"cannot copy to {describe_dsn(dsn)}: {error.args[0]}") from error
    return [name for name, _ in await source.fetch(_TABLES) if name not in tables]


async def _copy_table(source: Connection, target: Connection, table: str) -> None:
    columns = await source.fetchval(_COLUMNS, table)  # upgrades may have left them in another order
    queue: asyncio.Queue[bytes | None] = asyncio.Queue(_CHUNKS_IN_FLIGHT)

    async def read() -> None:
        await source.copy_from_table(table, columns=columns, output=lambda chunk: queue.put(bytes(chunk)))
        await queue.put(None)

    async def chunks() -> AsyncIterator[bytes]:
        while (chunk := await queue.get()) is not None:
            yield chunk

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(read())
            group.create_task(target.copy_to_table(table, columns=columns, source=chunks()))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
