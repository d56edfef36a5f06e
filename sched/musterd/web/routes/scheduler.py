"""The scheduler's route, for requests that the acceptor hands over: large ones, and those sent in parts."""

import asyncio

from aiohttp import StreamReader, web

from musterd.clock import HOUR
from musterd.scheduler.admission import Scheduler
from musterd.transfers.pace import Pace
from musterd.web.services import SERVICES

MAX_ARRIVING_BYTES = 2**27
"""The total size of the bodies that a worker is reading."""
MAX_DISCARDED_BYTES = 2**30


class LargeRequests:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._limit = scheduler, scheduler.max_request_bytes
        self._bytes_left = max(MAX_ARRIVING_BYTES, 2 * self._limit)

    async def answer(self, request: web.Request) -> bytes:
        scheduler, size = self._scheduler, request.content_length or 0
        try:
            body = None
            if size <= self._limit + MAX_DISCARDED_BYTES:
                body, size = await self._read(request.content, is_wanted=size <= self._limit)
        except (OSError, web.RequestPayloadError):
            return scheduler.refuse("The request did not arrive whole.")
        if size > self._limit:
            text = (
                f"The request is larger than this project's limit of {self._limit / 2**20:.0f} MB. "
                "Set max_tasks_reported in cc_config.xml to report fewer tasks at a time."
            )
            return scheduler.refuse(text, HOUR)
        if body is None:
            return scheduler.turn_away()
        master_url = request.app[SERVICES].master_url(request.headers.get("Host", ""))
        return await scheduler.handle(body, master_url.encode())

    async def _read(self, content: StreamReader, *, is_wanted: bool) -> tuple[bytes | None, int]:
        """The body and its size. One that does not fit is still read: a client listens only afterwards."""
        body = bytearray()  # a list would take many times the size of a body that comes byte by byte
        loop = asyncio.get_running_loop()
        size, pace = 0, Pace(loop.time())
        try:
            while size <= self._limit + MAX_DISCARDED_BYTES:
                async with asyncio.timeout_at(pace.deadline):
                    chunk = await content.readany()
                if not chunk:
                    break
                size += len(chunk)
                pace.advance(len(chunk), loop.time())
                if is_wanted := is_wanted and size <= self._limit and len(chunk) <= self._bytes_left:
                    self._bytes_left -= len(chunk)
                    body += chunk
                else:
                    self._bytes_left += len(body)
                    body.clear()
        finally:
            self._bytes_left += len(body)
        return bytes(body) if is_wanted else None, size


LARGE_REQUESTS = web.AppKey("large_requests", LargeRequests)

routes = web.RouteTableDef()


@routes.post("/cgi")
async def schedule(request: web.Request) -> web.Response:
    return web.Response(body=await request.app[LARGE_REQUESTS].answer(request), content_type="text/xml")
