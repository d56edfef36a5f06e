"""Resumable uploads of outputs, streamed to the file store."""

import asyncio
import hashlib
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from musterd.boinc import uploads as wire
from musterd.boinc.signing import is_certified
from musterd.boinc.uploads import SizeQuery, UploadHeader, UploadName, UploadRefused
from musterd.files.store import TooManyVersions, Upload, UploadBusy, UploadGap
from musterd.transfers.commit_uploads import output_key
from musterd.transfers.imported_names import OldUpload, find_old_upload
from musterd.transfers.send_file import log_storage_error
from musterd.transfers.upload_rights import is_running
from musterd.web.services import SERVICES, DatabaseAway, Services

routes = web.RouteTableDef()

HEADER_SECONDS = 60
IDLE_SECONDS = 120
SMALL_BYTES = 2**16
"""A file up to this size is gathered in memory, and starts over if it is cut."""

Body = Callable[[float], Awaitable[bytes]]
"""Gives the next bytes, or none at the end. Raises OSError if it is cut, or at the loop's time given."""

_TRANSIENT: dict[type[Exception], str] = {
    UploadBusy: "another upload of this file is under way",
    UploadGap: "the upload starts beyond the bytes that the project holds",
    DatabaseAway: "the project is down",
}


@routes.post("/file_upload_handler")
async def file_upload_handler(request: web.Request) -> web.Response:
    async def body(deadline: float) -> bytes:
        try:
            async with asyncio.timeout_at(deadline):
                return await request.content.readany()
        except (HttpProcessingError, web.RequestPayloadError) as error:
            raise ConnectionError from error

    return web.Response(body=await answer_upload(request.app[SERVICES], body), content_type="text/plain")


async def answer_upload(services: Services, body: Body) -> bytes:
    try:
        return await _serve(services, body)
    except UploadRefused as refusal:
        return refusal.reply()
    except (UploadBusy, UploadGap, DatabaseAway) as error:
        return UploadRefused(_TRANSIENT[type(error)], permanent=False).reply()
    except TooManyVersions:
        return UploadRefused("this file has been uploaded too many times", permanent=True).reply()
    except OSError as error:
        log_storage_error("store an upload", error)
        return UploadRefused("the project cannot store files just now", permanent=False).reply()


async def _serve(services: Services, body: Body) -> bytes:
    text, first_bytes = await _read_header(body)
    old = await _old_upload(services, text)
    known = UploadName(b"", old.task, old.job_id, old.replica, old.number) if old else None
    header = wire.parse_header(text, known)
    if isinstance(header, SizeQuery):
        if not await _is_running(services, header.name):
            return wire.size_reply(0)
        held = await asyncio.to_thread(services.files.held_bytes, output_key(header.name))
        # What came from BOINC may be only the file's start, and a stored output cannot be resumed.
        return wire.size_reply(0 if old and held == old.imported_bytes else held)
    if not _may_upload(services, header, old):
        raise UploadRefused("the upload certificate is not valid", permanent=True)
    chunks = _read_file(body, first_bytes, header.nbytes - header.offset)
    try:
        if header.nbytes <= SMALL_BYTES and not header.offset:
            content = b"".join([chunk async for chunk in chunks])
            _check_md5(header, hashlib.md5(content).hexdigest())
            is_stored = await services.upload_committer.store(header.name, content)
        else:
            is_stored = await _store_streamed(services, header, chunks)
    except OSError:
        services.storage_watch.note_refusal(output_key(header.name), header.nbytes - header.offset)
        raise
    if not is_stored:
        raise UploadRefused("this file's task is no longer in progress", permanent=True)
    return wire.UPLOADED


async def _store_streamed(services: Services, header: UploadHeader, chunks: AsyncIterator[bytes]) -> bool:
    if not await _is_running(services, header.name):
        async for _ in chunks:  # a client that is still sending would miss the answer and try for ever
            await asyncio.sleep(0)
        return False
    upload = await asyncio.to_thread(
        services.files.start_upload, output_key(header.name), header.offset, header.nbytes
    )
    try:
        await _receive(upload, header, chunks)
        return await services.upload_committer.publish(header.name, upload)
    finally:
        await asyncio.to_thread(upload.close)


async def _old_upload(services: Services, header: bytes) -> OldUpload | None:
    """Only an imported project has any."""
    if not services.project.settings.server.old_upload_url:
        return None
    async with services.briefly_connected() as connection:
        return await find_old_upload(connection, wire.name_in(header))


def _may_upload(services: Services, header: UploadHeader, old: OldUpload | None) -> bool:
    if old is None:
        return is_certified(
            services.keys.upload_secret, header.name.text, header.max_nbytes, header.certificate
        )
    echoed = b"".join(header.certificate.split()).rstrip(b".")
    is_signed = not old.certificate or hmac.compare_digest(echoed, old.certificate.encode())
    return is_signed and header.nbytes <= old.max_nbytes


async def _receive(upload: Upload, header: UploadHeader, chunks: AsyncIterator[bytes]) -> None:
    missing = header.nbytes - header.offset
    last_chunk = b""
    async for chunk in chunks:
        missing -= len(chunk)
        if missing:
            await asyncio.to_thread(upload.write, chunk)
        else:
            last_chunk = chunk
    _check_md5(header, await asyncio.to_thread(upload.seal, last_chunk))
    await asyncio.to_thread(upload.stage)


def _check_md5(header: UploadHeader, md5: str) -> None:
    if header.md5 not in ("", md5):
        # After a resumption the fault may lie in the earlier part, which has now been dropped.
        raise UploadRefused("the file does not match its MD5", permanent=header.offset == 0)


async def _read_header(body: Body) -> tuple[bytes, bytes]:
    deadline = asyncio.get_running_loop().time() + HEADER_SECONDS
    text = b""
    while len(text) <= wire.MAX_HEADER_BYTES and (chunk := await _read(body, deadline)):
        text += chunk
        if parts := wire.split_header(text):
            return parts
    return text, b""


async def _read_file(body: Body, first_bytes: bytes, missing: int) -> AsyncIterator[bytes]:
    """Yields exactly `missing` bytes, or raises."""
    loop = asyncio.get_running_loop()
    while chunk := first_bytes or await _read(body, loop.time() + IDLE_SECONDS):
        first_bytes = b""
        missing -= len(chunk)
        if missing < 0:
            raise UploadRefused("the upload is longer than its header says", permanent=True)
        yield chunk
    if missing:
        raise _cut_short()


async def _read(body: Body, deadline: float) -> bytes:
    try:
        return await body(deadline)
    except OSError:
        raise _cut_short() from None


async def _is_running(services: Services, name: UploadName) -> bool:
    async with services.briefly_connected() as connection:
        return await is_running(connection, name)


def _cut_short() -> UploadRefused:
    return UploadRefused("the upload was cut short", permanent=False)
