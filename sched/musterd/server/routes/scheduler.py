"""The scheduler's route, for the requests that the front hands over: large ones, and those sent in parts."""

import asyncio

from aiohttp import web

from musterd.clock import HOUR
from musterd.server.scheduler import Scheduler
from musterd.server.services import SERVICES

STALL_SECONDS = 60
MAX_DISCARDED_BYTES = 2**30

SCHEDULER = web.AppKey("scheduler", Scheduler)

routes = web.RouteTableDef()


@routes.post("/cgi")
async def schedule(request: web.Request) -> web.Response:
    scheduler = request.app[SCHEDULER]
    limit = scheduler.max_request_bytes
    try:
        body = await _read_body(request, limit)
    except (OSError, web.RequestPayloadError):
        reply = scheduler.refuse("The request did not arrive whole.")
    else:
        if body is None:
            text = (
                f"The request is larger than this project's limit of {limit / 2**20:.0f} MB. "
                "Set max_tasks_reported in cc_config.xml to report fewer tasks at a time."
            )
            reply = scheduler.refuse(text, HOUR)
        else:
            master_url = request.app[SERVICES].master_url(request.headers.get("Host", ""))
            reply = await scheduler.handle(body, master_url.encode())
    return web.Response(body=reply, content_type="text/xml")


async def _read_body(request: web.Request, limit: int) -> bytes | None:
    """None if it is too large. It is still read, since a client listens only afterwards."""
    if (request.content_length or 0) > limit + MAX_DISCARDED_BYTES:
        return None
    chunks, size = [], 0
    fits = (request.content_length or 0) <= limit
    while size <= limit + MAX_DISCARDED_BYTES:
        async with asyncio.timeout(STALL_SECONDS):
            chunk = await request.content.readany()
        if not chunk:
            break
        size += len(chunk)
        if fits := fits and size <= limit:
            chunks.append(chunk)
    return b"".join(chunks) if fits else None
