"""Finds files by the names that they had in an imported BOINC project."""

from msgspec import Struct

from musterd.db.connections import Connection


class OldUpload(Struct, frozen=True):
    task: str
    job_id: int
    replica: int
    number: int
    max_nbytes: int
    certificate: str
    imported_bytes: int


async def find_old_upload(connection: Connection, name: str) -> OldUpload | None:
    columns = ", ".join(OldUpload.__struct_fields__)
    row = await connection.fetchrow(f"SELECT {columns} FROM old_upload WHERE name = $1", name)
    return OldUpload(*row) if row else None


async def find_old_download(connection: Connection, name: str) -> str | None:
    stored: str | None = await connection.fetchval(
        "SELECT stored_name FROM old_download WHERE name = $1", name
    )
    return stored
