"""Inputs and programs. A client fails its tasks on any 4xx, so only a file that is truly gone gets one."""

from aiohttp import web

from musterd.files.store import is_stored_name
from musterd.model.small_inputs import is_small_name
from musterd.transfers.imported_names import find_old_download
from musterd.transfers.send_content import send_content
from musterd.transfers.send_file import send_file
from musterd.web.services import SERVICES, DatabaseAway

routes = web.RouteTableDef()

# A name never stands for two contents.
HEADERS = {
    "Accept-Ranges": "bytes",
    "Cache-Control": "public, max-age=31536000, immutable",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
}


@routes.get("/download/{name}")
async def download(request: web.Request) -> web.StreamResponse:
    return await send_input(request, request.match_info["name"])


async def old_download(request: web.Request) -> web.StreamResponse:
    """In an imported project it takes the place of `download`, and knows BOINC's names too."""
    name = request.match_info["name"]
    if not (is_stored_name(name) or is_small_name(name)) and name.isprintable():
        try:
            async with request.app[SERVICES].briefly_connected() as connection:
                name = await find_old_download(connection, name) or name
        except DatabaseAway:
            raise web.HTTPServiceUnavailable from None
    return await send_input(request, name)


async def send_input(request: web.Request, name: str) -> web.StreamResponse:
    if is_small_name(name):
        answer = await request.app[SERVICES].input_cache.get(name)
        if isinstance(answer, bytes):
            return send_content(request, answer, name, HEADERS)
        return web.Response(status=answer)
    response = await send_file(request, request.app[SERVICES].files, name, HEADERS)
    if response is None:
        raise web.HTTPNotFound
    return response
