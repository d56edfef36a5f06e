"""Gives uploads their names while their tasks are kept from being reported, many at a time."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from musterd.protocol.uploads import UploadName
from musterd.store.database import Connection
from musterd.store.files import FileStore, Staged
from musterd.store.uploads import kept_running

LARGEST_GROUP = 64

_Entry = tuple[UploadName, Staged]


class Publisher:
    """Those that arrive during one group form the next, and share its transaction and its syncs."""

    def __init__(
        self, files: FileStore, connected: Callable[[], AbstractAsyncContextManager[Connection]]
    ) -> None:
        self._files = files
        self._connected = connected
        self._waiting: list[tuple[_Entry, asyncio.Future[bool]]] = []
        self._working: asyncio.Task[None] | None = None

    async def publish(self, name: UploadName, staged: Staged) -> bool:
        """True once the file is durable under its name. False if its task is not running."""
        if self._files.is_local:  # a bucket has nothing to share, and takes long over each
            loop = asyncio.get_running_loop()
            self._waiting.append(((name, staged), published := loop.create_future()))
            self._working = self._working or loop.create_task(self._work())
            if await published:
                return True
        return (await self._publish([(name, staged)], wait=True))[0]

    async def _work(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:LARGEST_GROUP], self._waiting[LARGEST_GROUP:]
            try:
                outcomes = await self._publish([entry for entry, _ in group], wait=False)
            except Exception as error:
                # The rest would only wait their turn to meet the same trouble.
                group, self._waiting = group + self._waiting, []
                for _, published in group:
                    if not published.done():
                        published.set_exception(error)
            else:
                for (_, published), outcome in zip(group, outcomes, strict=True):
                    if not published.done():
                        published.set_result(outcome)
        self._working = None

    async def _publish(self, group: Sequence[_Entry], *, wait: bool) -> list[bool]:
        loop = asyncio.get_running_loop()
        names = [name for name, _ in group]
        async with self._connected() as connection, kept_running(connection, names, wait=wait) as running:
            kept = [staged for (_, staged), is_kept in zip(group, running, strict=True) if is_kept]
            failed = await loop.run_in_executor(None, _publish_each, kept, wait)
        outcomes = [
            is_kept and staged not in failed for (_, staged), is_kept in zip(group, running, strict=True)
        ]
        keys = [staged.key for (_, staged), is_done in zip(group, outcomes, strict=True) if is_done]
        await loop.run_in_executor(None, self._files.sync_outputs, keys)
        return outcomes


def _publish_each(group: Sequence[Staged], is_last_try: bool) -> list[Staged]:
    """Returns those that failed, so that one file's trouble is not the whole group's."""
    failed = []
    for staged in group:
        try:
            staged.publish()
        except OSError:
            if is_last_try:
                raise
            failed.append(staged)
    return failed
