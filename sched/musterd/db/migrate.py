"""Applies the numbered files in migrations/, each once."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from musterd.errors import MusterdError

if TYPE_CHECKING:
    from musterd.db.connections import Connection

# Rows of `migration` that keep everyone out of a database that is not, or no longer, the project's.
MOVING_IN, MOVED_OUT = 0, -1

_LOCK = int.from_bytes(b"musterdM")


@cache
def migrations() -> dict[int, Path]:
    return {int(path.name[:4]): path for path in sorted(Path(__file__).with_name("migrations").glob("*.sql"))}


async def migrate(connection: "Connection") -> None:
    """All or none. Of several programs that start together, one migrates and the others wait."""
    if not await _pending(connection):
        return
    async with connection.transaction(isolation="read_committed"):
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        await connection.execute("CREATE TABLE IF NOT EXISTS migration (number integer PRIMARY KEY)")
        for number in await _pending(connection):
            await connection.execute(migrations()[number].read_text(encoding="utf-8"))
            await connection.execute("INSERT INTO migration VALUES ($1)", number)


async def applied_migrations(connection: "Connection") -> set[int]:
    if not await connection.fetchval("SELECT to_regclass('migration') IS NOT NULL"):
        return set()
    return {row["number"] for row in await connection.fetch("SELECT number FROM migration")}


async def _pending(connection: "Connection") -> list[int]:
    applied = await applied_migrations(connection)
    if MOVING_IN in applied:
        raise MusterdError("the move to this database was interrupted: run `musterd move database` again")
    if MOVED_OUT in applied:
        raise MusterdError(
            "the project has moved out of this database: set `database` in musterd.toml to its new one"
        )
    if applied - migrations().keys():
        raise MusterdError(
            f"the database is at schema {max(applied)}, newer than this program's {max(migrations())}:"
            " upgrade musterd"
        )
    return sorted(migrations().keys() - applied)
