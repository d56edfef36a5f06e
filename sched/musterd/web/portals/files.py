"""The calls of job_file.php, by which a portal uploads inputs under names of its own."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator
from typing import BinaryIO

from musterd.boinc.remote_submission import SUCCESS, amount, block, fields, file_name
from musterd.boinc.xml_files import texts
from musterd.errors import MusterdError
from musterd.files.free_space import require_database_room
from musterd.files.input_uses import hold_inputs
from musterd.files.small_inputs import add_upload
from musterd.files.staged import add_staged, find_staged, keep_staged
from musterd.files.store import SMALL_BYTES, input_name
from musterd.model.jobs import InputFile
from musterd.model.small_inputs import small_input
from musterd.web.api.submitting import MAX_INPUT_BYTES
from musterd.web.portals.calls import Call, chunks, next_part
from musterd.web.services import Services


async def store_input(services: Services, content: BinaryIO) -> InputFile:
    """It is kept for a day."""
    if len(start := content.read(SMALL_BYTES + 1)) <= SMALL_BYTES:
        require_database_room(services.project.database_folder)
        async with services.briefly_connected() as connection:
            await add_upload(connection, small := small_input(start), services.clock())
        return small
    content.seek(0)
    digest = await asyncio.to_thread(hashlib.file_digest, content, "sha256")  # type: ignore[arg-type]
    async with services.briefly_connected() as connection:  # first, so that retention knows of it
        await hold_inputs(connection, {input_name(digest.digest()): 0}, services.clock())
    content.seek(0)
    return await asyncio.to_thread(services.files.add_input, content)


async def _store_part(services: Services, part: AsyncIterator[bytes]) -> InputFile:
    with tempfile.TemporaryFile(dir=services.project.files_folder) as spool:
        async for chunk in part:
            await asyncio.to_thread(spool.write, chunk)
        spool.seek(0)
        return await store_input(services, spool)


def _names(call: Call) -> list[str]:
    return [file_name(name) for name in texts(call.xml, "phys_name")]


async def query_files(call: Call) -> str:
    names, until = _names(call), amount(call.xml, "delete_time")
    async with call.services.briefly_connected() as connection:
        await keep_staged(connection, call.owner, names, call.services.clock(), until)
        present = await find_staged(connection, call.owner, names)
    return block("absent_files", *(fields(file=n) for n, name in enumerate(names) if name not in present))


async def upload_files(call: Call) -> str:
    """No name is taken unless all are."""
    services, names, until = call.services, _names(call), amount(call.xml, "delete_time")
    files: list[InputFile] = []
    while (part := await next_part(call.files)) and len(files) < len(names):
        files.append(await _store_part(services, chunks(part.read_chunk, MAX_INPUT_BYTES, "a file")))
    if part or len(files) < len(names):
        raise MusterdError(f"the form must have one file for each of the {len(names)} <phys_name>")
    async with services.briefly_connected() as connection, connection.transaction():
        await hold_inputs(connection, dict.fromkeys((file.name for file in files), 0), services.clock())
        for name, file in zip(names, files, strict=True):
            await add_staged(connection, call.owner, name, file)
        await keep_staged(connection, call.owner, names, services.clock(), until)
    return SUCCESS
