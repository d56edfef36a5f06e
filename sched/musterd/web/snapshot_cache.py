"""Hands out the stored snapshots, and renews those that are due. With no reader, nothing is counted."""

import asyncio
import logging
import time
from typing import Any, TypeVar

from musterd.db.cached_results import Snapshot
from musterd.db.sessions import DATABASE_ERRORS
from musterd.monitoring.snapshots import Topic, load_snapshot, take_snapshot
from musterd.web.services import Services

BRIEF_SECONDS = 0.1
"""A snapshot that is done within this time is waited for."""
WAIT_SECONDS = 8.0
MAX_AGE_SECONDS = 600.0
QUERY_SECONDS = 300.0

T = TypeVar("T")

log = logging.getLogger(__name__)


class SnapshotCache:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._lock = asyncio.Lock()  # so that snapshots hold one of the pool's connections at most

    async def read(self, topic: Topic[T]) -> Snapshot[T] | None:
        """Returns quickly, perhaps with a stale snapshot. None if the first snapshot is still being taken."""
        snapshot = await self._load(topic)
        if snapshot is None or snapshot.is_due(self._services.clock()):
            renewal = self._renewal(topic)
            if snapshot is None or snapshot.took < BRIEF_SECONDS:
                await asyncio.wait([renewal], timeout=BRIEF_SECONDS)
            if renewal.done():
                snapshot = await self._load(topic)
        return snapshot

    async def read_recent(self, topic: Topic[T]) -> Snapshot[T] | None:
        """For programs, which will not look again soon: waits for a snapshot that replaces a very old one."""
        until = time.monotonic() + WAIT_SECONDS
        while True:
            snapshot, now = await self.read(topic), self._services.clock()
            is_recent = snapshot and not (snapshot.is_due(now) and now - snapshot.taken_at > MAX_AGE_SECONDS)
            if is_recent or time.monotonic() > until:
                return snapshot
            await asyncio.sleep(BRIEF_SECONDS)

    async def close(self) -> None:
        for task in self._under_way.values():
            task.cancel()
        await asyncio.gather(*self._under_way.values(), return_exceptions=True)

    async def _load(self, topic: Topic[T]) -> Snapshot[T] | None:
        async with self._services.briefly_connected() as connection:
            return await load_snapshot(connection, topic)

    def _renewal(self, topic: Topic[Any]) -> asyncio.Task[None]:
        if topic.name not in self._under_way or self._under_way[topic.name].done():
            self._under_way[topic.name] = asyncio.create_task(self._renew(topic))
        return self._under_way[topic.name]

    async def _renew(self, topic: Topic[Any]) -> None:
        try:
            async with (
                self._lock,
                asyncio.timeout(QUERY_SECONDS),
                self._services.pool.acquire() as connection,
            ):
                await take_snapshot(connection, topic, self._services.clock())
        except DATABASE_ERRORS as error:
            log.warning("cannot count the %s: %r", topic.name, error)
