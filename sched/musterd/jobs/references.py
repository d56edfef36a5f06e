"""Finds the jobs and batches that people name on the command line.

A reference is a name or an id; `name:` or `id:` before it says which. Names belong to owners, so one may
stand for several things, and a command that changes something must not guess.
"""

from collections.abc import Sequence

import asyncpg

from musterd.db.connections import Connection
from musterd.errors import MusterdError, NotFound
from musterd.jobs.progress import as_id

_LISTED = 10

_JOBS = """
SELECT place, found.*
FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS wanted (name, id, place),
    LATERAL (
        SELECT id, name, batch_owner AS owner FROM job WHERE name = wanted.name COLLATE "C"
        UNION SELECT id, name, batch_owner FROM job WHERE id = wanted.id
    ) found
WHERE $3::text IS NULL OR owner = $3 ORDER BY found.id
"""
_BATCHES = """
SELECT id, name, owner FROM batch WHERE (name = $1 OR id = $2) AND ($3::text IS NULL OR owner = $3)
ORDER BY id
"""
_OWNERS = "SELECT count(DISTINCT owner) FROM batch WHERE id = ANY ($1)"
_DUPLICATE_NAMES = """
SELECT id, name, batch_owner AS owner FROM job
WHERE batch_id = ANY ($1) AND name = (
    SELECT j.name FROM unnest($1::bigint[], $2::bigint[]) chosen (batch_id, after)
    JOIN ended_job e ON e.batch_id = chosen.batch_id AND e.position > after AND e.canonical IS NOT NULL
    JOIN job j ON j.id = e.job_id
    JOIN job other ON other.name = j.name AND other.id <> j.id AND other.batch_id = ANY ($1)
    JOIN ended_job too ON too.job_id = other.id AND too.canonical IS NOT NULL
    LIMIT 1
)
ORDER BY id
"""


def _parse(reference: str) -> tuple[str | None, int | None]:
    """The name and the id that it may be."""
    if reference.startswith("name:"):
        return reference.removeprefix("name:"), None
    if reference.startswith("id:"):
        return None, as_id(reference.removeprefix("id:"))
    return reference, as_id(reference)


def _candidates(kind: str, found: Sequence[asyncpg.Record]) -> str:
    listed = [f"{kind} {row['id']} ({row['name']}, of {row['owner']})" for row in found[:_LISTED]]
    return ", ".join(listed) + (f" and {len(found) - _LISTED:,} more" if len(found) > _LISTED else "")


def _ambiguous(kind: str, reference: str, found: Sequence[asyncpg.Record]) -> MusterdError:
    ways = [f"write id:{found[0]['id']}"]
    if len({row["name"] for row in found}) > 1:
        ways.append(f"name:{reference}")
    if len({row["owner"] for row in found}) > 1:
        ways.append("add --owner")
    return MusterdError(f"{reference!r} could mean {_candidates(kind, found)}; {' or '.join(ways)} to choose")


def _absent(kind: str, reference: str, owner: str | None, command: str) -> MusterdError:
    whose = "" if owner is None else f" of {owner}"
    return NotFound(f"there is no {kind} {reference!r}{whose}; `musterd {command}` lists them")


async def find_jobs(connection: Connection, references: Sequence[str], owner: str | None = None) -> list[int]:
    """One job for each reference."""
    parsed = [_parse(reference) for reference in references]
    matches: list[list[asyncpg.Record]] = [[] for _ in references]
    for row in await connection.fetch(_JOBS, [one[0] for one in parsed], [one[1] for one in parsed], owner):
        matches[row["place"] - 1].append(row)
    for reference, found in zip(references, matches, strict=True):
        if not found:
            raise _absent("job", reference, owner, "jobs")
        if len(found) > 1:
            raise _ambiguous("job", reference, found)
    return [found[0]["id"] for found in matches]


async def _matching_batches(
    connection: Connection, reference: str, owner: str | None
) -> list[asyncpg.Record]:
    found = await connection.fetch(_BATCHES, *_parse(reference), owner)
    if not found:
        raise _absent("batch", reference, owner, "status")
    return found


async def find_batches(connection: Connection, reference: str, owner: str | None = None) -> list[int]:
    """One batch by its id, or one owner's batches of one name."""
    found = await _matching_batches(connection, reference, owner)
    newest = {(row["name"], row["owner"]): row for row in found}
    if len(newest) > 1:
        # Each owner must be among those that are listed, however many batches another has.
        raise _ambiguous("batch", reference, found if len(found) <= _LISTED else list(newest.values()))
    return [row["id"] for row in found]


async def batches_to_show(connection: Connection, reference: str, owner: str | None) -> list[int]:
    """The batch with this id, or else every batch of this name, whoever owns it."""
    found = await _matching_batches(connection, reference, owner)
    return [row["id"] for row in found if row["id"] == _parse(reference)[1]] or [row["id"] for row in found]


async def refuse_shared_names(connection: Connection, after: dict[int, int]) -> None:
    """For results that go to one folder by job name. `after` has the last position to skip in each batch."""
    if await connection.fetchval(_OWNERS, list(after)) < 2:
        return
    if found := await connection.fetch(_DUPLICATE_NAMES, list(after), list(after.values())):
        raise MusterdError(
            f"one folder cannot hold {_candidates('job', found)}; fetch each owner's with --owner"
        )
