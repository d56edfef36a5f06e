"""Whether each archived file can be recovered, and with what margin. It is worked out when asked for."""

from enum import StrEnum

import asyncpg
from msgspec import Struct

from musterd.archive.stripes import StoredStripe, load_stripes
from musterd.db.connections import Connection
from musterd.settings.archive import ArchiveSettings

_STRIPES_A_READ = 100


class Health(StrEnum):
    PLACING = "placing"
    DURABLE = "durable"
    REPAIRING = "repairing"
    DOUBTFUL = "doubtful"
    """It needs chunks of hosts that are silent, distrusted or leaving."""
    LOST = "lost"


class FileStatus(Struct):
    name: str
    nbytes: int
    state: Health
    recoverable: bool
    margin: int
    """How many more hosts may go, if the server's copy does too."""
    on_hosts: int
    """The chunks that count, of the stripe that has fewest."""
    needed: int
    chunks: int
    repair_at: int
    durability: float
    server_copy: str
    sha256: str


async def stripes_of(
    connection: Connection, file_id: int, settings: ArchiveSettings, now: float
) -> list[StoredStripe]:
    query = "SELECT id FROM archive_stripe WHERE file_id = $1 ORDER BY position"
    ids, stripes = [row[0] for row in await connection.fetch(query, file_id)], []
    for start in range(0, len(ids), _STRIPES_A_READ):
        stripes += await load_stripes(connection, ids[start : start + _STRIPES_A_READ], settings, now)
    return stripes


async def file_status(
    connection: Connection, file: asyncpg.Record, settings: ArchiveSettings, now: float
) -> FileStatus:
    stripes = [each.state for each in await stripes_of(connection, file["id"], settings, now)]
    on_hosts = min((stripe.sound for stripe in stripes), default=0)
    if not stripes or any(stripe.is_lost for stripe in stripes):
        state = Health.LOST
    elif any(stripe.margin < 0 for stripe in stripes):
        state = Health.DOUBTFUL
    elif on_hosts > file["repair_at"]:
        state = Health.DURABLE
    else:
        state = Health.PLACING if file["server_copy"] else Health.REPAIRING
    kept = "until durable" if file["drop_asked"] else "kept"
    return FileStatus(
        **{field: file[field] for field in ("name", "nbytes", "needed", "chunks", "repair_at", "durability")},
        state=state,
        recoverable=state not in (Health.DOUBTFUL, Health.LOST),
        margin=on_hosts - file["needed"],
        on_hosts=on_hosts,
        server_copy=kept if file["server_copy"] else "dropped",
        sha256=file["sha256"],
    )


async def list_files(connection: Connection) -> list[asyncpg.Record]:
    return await connection.fetch("SELECT * FROM archive_file ORDER BY name")
