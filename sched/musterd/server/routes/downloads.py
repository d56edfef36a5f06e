"""Inputs and programs. A client fails its tasks on any 4xx, so only a file that is truly gone gets one."""

from aiohttp import web

from musterd.server.services import SERVICES
from musterd.server.stored_files import send_file

routes = web.RouteTableDef()

# A name never stands for two contents.
_HEADERS = {
    "Cache-Control": "public, max-age=31536000, immutable",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
}


@routes.get("/download/{name}")
async def download(request: web.Request) -> web.StreamResponse:
    return await send_input(request, request.match_info["name"])


async def send_input(request: web.Request, name: str) -> web.StreamResponse:
    response = await send_file(request, request.app[SERVICES].files, name, _HEADERS)
    if response is None:
        raise web.HTTPNotFound
    return response
