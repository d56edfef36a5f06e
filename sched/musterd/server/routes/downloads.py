"""Inputs and programs. A client fails its tasks on any 4xx, so only a file that is truly gone gets one."""

import asyncio
from http import HTTPStatus

from aiohttp import web

from musterd.server.services import SERVICES

routes = web.RouteTableDef()

# A name never stands for two contents.
_HEADERS = {
    "Cache-Control": "public, max-age=31536000, immutable",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
}


class _StoredFile(web.FileResponse):
    def set_status(self, status: int, reason: str | None = None) -> None:
        """aiohttp answers 403 or 404 to any failure to open a file, even a lack of descriptors."""
        cannot_open = status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        if cannot_open:
            self.headers["Cache-Control"] = "no-store"
        super().set_status(HTTPStatus.SERVICE_UNAVAILABLE if cannot_open else status, reason)


@routes.get("/download/{name}")
async def download(request: web.Request) -> web.StreamResponse:
    path = request.app[SERVICES].files.input_path(request.match_info["name"])
    if path is None:
        raise web.HTTPNotFound
    try:
        await asyncio.to_thread(path.stat)
    except FileNotFoundError:
        raise web.HTTPNotFound from None
    except OSError:
        raise web.HTTPServiceUnavailable from None
    return _StoredFile(path, headers=_HEADERS)
