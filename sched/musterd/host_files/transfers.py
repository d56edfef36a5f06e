"""The rows of transfers: adding, ending and reading them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec

from musterd.clock import DAY
from musterd.db.changes import announce_change
from musterd.db.connections import Connection
from musterd.files.input_uses import hold_inputs
from musterd.files.store import OutputKey
from musterd.model.transfers import CHUNK_PREFIX, Kind, Purpose, State, TransferStatus

EXPIRY = 30 * DAY
ARCHIVE_EXPIRY = 3 * DAY
DELETE_EXPIRY = 365 * DAY
"""A host that comes back after months should still get its space back."""

WRONG_SIZE = "the host sent a file of another size than it had listed"
DAMAGED = "the host's copy does not match its own checksum"

ENDED = "ended_at = $1, due_at = 0"
"""Assignments that end a transfer, and call the backend to clean up after it."""

TELL_IF_NONE_WATCHED = "UPDATE catalog SET revision = revision + 1 WHERE NOT EXISTS (TABLE host_storage)"
"""Before the first host is watched and after the last, so that workers start or stop looking."""

_WATCH = """
INSERT INTO host_storage (host_id, asked_at) SELECT DISTINCT id, $2::float8 FROM unnest($1::bigint[]) id
ORDER BY id ON CONFLICT DO NOTHING
"""
_RENEW = """
UPDATE host_storage SET asked_at = $2 WHERE host_id IN (
    SELECT host_id FROM host_storage WHERE host_id = ANY ($1) AND asked_at < $2::float8 - 86400
    FOR UPDATE SKIP LOCKED
)
"""
_ADD = """
INSERT INTO host_transfer (host_id, kind, name, nbytes, md5, source, purpose, stripe_id, due_at, created_at)
SELECT *, $10::float8 FROM unnest(
    $1::bigint[], $2::text[], $3::text[], $4::bigint[], $5::text[], $6::text[], $7::text[], $8::bigint[],
    $9::float8[]
) RETURNING id
"""
_STATUS = """
SELECT id, host_id AS host, kind, name, label, nbytes, state, reason, created_at, ended_at
FROM host_transfer LEFT JOIN host_file_label USING (name)
"""


class NewTransfer(NamedTuple):
    host: int
    kind: Kind
    name: str
    nbytes: int = 0
    md5: str = ""
    source: str = ""
    """The stored input of a put."""
    purpose: Purpose = Purpose.OPERATOR
    stripe: int | None = None


def upload_key(transfer_id: int, version: str = "") -> OutputKey:
    """Where the file of a get is stored. No job has the id 0."""
    return OutputKey(0, transfer_id, 0, version)


async def watch_hosts(connection: Connection, hosts: Collection[int], now: float) -> None:
    """From their next call on, their lists of files are kept. The first one tells workers to look."""
    async with connection.transaction():
        await connection.execute(TELL_IF_NONE_WATCHED)
        await connection.execute(_WATCH, hosts, now)
        await connection.execute(_RENEW, hosts, now)


async def any_is_chunk(connection: Connection, names: Iterable[str]) -> bool:
    """Of a file that is in the archive."""
    digests = [name.removeprefix(CHUNK_PREFIX) for name in names if name.startswith(CHUNK_PREFIX)]
    query = "SELECT true FROM archive_chunk WHERE digest = ANY ($1) LIMIT 1"
    return bool(digests and await connection.fetchval(query, digests))


async def add_transfers(connection: Connection, transfers: Sequence[NewTransfer], now: float) -> list[int]:
    if not transfers:
        return []
    expiries = [now + _expiry(each) for each in transfers]
    async with connection.transaction():
        await watch_hosts(connection, {each.host for each in transfers}, now)
        await hold_inputs(connection, Counter(each.source for each in transfers if each.source), now)
        rows = await connection.fetch(_ADD, *zip(*transfers, strict=True), expiries, now)
        await announce_change(connection)
    return [row[0] for row in rows]


def _expiry(transfer: NewTransfer) -> float:
    if transfer.kind == Kind.DELETE:
        return DELETE_EXPIRY
    return EXPIRY if transfer.purpose == Purpose.OPERATOR else ARCHIVE_EXPIRY


async def end_transfers(
    connection: Connection, ids: Collection[int], state: State, now: float, reason: str = ""
) -> int:
    """Returns how many had not ended."""
    rows = await connection.fetch(
        f"UPDATE host_transfer SET {ENDED}, state = $3, reason = $4 WHERE id IN ("
        " SELECT id FROM host_transfer WHERE id = ANY ($2) AND ended_at IS NULL ORDER BY id FOR UPDATE"
        ") RETURNING id",
        *(now, ids, state, reason),
    )
    return len(rows)


async def cancel_deletions(connection: Connection, now: float) -> None:
    """For a restored backup, whose reasons for deleting a file may no longer hold."""
    rows = await connection.fetch("SELECT id FROM host_transfer WHERE kind = $1", Kind.DELETE)
    await end_transfers(connection, [row[0] for row in rows], State.CANCELLED, now, "a backup was restored")


async def finish_get(connection: Connection, key: OutputKey, now: float) -> None:
    """Records the stored file. If the get has ended meanwhile, the backend is called to delete the file."""
    await connection.execute(
        f"UPDATE host_transfer SET {ENDED}, state = $3, version = $4 WHERE id = $2 AND ended_at IS NULL",
        *(now, key.replica, State.DONE, key.version),
    )
    await connection.execute("UPDATE host_transfer SET due_at = 0 WHERE id = $1", key.replica)


async def read_transfers(connection: Connection, ids: Collection[int]) -> list[TransferStatus]:
    return await _statuses(connection, "id = ANY ($1) ORDER BY id", ids)


async def list_transfers(
    connection: Connection, host: int | None, after: int, limit: int
) -> list[TransferStatus]:
    """The operator's own, and for one host the archive's too."""
    condition = "host_id = $1" if host else f"$1::bigint IS NULL AND purpose = '{Purpose.OPERATOR}'"
    return await _statuses(connection, f"{condition} AND id > $2 ORDER BY id LIMIT $3", host, after, limit)


async def _statuses(connection: Connection, condition: str, *arguments: object) -> list[TransferStatus]:
    rows = await connection.fetch(f"{_STATUS} WHERE {condition}", *arguments)
    return msgspec.convert([dict(row) for row in rows], list[TransferStatus])
