"""Uploads of files that the server has asked a host for.

A client deletes a file whose upload is refused for good. So what cannot be used is read, and answered with
success, and only what may work later is refused.
"""

import asyncio
from collections.abc import AsyncIterator

from musterd.boinc import uploads as wire
from musterd.boinc.signing import is_certified
from musterd.boinc.transfers import certified_name
from musterd.boinc.uploads import SizeQuery, UploadHeader, UploadName, UploadRefused
from musterd.files.store import TooManyVersions
from musterd.host_files.transfers import DAMAGED, WRONG_SIZE, end_transfers, finish_get, upload_key
from musterd.model.transfers import MAX_GET_BYTES, Kind, State
from musterd.transfers.stream_upload import in_upload_thread, receive_file
from musterd.transfers.upload_body import Body, read_file, read_header
from musterd.web.services import Services

_ANY_NAME = UploadName(b"", "", 0, 0, 0)


async def serve_transfer(services: Services, transfer_id: int, body: Body) -> bytes:
    try:
        return await _serve(services, transfer_id, body)
    except (UploadRefused, TooManyVersions) as error:
        raise UploadRefused(str(error) or "this file came too many times", permanent=False) from None
    except FileNotFoundError:  # it was cancelled and cleaned up meanwhile, which the next attempt learns
        raise UploadRefused("the upload was interrupted", permanent=False) from None


async def _serve(services: Services, transfer_id: int, body: Body) -> bytes:
    text, first_bytes = await read_header(body)
    header = wire.parse_header(text, _ANY_NAME)
    async with services.briefly_connected() as connection:
        query = "SELECT nbytes, ended_at IS NULL FROM host_transfer WHERE id = $1 AND kind = $2"
        nbytes, is_open = await connection.fetchrow(query, transfer_id, Kind.GET) or (0, False)
    if isinstance(header, SizeQuery):
        if not is_open:  # told that all is here, the client sends nothing
            return wire.size_reply(nbytes)
        held = await in_upload_thread(services.files.held_bytes, upload_key(transfer_id))
        return wire.size_reply(held if held < nbytes else 0)  # only a whole upload ends the transfer
    secret = services.keys.upload_secret
    if not is_certified(secret, certified_name(transfer_id), MAX_GET_BYTES, header.certificate):
        raise UploadRefused("the upload certificate is not valid", permanent=False)
    chunks = read_file(body, first_bytes, header.nbytes - header.offset)
    if is_open and header.nbytes == nbytes:
        await _store(services, transfer_id, header, chunks)
    else:
        await _fail(services, transfer_id, WRONG_SIZE)
        async for _ in chunks:
            await asyncio.sleep(0)
    return wire.UPLOADED


async def _store(
    services: Services, transfer_id: int, header: UploadHeader, chunks: AsyncIterator[bytes]
) -> None:
    start = services.files.start_upload
    upload = await in_upload_thread(start, upload_key(transfer_id), header.offset, header.nbytes)
    try:
        if await receive_file(upload, chunks, header.nbytes - header.offset, header.md5):
            await in_upload_thread(upload.publish)
            async with services.briefly_connected() as connection:
                await finish_get(connection, upload.key, services.clock())
        elif header.offset:  # the fault may lie in the earlier part, which has now been dropped
            raise UploadRefused("the file does not match its MD5", permanent=False)
        else:
            await _fail(services, transfer_id, DAMAGED)
    finally:
        await in_upload_thread(upload.close)


async def _fail(services: Services, transfer_id: int, reason: str) -> None:
    async with services.briefly_connected() as connection:
        await end_transfers(connection, [transfer_id], State.FAILED, services.clock(), reason)
