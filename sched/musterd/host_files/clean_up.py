"""Expires transfers, and frees what they held once they have ended."""

import asyncio
from collections import Counter

from musterd.background import BackgroundTask
from musterd.clock import DAY
from musterd.files.input_uses import drop_uses
from musterd.host_files.rules import SILENT, UNFINISHED
from musterd.host_files.transfers import ENDED, TELL_IF_NONE_WATCHED, upload_key
from musterd.model.transfers import Kind, State

KEPT = 30 * DAY
"""An ended transfer, the file that it fetched, and the list of a host's files that nobody has asked for."""
BATCH = 1000

_DUE = f"SELECT id FROM host_transfer WHERE due_at <= $1 AND {{}} ORDER BY due_at LIMIT {BATCH}"
_EXPIRE = f"""
UPDATE host_transfer SET {ENDED}, state = '{State.FAILED}',
    reason = CASE state WHEN '{State.WAITING}' THEN '{SILENT}' ELSE '{UNFINISHED}' END
WHERE id IN ({_DUE.format("ended_at IS NULL")} FOR UPDATE SKIP LOCKED)
"""
_RELEASE = f"""
WITH due AS (
    SELECT id, source FROM host_transfer
    WHERE id IN ({_DUE.format("ended_at IS NOT NULL AND source <> ''")}) AND source <> ''
    FOR UPDATE SKIP LOCKED
) UPDATE host_transfer t SET source = '' FROM due WHERE t.id = due.id RETURNING due.source
"""
_ENDED = f"""
SELECT id, kind, ended_at <= $1::float8 - {KEPT} AS is_old, version FROM host_transfer
WHERE id IN ({_DUE.format("ended_at IS NOT NULL AND source = ''")})
"""
# A row that has changed since it was read stays due, or its upload would be kept.
_POSTPONE = f"""
UPDATE host_transfer SET due_at = ended_at + {KEPT} WHERE id IN (
    SELECT id FROM host_transfer t JOIN unnest($1::bigint[], $2::text[]) seen (id, version) USING (id)
    WHERE t.version IS NOT DISTINCT FROM seen.version FOR UPDATE OF t SKIP LOCKED
)
"""
# A host that must stay watched is looked at again a day later.
_STOP_WATCHING = f"""
WITH old AS (
    SELECT host_id, distrusted_until > $1
        OR EXISTS (SELECT FROM host_transfer t WHERE t.host_id = s.host_id)
        OR EXISTS (
            SELECT FROM host_file f JOIN archive_chunk c ON c.digest = substr(name, 5)
            WHERE f.host_id = s.host_id
        ) AS stays
    FROM host_storage s WHERE asked_at <= $1 LIMIT {BATCH} FOR UPDATE SKIP LOCKED
), kept AS (
    UPDATE host_storage s SET asked_at = $1::float8 + {DAY} FROM old WHERE s.host_id = old.host_id AND stays
), files AS (
    DELETE FROM host_file f USING old WHERE f.host_id = old.host_id AND NOT stays
) DELETE FROM host_storage s USING old WHERE s.host_id = old.host_id AND NOT stays RETURNING s.host_id
"""
_NEXT_DUE = f"""
SELECT least((SELECT min(due_at) FROM host_transfer), (SELECT min(asked_at) FROM host_storage) + {KEPT})
"""


class TransferTask(BackgroundTask):
    def next_due(self) -> str:
        return _NEXT_DUE

    async def step(self) -> float:
        now = self.backend.clock()
        async with self.backend.connection() as connection:
            await connection.execute(_EXPIRE, now)
            async with connection.transaction():
                if released := Counter(row[0] for row in await connection.fetch(_RELEASE, now)):
                    await drop_uses(connection, released, now)
            rows = await connection.fetch(_ENDED, now)
        unwanted = [
            upload_key(row["id"])
            for row in rows
            if row["kind"] == Kind.GET and (row["is_old"] or row["version"] is None)
        ]
        if unwanted:
            await asyncio.to_thread(self.backend.files.delete_outputs, unwanted)
        async with self.backend.connection() as connection:
            if rows:
                old = [row["id"] for row in rows if row["is_old"]]
                await connection.execute("DELETE FROM host_transfer WHERE id = ANY ($1)", old)
                seen = [row["id"] for row in rows], [row["version"] for row in rows]
                await connection.execute(_POSTPONE, *seen)
            if await connection.fetch(_STOP_WATCHING, now - KEPT):
                await connection.execute(TELL_IF_NONE_WATCHED)
        return 0.0 if len(rows) == BATCH else 1.0
