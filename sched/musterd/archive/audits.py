"""Asks hosts for a sample of the chunks that they claim, and judges every chunk that was asked for."""

import asyncio
import logging
from random import Random

from musterd.archive import planning
from musterd.archive.coding import has_digest
from musterd.archive.stripes import lock_stripe, mark_on_server
from musterd.background import BackendContext
from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.files.store import FileStore, OutputKey
from musterd.host_files.transfers import DAMAGED, WRONG_SIZE, NewTransfer, add_transfers, upload_key
from musterd.model.transfers import CHUNK_PREFIX, Kind, Purpose, State

BATCH = 200

_CHUNKS_OF_HOST = f"""
FROM host_file f JOIN archive_chunk c ON c.digest = substr(f.name, 5)
JOIN archive_stripe ON archive_stripe.id = stripe_id WHERE f.host_id = s.host_id AND present
  AND NOT EXISTS (SELECT FROM host_transfer t WHERE t.host_id = f.host_id AND t.name = f.name
                  AND ended_at IS NULL AND kind = '{Kind.DELETE}')
"""
_DUE = f"""
SELECT host_id, audit_at IS NULL AS is_new, rpc_at, sample.*
FROM host_storage s JOIN host_state USING (host_id)
LEFT JOIN LATERAL (
    SELECT name, chunk_bytes, stripe_id {_CHUNKS_OF_HOST} ORDER BY random() LIMIT 1
) sample ON true
WHERE host_id IN (SELECT host_id FROM host_storage WHERE audit_at <= $1 OR audit_at IS NULL LIMIT {BATCH})
ORDER BY host_id FOR UPDATE OF s SKIP LOCKED
"""
_ENDED = f"""
SELECT t.id, host_id, kind, name, nbytes, state, reason, version, number, rpc_at, purpose
FROM host_transfer t JOIN host_state USING (host_id)
LEFT JOIN archive_chunk c ON c.stripe_id = t.stripe_id AND '{CHUNK_PREFIX}' || digest = name
WHERE t.stripe_id = $1 AND ended_at IS NOT NULL ORDER BY t.id
"""
_DISTRUST = "UPDATE host_storage SET distrusted_until = greatest(distrusted_until, $2) WHERE host_id = $1"
# The clean-up of transfers deletes the upload of one that has no version.
_SEEN = "UPDATE host_transfer SET stripe_id = NULL, version = NULL, due_at = 0 WHERE id = $1"

log = logging.getLogger(__name__)


async def start_audits(
    connection: Connection, mean_days: float, budget: float, now: float, rng: Random
) -> int:
    """An audit fetches one chunk. It is put off if the day's traffic has used up `budget`, in bytes.

    Returns the number of hosts that were due.
    """
    async with connection.transaction():
        audits, times = [], []
        for host, is_new, seen_at, name, nbytes, stripe_id in await connection.fetch(_DUE, now):
            is_due = name and not is_new and now - seen_at < DAY
            if is_due and nbytes <= budget:
                budget -= nbytes
                audits.append(NewTransfer(host, Kind.GET, name, nbytes, "", "", Purpose.AUDIT, stripe_id))
            elif name and not is_new:
                times.append((host, now + DAY * rng.uniform(0.5, 1)))
                continue
            times.append((host, planning.next_audit(now, mean_days, rng)))
        await connection.executemany("UPDATE host_storage SET audit_at = $2 WHERE host_id = $1", times)
        await add_transfers(connection, audits, now)
    return len(times)


async def judge_transfers(backend: BackendContext, stripe_id: int, now: float) -> None:
    """Keeps the stripe's chunks that came back right, and distrusts the hosts of those that did not."""
    async with backend.connection() as connection:
        rows = await connection.fetch(_ENDED, stripe_id)
    for row in rows:
        host, name, reason = row["host_id"], row["name"], row["reason"]
        is_get = row["kind"] == Kind.GET and row["number"] is not None
        is_right = None
        if is_get and row["state"] == State.DONE:
            key = upload_key(row["id"], row["version"])
            is_right = await asyncio.to_thread(
                _keep_if_right, backend.files, key, name.removeprefix(CHUNK_PREFIX)
            )
        async with backend.connection() as connection, connection.transaction():
            if is_right and await lock_stripe(connection, stripe_id):
                await mark_on_server(connection, stripe_id, [row["number"]], now, is_there=True)
            elif is_right is False or (is_get and reason in (DAMAGED, WRONG_SIZE)):
                log.warning("host %d sent a wrong chunk, so the archive no longer counts on it", host)
                await connection.execute(_DISTRUST, host, now + planning.DISTRUST_FOR_DAMAGE)
                await add_transfers(
                    connection, [NewTransfer(host, Kind.DELETE, name, purpose=Purpose.AUDIT)], now
                )
            elif is_get and planning.has_refused(row["purpose"], row["state"], reason, row["rpc_at"], now):
                log.warning("host %d claims a chunk but does not send it", host)
                await connection.execute(_DISTRUST, host, now + planning.DISTRUST_FOR_REFUSAL)
            await connection.execute(_SEEN, row["id"])


def _keep_if_right(files: FileStore, key: OutputKey, digest: str) -> bool | None:
    """None if the upload is gone, as after a restore."""
    if (stored := files.stat(key)) is None:
        return None
    if not has_digest(files.chunks(key, stored.nbytes), digest):
        return False
    with files.on_disk([key]) as local, local.path(key).open("rb") as chunk:
        files.add_input(chunk)
    return True
