"""Uploads of outputs. A small one goes to a row. A larger one is streamed to the file store."""

import asyncio
import hashlib
import hmac
import logging
import re
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from musterd.boinc import uploads as wire
from musterd.boinc.signing import is_certified
from musterd.boinc.uploads import SizeQuery, UploadHeader, UploadName, UploadRefused
from musterd.files.store import SMALL_BYTES, OutputKey, TooManyVersions, UploadBusy, UploadGap
from musterd.transfers.add_uploads import NewUpload, held_in_rows, is_running
from musterd.transfers.commit_uploads import Outcome
from musterd.transfers.imported_names import OldUpload, find_old_upload
from musterd.transfers.send_file import log_storage_error
from musterd.transfers.stream_upload import in_upload_thread, receive_file
from musterd.transfers.upload_body import Body, read_file, read_header
from musterd.web.host_uploads import serve_transfer
from musterd.web.services import SERVICES, DatabaseAway, Services

routes = web.RouteTableDef()
log = logging.getLogger(__name__)

_TRANSFER = re.compile("[0-9]{1,18}")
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

    transfer = _TRANSFER.fullmatch(request.query.get("transfer", ""))
    reply = await answer_upload(request.app[SERVICES], body, int(transfer[0]) if transfer else None)
    return web.Response(body=reply, content_type="text/plain")


def take_small_upload(services: Services, body: bytes, respond: Callable[[bytes], object]) -> bool:
    """Serves a whole request with no task of its own, if it is a small upload and in good order.

    `respond` then gets the reply after the commit. Every other request is left for `answer_upload`.
    """
    if (upload := wire.parse_whole_upload(body)) is None:
        return False
    header, content = upload
    name = header.name
    if not (
        len(content) <= SMALL_BYTES
        and is_certified(services.keys.upload_secret, name.text, header.max_nbytes, header.certificate)
        and (row := _small_upload(name, content)).md5 == header.md5
    ):
        return False

    def on_outcome(outcome: Outcome) -> None:
        if isinstance(outcome, OSError):
            services.storage_watch.note_refusal(_output_key(name), len(content))
        respond(wire.UPLOADED if outcome is True else _refusal(outcome or _not_running()))

    services.upload_committer.submit(row, on_outcome)
    return True


async def answer_upload(services: Services, body: Body, transfer_id: int | None = None) -> bytes:
    try:
        if transfer_id is not None:
            return await serve_transfer(services, transfer_id, body)
        return await _serve(services, body)
    except (UploadRefused, OSError, TooManyVersions, UploadBusy, UploadGap, DatabaseAway) as error:
        return _refusal(error)


def _refusal(error: Exception) -> bytes:
    if isinstance(error, UploadRefused):
        return error.reply()
    if isinstance(error, TooManyVersions):
        return UploadRefused("this file has been uploaded too many times", permanent=True).reply()
    if isinstance(error, OSError):
        log_storage_error("store an upload", error)
    elif type(error) not in _TRANSIENT:
        log.error("an upload failed", exc_info=error)
    text = _TRANSIENT.get(type(error), "the project cannot store files just now")
    return UploadRefused(text, permanent=False).reply()


async def _serve(services: Services, body: Body) -> bytes:
    text, first_bytes = await read_header(body)
    old = await _old_upload(services, text)
    known = UploadName(b"", old.task, old.job_id, old.replica, old.number) if old else None
    header = wire.parse_header(text, known)
    if isinstance(header, SizeQuery):
        return wire.size_reply(await _held_bytes(services, header.name, old))
    if not _may_upload(services, header, old):
        raise UploadRefused("the upload certificate is not valid", permanent=True)
    chunks = read_file(body, first_bytes, header.nbytes - header.offset)
    try:
        if header.nbytes <= SMALL_BYTES and not header.offset:
            row = _small_upload(header.name, b"".join([chunk async for chunk in chunks]))
            if header.md5 not in ("", row.md5):
                raise _wrong_md5(header)
            is_stored = await services.upload_committer.commit(row)
        else:
            is_stored = await _store_streamed(services, header, chunks)
    except OSError:
        services.storage_watch.note_refusal(_output_key(header.name), header.nbytes - header.offset)
        raise
    if not is_stored:
        raise _not_running()
    return wire.UPLOADED


def _small_upload(name: UploadName, content: bytes) -> NewUpload:
    md5, sha256 = hashlib.md5(content).hexdigest(), hashlib.sha256(content).digest()
    return NewUpload(name.job_id, name.replica, name.number, name.task, md5, sha256, content)


async def _held_bytes(services: Services, name: UploadName, old: OldUpload | None) -> int:
    async with services.briefly_connected() as connection:
        held = await held_in_rows(connection, name)
    if held is not None:
        return held
    held = await in_upload_thread(services.files.held_bytes, _output_key(name))
    # What came from BOINC may be only the file's start, and a stored output cannot be resumed.
    return 0 if old and held == old.imported_bytes else held


async def _store_streamed(services: Services, header: UploadHeader, chunks: AsyncIterator[bytes]) -> bool:
    """The row comes first, so that no file is stored that retention does not know of."""
    name = header.name
    if not await services.upload_committer.commit(
        NewUpload(name.job_id, name.replica, name.number, name.task)
    ):
        async for _ in chunks:  # a client that is still sending would miss the answer and try for ever
            await asyncio.sleep(0)
        return False
    upload = await in_upload_thread(
        services.files.start_upload, _output_key(name), header.offset, header.nbytes
    )
    try:
        if not await receive_file(upload, chunks, header.nbytes - header.offset, header.md5):
            raise _wrong_md5(header)
        async with services.briefly_connected() as connection:
            if not await is_running(connection, name):
                return False
        # A report may still get ahead of it. That does no harm, since it replaces no file.
        await in_upload_thread(upload.publish)
        return True
    finally:
        await in_upload_thread(upload.close)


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


def _wrong_md5(header: UploadHeader) -> UploadRefused:
    # After a resumption the fault may lie in the earlier part, which has now been dropped.
    return UploadRefused("the file does not match its MD5", permanent=header.offset == 0)


def _output_key(name: UploadName) -> OutputKey:
    return OutputKey(name.job_id, name.replica, name.number)


def _not_running() -> UploadRefused:
    return UploadRefused("this file's task is no longer in progress", permanent=True)
