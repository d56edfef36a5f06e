"""The names under which an owner has uploaded inputs, to use them in later submissions."""

from collections.abc import Collection

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model.jobs import InputFile

KEPT_SECONDS = 7 * DAY
LONGEST_KEPT_SECONDS = 3650 * DAY

_ADD = """
INSERT INTO staged_file VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (owner, name) DO UPDATE SET name = $2 RETURNING stored_name
"""
_FIND = "SELECT name, stored_name, md5, nbytes FROM staged_file WHERE owner = $1 AND name = ANY ($2)"
_KEEP = f"""
UPDATE input_file SET keep_until = greatest(keep_until, $3) WHERE name = ANY (ARRAY(
    SELECT name FROM input_file WHERE name IN (SELECT stored_name FROM ({_FIND}) staged)
    ORDER BY name FOR UPDATE
))
"""


async def add_staged(connection: Connection, owner: str, name: str, file: InputFile) -> None:
    """The file must be held already."""
    if await connection.fetchval(_ADD, owner, name, file.name, file.md5, file.nbytes) != file.name:
        raise MusterdError(f"{name} was uploaded before with another content; give this one a new name")


async def keep_staged(
    connection: Connection, owner: str, names: Collection[str], now: float, until: float
) -> None:
    """A name is forgotten with its file, once no job uses that and this time has passed."""
    until = min(max(until, now + KEPT_SECONDS), now + LONGEST_KEPT_SECONDS)
    await connection.execute(_KEEP, owner, names, until)


async def find_staged(connection: Connection, owner: str, names: Collection[str]) -> dict[str, InputFile]:
    return {
        name: InputFile(name=stored_name, open_name=name, md5=md5, nbytes=nbytes)
        for name, stored_name, md5, nbytes in await connection.fetch(_FIND, owner, names)
    }
