"""Gives an id to a request whose number was used before: it comes from a copy of a host's client state.

A clone and a machine restored from a backup look alike at first. But a clone's original goes on calling,
and a restored machine's past does not. So copies get new ids while the earlier ones stay in use, and
otherwise take over an id that has fallen silent.
"""

from musterd.clock import DAY
from musterd.db.connections import Connection

SILENT_IDS = 2
"""The most ids that one machine gets by being restored again and again."""
IDS_PER_CLONE = 16
"""Further silent ids allowed for each proven clone, since clones often start many at once."""
SILENCE = DAY
"""After this long without a call, a copy's machine is taken to be gone and its tasks lost."""
_CLONE_SILENCE = 7 * DAY  # after this long, the id of a proven clone may be taken over too

_JOIN = "INSERT INTO host_copy VALUES ($1, $2) ON CONFLICT DO NOTHING"
_ORIGINAL = "SELECT coalesce((SELECT original_id FROM host_copy WHERE host_id = $1), $1)"
_LOCK = "SELECT pg_advisory_xact_lock('host_copy'::regclass::oid::integer, hashint8($1))"
# An id that has called since the last copy turned up is a proven clone.
_NOTE_REVISIONS = """
UPDATE host_copy c
SET seen_revision = s.revision, concurrent = concurrent OR (s.revision > seen_revision) IS TRUE
FROM host_state s
WHERE original_id = $1 AND s.host_id = c.host_id AND (NOT concurrent OR c.host_id = $2)
  AND s.revision IS DISTINCT FROM seen_revision
"""
_COPIES = """
SELECT c.host_id, concurrent, rpc_at, (SELECT likeness FROM host_description WHERE host_id = c.host_id)
FROM host_copy c JOIN host_state s USING (host_id) JOIN host ON id = c.host_id
WHERE original_id = $1 AND NOT (banned OR node) AND merged_into IS NULL ORDER BY rpc_at, revision, id
"""
_TAKE_OVER = f"""
WITH copy AS (UPDATE host_copy SET seen_revision = NULL, concurrent = false WHERE host_id = $1)
UPDATE host_state SET shared_until = greatest(shared_until, coalesce(nullif(rpc_at, 0), $2) + {SILENCE})
WHERE host_id = $1
"""
_HAS_CLONES = """
SELECT EXISTS (SELECT FROM host_copy mine JOIN host_copy other USING (original_id)
               WHERE mine.host_id = $1 AND other.concurrent)
"""
_MARK_SHARED = f"""
UPDATE host_state SET shared_until = $3::float8 + {SILENCE} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM host_state WHERE host_id = $1 AND rpc_seqno - 1 = $2 FOR NO KEY UPDATE SKIP LOCKED
))
"""
# Silent since a copy turned up, or never used because the reply that assigned the id was lost.
_ABANDONED = f"""
SELECT host_id FROM host_copy JOIN host_state USING (host_id)
WHERE rpc_at < $1::float8 - {SILENCE} AND (revision = seen_revision OR rpc_seqno = 0)
"""


async def id_to_take_over(
    connection: Connection, host_id: int, likeness: int | None, now: float
) -> int | None:
    """A silent id for a copy of the host. If None, register a host and `add_copy` before the commit."""
    original = await connection.fetchval(_ORIGINAL, host_id)
    await connection.execute(_LOCK, original)
    await connection.execute(_JOIN, host_id, original)
    await connection.execute(_NOTE_REVISIONS, original, host_id)
    clones, silent = 0, []
    for copy_id, concurrent, rpc_at, its_likeness in await connection.fetch(_COPIES, original):
        if concurrent and rpc_at > now - _CLONE_SILENCE:
            clones += 1
        elif its_likeness == likeness or 0 < rpc_at < now - SILENCE:
            silent.append(copy_id)
    if len(silent) < SILENT_IDS + IDS_PER_CLONE * clones:
        return None
    await connection.execute(_TAKE_OVER, silent[0], now)
    return int(silent[0])


async def add_copy(connection: Connection, copy_id: int, host_id: int) -> None:
    await connection.execute(_JOIN, copy_id, await connection.fetchval(_ORIGINAL, host_id))


async def has_clones(connection: Connection, host_id: int) -> bool:
    return bool(await connection.fetchval(_HAS_CLONES, host_id))


async def mark_if_shared(connection: Connection, host_id: int, rpc_seqno: int, now: float) -> None:
    """For a request that lost a race. If the winner had the same number, two machines share the id."""
    await connection.execute(_MARK_SHARED, host_id, rpc_seqno, now)


async def abandoned_copies(connection: Connection, now: float) -> list[int]:
    """The ids that their machines seem to have left for others."""
    return [row[0] for row in await connection.fetch(_ABANDONED, now)]
