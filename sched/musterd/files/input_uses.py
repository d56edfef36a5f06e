"""Reference counts of stored inputs, so that each is deleted after its last job and never before."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.model.jobs import InputFile
from musterd.model.small_inputs import is_counted

UPLOAD_GRACE = DAY
RETRY_GRACE = 7 * DAY

_HOLD = """
INSERT INTO input_file AS f
SELECT name, uses, CASE uses WHEN 0 THEN $3::float8 ELSE 0 END
FROM unnest($1::text[], $2::bigint[]) AS u (name, uses) ORDER BY name COLLATE "C"
ON CONFLICT (name) DO UPDATE
SET uses = f.uses + excluded.uses, keep_until = greatest(f.keep_until, excluded.keep_until),
    held_at = excluded.held_at
"""
_KNOWN = "SELECT name FROM input_file WHERE name = ANY ($1)"
_KEEP = "UPDATE input_file SET keep_until = greatest(keep_until, $2) WHERE name = ANY ($1)"
_RELEASE = """
UPDATE input_file f SET uses = f.uses - u.uses, keep_until = greatest(keep_until, $3)
FROM unnest($1::text[], $2::bigint[]) AS u (name, uses) WHERE f.name = u.name AND f.name = ANY ($1)
"""


async def hold_inputs(connection: Connection, uses: Mapping[str, int], now: float) -> None:
    """Add uses to files by name; 0 keeps an upload for a day. It never shortens how long a file is kept.

    A file may be deleted up to the moment of this call, so look for it in storage afterwards.
    """
    await connection.execute(_HOLD, list(uses), list(uses.values()), now + UPLOAD_GRACE)


async def drop_uses(connection: Connection, uses: Mapping[str, int], now: float) -> None:
    """Like `release_inputs` for a command, which waits for its locks."""
    await connection.execute(f"{_KNOWN} ORDER BY name FOR UPDATE", list(uses))
    await connection.execute(_RELEASE, list(uses), list(uses.values()), now)


async def keep_for_retry(connection: Connection, files: Iterable[InputFile], now: float) -> None:
    """Keeps the released inputs of failed jobs for a while, so that the jobs can be retried."""
    if names := list({file.name for file in files if is_counted(file)}):
        await connection.execute(_KEEP, names, now + RETRY_GRACE)


async def release_inputs(
    connection: Connection, groups: Mapping[int, tuple[Sequence[InputFile], int]], ended_at: float
) -> list[int]:
    """Takes groups of files, each with the number of jobs that are done with it, and returns those released.

    It leaves out a group rather than wait for a submission, which may hold a file's row for minutes.
    """
    names = {key: [file.name for file in files if is_counted(file)] for key, (files, _) in groups.items()}
    wanted = list({name for group in names.values() for name in group})
    if not wanted:
        return list(groups)
    busy = {row[0] for row in await connection.fetch(_KNOWN, wanted)}
    busy -= {row[0] for row in await connection.fetch(f"{_KNOWN} FOR UPDATE SKIP LOCKED", wanted)}
    released = [key for key in names if busy.isdisjoint(names[key])]
    uses: Counter[str] = Counter()
    for key in released:
        for name in names[key]:
            uses[name] += groups[key][1]
    await connection.execute(_RELEASE, list(uses), list(uses.values()), ended_at)
    return released
