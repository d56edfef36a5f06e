"""Sends a stored file, or the range of it that was asked for."""

import asyncio
import logging
import time
from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web

from musterd.files.store import CHUNK_BYTES, FileKey, FileStore

LOG_INTERVAL = 60

log = logging.getLogger(__name__)
_logged_at: dict[str, float] = {}


def log_storage_error(what: str, error: OSError) -> None:
    """Once a minute at most: when storage fails, it fails for every host."""
    now = time.monotonic()
    if now - _logged_at.get(what, float("-inf")) >= LOG_INTERVAL:
        _logged_at[what] = now
        log.warning("cannot %s: %s", what, error)


class _LocalFile(web.FileResponse):
    def set_status(self, status: int, reason: str | None = None) -> None:
        """aiohttp answers 403 or 404 to any failure to open a file, even a lack of descriptors."""
        cannot_open = status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        if cannot_open:
            self.headers["Cache-Control"] = "no-store"
        super().set_status(HTTPStatus.SERVICE_UNAVAILABLE if cannot_open else status, reason)


async def send_file(
    request: web.Request, files: FileStore, file: FileKey, headers: Mapping[str, str]
) -> web.StreamResponse | None:
    """None if the file is not stored. Any storage error is a 503."""
    try:
        stored = await asyncio.to_thread(files.stat, file)
    except OSError as error:
        log_storage_error("read a stored file", error)
        return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE)
    if stored is None:
        return None
    if files.is_local:
        return _LocalFile(files.path(file), headers=headers)
    return await _relay(request, files, file, stored.nbytes, headers)


async def _relay(
    request: web.Request, files: FileStore, file: FileKey, nbytes: int, headers: Mapping[str, str]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={**headers, "Accept-Ranges": "bytes"})
    start, stop = 0, nbytes
    if "Range" in request.headers:
        try:
            start, stop, _ = request.http_range.indices(nbytes)
        except ValueError:
            start = stop
        if start >= stop:
            refusal = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            return web.Response(status=refusal, headers={"Content-Range": f"bytes */{nbytes}"})
        response.set_status(HTTPStatus.PARTIAL_CONTENT)
        response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{nbytes}"
    response.content_length = stop - start
    for position in range(start, stop, CHUNK_BYTES) if request.method != "HEAD" else ():
        try:
            chunk = await asyncio.to_thread(files.read, file, position, min(position + CHUNK_BYTES, stop))
        except OSError as error:
            log_storage_error("read a stored file", error)
            if not response.prepared:
                return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE)
            response.force_close()  # the client sees a short file, and resumes
            break
        try:
            await response.prepare(request)
            await response.write(chunk)
        except ConnectionError:
            break
    return response
