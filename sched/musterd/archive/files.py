"""Adding, dropping and deleting archived files."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from pathlib import Path

import asyncpg

from musterd.archive.coding import Coder, new_key, stored_name
from musterd.archive.durability import CHUNK_BYTES, Code, choose_code
from musterd.archive.fleet import load_candidates, measure_churn
from musterd.archive.stripes import mark_on_server, record_chunks
from musterd.db.changes import announce_change
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.input_uses import drop_uses
from musterd.files.store import FileStore
from musterd.files.stray_files import storing_inputs
from musterd.host_files.transfers import NewTransfer, add_transfers, end_transfers
from musterd.model.jobs import InputFile
from musterd.model.transfers import CHUNK_PREFIX, Kind, Purpose, State
from musterd.settings import Settings

MAX_NAME = 255
MAX_BYTES = 10**12
"""A put must end within a day, after which its first chunks would count as strays."""

_ADD_FILE = """
INSERT INTO archive_file
    (name, nbytes, sha256, key, needed, chunks, repair_at, durability, drop_asked, created_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING RETURNING id
"""
_ADD_STRIPE = """
INSERT INTO archive_stripe (file_id, position, nbytes, chunk_bytes) VALUES ($1, $2, $3, $4) RETURNING id
"""
_CHUNKS = """
SELECT digest, on_server FROM archive_chunk JOIN archive_stripe s ON s.id = stripe_id WHERE file_id = $1
"""
_HOLDERS = f"""
SELECT host_id, name FROM host_file WHERE name = ANY ($1) UNION
SELECT host_id, name FROM host_transfer WHERE name = ANY ($1) AND kind = '{Kind.PUT}' AND ended_at IS NULL
"""
_UNLINK = f"""
UPDATE host_transfer SET stripe_id = NULL, version = NULL, due_at = 0
WHERE stripe_id = ANY ($1) AND kind <> '{Kind.DELETE}'
"""

Progress = Callable[[float], object]


async def find_file(connection: Connection, name: str) -> asyncpg.Record:
    row = name.isprintable() and await connection.fetchrow("SELECT * FROM archive_file WHERE name = $1", name)
    if not row:
        raise MusterdError(f"no file is archived as {name[:MAX_NAME]!r}; `musterd archive list` shows them")
    return row


async def review_file(connection: Connection, file_id: int) -> None:
    await connection.execute("UPDATE archive_stripe SET due_at = 0 WHERE file_id = $1", file_id)
    await announce_change(connection)


def _taken(name: str) -> MusterdError:
    return MusterdError(f"a file is archived as {name!r} already; give another --name, or delete that one")


async def plan_file(
    connection: Connection, settings: Settings, name: str, nbytes: int, durability: float, now: float
) -> Code:
    """Raises unless the fleet can take the file."""
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise MusterdError(f"a name has 1 to {MAX_NAME} printable characters; give one with --name")
    if not 0 < durability < 1:
        raise MusterdError("the durability is the chance that the file lasts a year: above 0 and below 1")
    if nbytes > MAX_BYTES:
        raise MusterdError(f"the file has more than {MAX_BYTES:,} bytes; archive it in parts")
    if await connection.fetchval("SELECT true FROM archive_file WHERE name = $1", name):
        raise _taken(name)
    hosts = await load_candidates(connection, settings, now)
    rooms = [host.room for host in hosts if host.room >= min(nbytes, CHUNK_BYTES)]
    code = choose_code(len(rooms), await measure_churn(connection, settings, now), durability, nbytes)
    # No host has two chunks of a stripe, so more room than that is of no use.
    usable = sum(min(room, nbytes / code.needed) for room in rooms)
    if usable < nbytes * code.overhead * (1 - 1e-9):
        raise MusterdError(
            f"the file needs {nbytes * code.overhead / 1e9:,.2f} GB on hosts, which have "
            f"{usable / 1e9:,.2f} GB for it; wait for more hosts, or raise archive_host_gb"
        )
    return code


async def add_file(
    connection: Connection,
    files: FileStore,
    source: Path,
    name: str,
    code: Code,
    *,
    durability: float,
    drop: bool,
    now: float,
    progress: Progress = lambda nbytes: None,
) -> None:
    """Stores the server's copy: the first chunks of each stripe. The backend makes and places the others.

    Their names are recorded now too, so that a backup from before they are placed can find them on hosts.
    """
    key, sha256, sizes = new_key(), hashlib.sha256(), Counter[int]()
    coder = Coder(files, code, key)
    stripes: list[dict[int, InputFile]] = []
    kept, others = range(code.needed), range(code.needed, code.chunks)

    def counted(position: int, segments: Iterator[bytes]) -> Iterator[bytes]:
        for segment in segments:
            sha256.update(segment)
            sizes[position] += len(segment)
            progress(len(segment))
            yield segment

    async with storing_inputs(connection, now) as stored:
        with source.open("rb") as file:
            segments = iter(lambda: file.read(coder.segment_bytes), b"")
            for position in count():
                if not (first := next(segments, b"")) and position:
                    break
                stripe = counted(position, chain([first], islice(segments, coder.segments_a_stripe - 1)))
                stripes.append(await asyncio.to_thread(coder.encode, position, stripe, kept, others))
                stored.update(stripes[-1][number].name for number in kept)
        async with connection.transaction():
            shape = code.needed, code.chunks, code.repair_at
            file_id = await connection.fetchval(
                _ADD_FILE, name, sizes.total(), sha256.hexdigest(), key, *shape, durability, drop, now
            )
            if file_id is None:
                raise _taken(name)
            for position, chunks in enumerate(stripes):
                stripe_id = await connection.fetchval(
                    _ADD_STRIPE, file_id, position, sizes[position], chunks[0].nbytes
                )
                await record_chunks(connection, stripe_id, chunks)
                await mark_on_server(connection, stripe_id, kept, now, is_there=True)
            if not all(await asyncio.to_thread(files.each, files.stat, stored)):
                raise MusterdError("a part of the file has left the storage meanwhile; put it again")
            await announce_change(connection)


async def drop_server_copy(connection: Connection, name: str) -> None:
    """It goes once every stripe is durable without it."""
    file_id = (await find_file(connection, name))["id"]
    await connection.execute("UPDATE archive_file SET drop_asked = true WHERE id = $1", file_id)
    await review_file(connection, file_id)


async def delete_file(connection: Connection, name: str, now: float) -> int:
    """Returns the number of hosts that are told to delete their chunks."""
    async with connection.transaction():
        file_id = (await find_file(connection, name))["id"]
        await connection.execute("SELECT FROM archive_file WHERE id = $1 FOR UPDATE", file_id)
        query = "SELECT id FROM archive_stripe WHERE file_id = $1 ORDER BY id FOR UPDATE"
        stripes = [row[0] for row in await connection.fetch(query, file_id)]
        chunks = await connection.fetch(_CHUNKS, file_id)
        holders = await connection.fetch(_HOLDERS, [CHUNK_PREFIX + digest for digest, _ in chunks])
        deletes = [NewTransfer(host, Kind.DELETE, chunk, purpose=Purpose.REPAIR) for host, chunk in holders]
        await add_transfers(connection, deletes, now)  # first, since requests lock hosts before transfers
        under_way = await connection.fetch("SELECT id FROM host_transfer WHERE stripe_id = ANY ($1)", stripes)
        await end_transfers(connection, [row[0] for row in under_way], State.CANCELLED, now)
        await connection.execute(_UNLINK, stripes)
        await drop_uses(
            connection, Counter(stored_name(digest) for digest, is_held in chunks if is_held), now
        )
        await connection.execute("DELETE FROM archive_file WHERE id = $1", file_id)
        await announce_change(connection)
    return len({row[0] for row in holders})
