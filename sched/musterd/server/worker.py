"""A worker: answers every HTTP request that it accepts from the shared socket."""

import asyncio
import gc
import random
from contextlib import AsyncExitStack

from aiohttp import web

from musterd.db.connections import open_pool
from musterd.files.open import open_files
from musterd.project.keys import Keys
from musterd.scheduler.admission import CONNECTIONS, Scheduler
from musterd.server.context import ProcessContext
from musterd.server.http.acceptor import Acceptor
from musterd.server.http.limits import ConnectionLimiter, tune_connections
from musterd.server.http.transfers import Transfers
from musterd.web.live_state import watch
from musterd.web.routes.scheduler import LARGE_REQUESTS, LargeRequests
from musterd.web.routing import mount, prefixes
from musterd.web.services import SERVICES, Services
from musterd_ext.slots import SlotArray

ROUTE_CONNECTIONS = 6
DRAIN_SECONDS = 15.0
DOWNLOAD_DRAIN_SECONDS = 5.0
KEEP_ALIVE_SECONDS = 65.0


async def run(context: ProcessContext) -> None:
    project = context.project
    keys = Keys.load(project.keys_folder)
    async with AsyncExitStack() as stack:
        pool = await stack.enter_async_context(open_pool(project, ROUTE_CONNECTIONS))
        rpc_pool = await stack.enter_async_context(open_pool(project, CONNECTIONS))
        slots = SlotArray.open(context.slots_path)
        scheduler = Scheduler(
            project, rpc_pool, slots, keys, context.clock, random.Random(), counters=context.counters
        )
        stack.push_async_callback(scheduler.close)

        limiter = ConnectionLimiter()
        app = web.Application(middlewares=[limiter.watch])
        app[SERVICES] = services = Services(project, pool, context.clock, open_files(project), keys)
        await stack.enter_async_context(services.storage_watch.watching(routinely=False))
        app[LARGE_REQUESTS] = LargeRequests(scheduler)
        watch(app, context.counters, slots)
        mount(app, project.settings.server)
        runner = web.AppRunner(
            app,
            access_log=None,  # password hashes travel in query strings
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            shutdown_timeout=DOWNLOAD_DRAIN_SECONDS,
        )
        await runner.setup()
        transfers = Transfers(services, limiter)
        stack.push_async_callback(
            lambda: asyncio.gather(runner.cleanup(), transfers.close(DOWNLOAD_DRAIN_SECONDS))
        )
        assert runner.server is not None

        acceptor = Acceptor(
            context.listener,
            scheduler,
            transfers,
            limiter.transfers(runner.server),
            services.master_url,
            prefixes(project.settings.server),
        )
        stack.push_async_callback(limiter.drain, acceptor.drain, DRAIN_SECONDS)
        tune_connections(context.listener)
        gc.freeze()
        gc.set_threshold(20_000)  # a batch makes thousands of short-lived objects, and hardly a cycle
        await acceptor.serve()
