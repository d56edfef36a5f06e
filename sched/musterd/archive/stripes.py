"""Reads stripes with all that is known of their chunks, and records which chunks the server has."""

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct

from musterd.archive.coding import digest_of, stored_name
from musterd.archive.durability import Code
from musterd.archive.planning import Copy, Stripe
from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.files.input_uses import drop_uses, hold_inputs
from musterd.model.jobs import InputFile
from musterd.model.transfers import CHUNK_PREFIX, Kind, Purpose, State
from musterd.settings.archive import ArchiveSettings

_STRIPES = """
SELECT s.id, file_id, position, s.nbytes, chunk_bytes, key, needed, chunks, repair_at, server_copy,
    wanted_until
FROM archive_stripe s JOIN archive_file f ON f.id = file_id WHERE s.id = ANY ($1) ORDER BY file_id, position
"""
_CHUNKS = "SELECT stripe_id, number, digest, md5, on_server FROM archive_chunk WHERE stripe_id = ANY ($1)"
# A copy that is to be deleted is gone already, as far as the archive is concerned.
_COPIES = f"""
SELECT stripe_id, number, host_id, user_id, rpc_at, leaving, distrusted_until
FROM archive_chunk c JOIN archive_stripe s ON s.id = stripe_id
JOIN host_file f ON f.name = '{CHUNK_PREFIX}' || c.digest AND present AND f.nbytes = chunk_bytes
JOIN host_storage USING (host_id) JOIN host_state USING (host_id)
JOIN host ON host.id = host_id JOIN account ON account.id = user_id
WHERE stripe_id = ANY ($1) AND NOT banned AND banned_at IS NULL AND merged_into IS NULL AND NOT EXISTS (
    SELECT FROM host_transfer t
    WHERE t.host_id = f.host_id AND t.name = f.name AND kind = '{Kind.DELETE}' AND ended_at IS NULL
) ORDER BY host_id
"""
_TRANSFERS = f"""
SELECT c.stripe_id, number, t.id, host_id, user_id, kind, purpose, t.created_at, ended_at IS NULL AS is_open
FROM archive_chunk c JOIN host_transfer t ON t.name = '{CHUNK_PREFIX}' || c.digest
JOIN host ON host.id = host_id
WHERE c.stripe_id = ANY ($1) AND purpose <> '{Purpose.OPERATOR}' AND kind <> '{Kind.DELETE}'
  AND (ended_at IS NULL OR state = '{State.FAILED}' AND ended_at > $2)
"""
_RECORD = """
INSERT INTO archive_chunk VALUES ($1, $2, $3, $4, false)
ON CONFLICT (stripe_id, number) DO UPDATE SET digest = $3, md5 = $4 WHERE NOT archive_chunk.on_server
"""
_MARK = """
UPDATE archive_chunk SET on_server = $3 WHERE stripe_id = $1 AND number = ANY ($2) AND on_server <> $3
RETURNING digest
"""


class StoredStripe(Struct, kw_only=True):
    id: int
    file_id: int
    position: int
    nbytes: int
    key: bytes
    state: Stripe
    digests: dict[int, str] = {}
    md5s: dict[int, str] = {}
    gets: list[int] = []
    """The open transfers that gather it."""

    @property
    def on_server(self) -> dict[int, str]:
        return {number: self.digests[number] for number in self.state.on_server}


async def load_stripes(
    connection: Connection, ids: Collection[int], settings: ArchiveSettings, now: float
) -> list[StoredStripe]:
    """In order. Those of a deleted file are left out."""
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        stripes, chunks, copies = [await connection.fetch(each, ids) for each in (_STRIPES, _CHUNKS, _COPIES)]
        transfers = await connection.fetch(_TRANSFERS, ids, now - DAY)
    found = {
        row["id"]: StoredStripe(
            **{field: row[field] for field in ("id", "file_id", "position", "nbytes", "key")},
            state=Stripe(
                code=Code(row["needed"], row["chunks"], row["repair_at"]),
                chunk_bytes=row["chunk_bytes"],
                is_kept=row["server_copy"],
                is_wanted=row["wanted_until"] > now,
            ),
        )
        for row in stripes
    }
    for stripe_id, number, digest, md5, on_server in chunks:
        found[stripe_id].digests[number], found[stripe_id].md5s[number] = digest, md5
        if on_server:
            found[stripe_id].state.on_server.add(number)
    for stripe_id, number, host, user, seen_at, is_leaving, distrusted_until in copies:
        is_silent = now - seen_at > settings.archive_silent_days * DAY
        is_sound = not (is_silent or is_leaving or distrusted_until > now)
        found[stripe_id].state.copies.append(Copy(number, host, user, is_sound, is_leaving, seen_at))
    for stripe_id, number, transfer_id, host, user, kind, purpose, created_at, is_open in transfers:
        stripe = found[stripe_id]
        if not is_open:
            stripe.state.failed_hosts.add(host)
        elif kind == Kind.PUT:
            stripe.state.sending.append(Copy(number, host, user))
        else:
            stripe.state.fetching[host, number] = created_at
            if purpose != Purpose.AUDIT:
                stripe.gets.append(transfer_id)
    return list(found.values())


async def lock_stripe(connection: Connection, stripe_id: int) -> bool:
    """Keeps its file from being deleted until the transaction ends. False if it has been."""
    query = "SELECT true FROM archive_stripe WHERE id = $1 FOR KEY SHARE"
    return bool(await connection.fetchval(query, stripe_id))


async def record_chunks(connection: Connection, stripe_id: int, chunks: Mapping[int, InputFile]) -> None:
    """Another release of the coding library may give a chunk other bytes, which then replace the old."""
    rows = [(stripe_id, number, digest_of(file), file.md5) for number, file in chunks.items()]
    await connection.executemany(_RECORD, rows)


async def mark_on_server(
    connection: Connection, stripe_id: int, numbers: Collection[int], now: float, *, is_there: bool
) -> None:
    if numbers:
        async with connection.transaction():
            rows = await connection.fetch(_MARK, stripe_id, numbers, is_there)
            names = Counter(stored_name(row[0]) for row in rows)
            await (hold_inputs if is_there else drop_uses)(connection, names, now)
