"""The routes for Prometheus, load balancers and service managers."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from musterd.accounts.api_tokens import find_token, secret_digest
from musterd.clock import HOUR
from musterd.files.faults import list_faults
from musterd.monitoring.snapshots import JOBS, LOADS, PEOPLE
from musterd.web.console.access import bearer_of
from musterd.web.live_state import LIVE
from musterd.web.metrics import Scrape
from musterd.web.services import SERVICES, DatabaseAway, Services

PROBE_SECONDS = 3.0
FEEDER_SECONDS = 60.0
TRUST_SECONDS = HOUR
"""While the database is away, a token is accepted for this long after it was last checked."""

routes = web.RouteTableDef()

_checked_at: dict[bytes, float] = {}
_UNCACHED = {"Cache-Control": "no-store"}


@routes.get("/healthz")
async def health(request: web.Request) -> web.Response:
    return web.Response(text="ok\n", headers=_UNCACHED)


@routes.get("/readyz")
async def readiness(request: web.Request) -> web.Response:
    try:
        async with asyncio.timeout(PROBE_SECONDS), request.app[SERVICES].briefly_connected() as connection:
            await connection.execute("SELECT")
    except (DatabaseAway, TimeoutError):
        raise web.HTTPServiceUnavailable(text="the database does not answer\n", headers=_UNCACHED) from None
    queues_scanned_at = request.app[LIVE].slots.queues_scanned_at
    if queues_scanned_at <= 0 or time.monotonic() - queues_scanned_at > FEEDER_SECONDS:
        raise web.HTTPServiceUnavailable(text="the feeder is not filling the slots\n", headers=_UNCACHED)
    return web.Response(text="ready\n", headers=_UNCACHED)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    services, live = request.app[SERVICES], request.app[LIVE]
    scrape = Scrape(live, services.clock(), database_up=False)
    if await _admit(services, bearer_of(request)):
        with suppress(DatabaseAway):
            read = live.snapshots.read_recent
            snapshots = await asyncio.gather(read(JOBS), read(LOADS), read(PEOPLE))
            async with services.briefly_connected() as connection:
                faults = await list_faults(connection)
            scrape = Scrape(live, services.clock(), True, *snapshots, storage_faults=len(faults))
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    body = await asyncio.to_thread(encode, scrape)
    return web.Response(body=body, headers={"Content-Type": content_type, **_UNCACHED})


async def _admit(services: Services, secret: str) -> bool:
    """Raises unless it is an operator's token. Returns whether the database answered."""
    key = secret_digest(secret)
    try:
        async with asyncio.timeout(PROBE_SECONDS), services.briefly_connected() as connection:
            token = await find_token(connection, secret)
    except (DatabaseAway, TimeoutError):
        if key in _checked_at and time.monotonic() - _checked_at[key] < TRUST_SECONDS:
            return False
        raise web.HTTPServiceUnavailable(text="cannot check the token: the database is away\n") from None
    if token is None:
        _checked_at.pop(key, None)
        text = "send `Authorization: Bearer TOKEN`; `musterd token add` makes one\n"
        raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
    if token.owner is not None:
        raise web.HTTPForbidden(text="the metrics need an operator's token: one made without --owner\n")
    _checked_at[key] = time.monotonic()
    return True
