"""What a route can see of the project's state and its machine's workers, as `request.app[LIVE]`."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from musterd.web.services import SERVICES
from musterd.web.snapshot_cache import SnapshotCache
from musterd_ext.counters import Counters
from musterd_ext.slots import SlotArray


class Live(NamedTuple):
    counters: Counters
    slots: SlotArray
    snapshots: SnapshotCache


LIVE = web.AppKey("live", Live)


def watch(app: web.Application, counters: Counters, slots: SlotArray) -> None:
    """The counters are sampled each second, so that a plot has history when it is opened."""

    async def sample() -> None:
        while True:
            counters.sample(int(time.time() * 1000))
            await asyncio.sleep(1.02 - time.time() % 1)

    async def sampling(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(sample())
        yield
        task.cancel()
        await app[LIVE].snapshots.close()

    app[LIVE] = Live(counters, slots, SnapshotCache(app[SERVICES]))
    app.cleanup_ctx.append(sampling)
