"""Gives uploads their names while their tasks are kept from being reported, many at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Generic, TypeVar

from musterd.boinc.uploads import UploadName
from musterd.db.connections import Connection
from musterd.files.store import FileStore, OutputKey, Staged
from musterd.transfers.upload_rights import KEPT_SECONDS, kept_running

LARGEST_GROUP = 32  # each holds a descriptor while the group is written

T = TypeVar("T")

_Outcome = bool | OSError
"""Whether the task was running, or the trouble that this file alone met."""


def output_key(name: UploadName) -> OutputKey:
    return OutputKey(name.job_id, name.replica, name.number)


class UploadCommitter:
    """Its methods give True once the file is durable under its name, or False if its task is not running."""

    def __init__(
        self, files: FileStore, connected: Callable[[], AbstractAsyncContextManager[Connection]]
    ) -> None:
        self._files = files
        self._connected = connected
        self._small = _Groups(self._store_group)

    async def store(self, name: UploadName, content: bytes) -> bool:
        """Small files share their trips to a thread, their transaction and their folder's sync."""
        # A bucket has nothing to share, and takes long over each file.
        if self._files.is_local and await self._small.join((name, content)) is True:
            return True
        return _result((await self._store_group([(name, content)], wait=True))[0])

    async def publish(self, name: UploadName, staged: Staged) -> bool:
        return _result((await self._publish([name], [staged], wait=True))[0])

    async def _store_group(
        self, group: Sequence[tuple[UploadName, bytes]], wait: bool = False
    ) -> list[_Outcome]:
        outputs = [(output_key(name), content) for name, content in group]
        staged = await asyncio.to_thread(self._files.stage_whole, outputs)
        outcomes: list[_Outcome] = [False] * len(group)
        try:
            outcomes = await self._publish([name for name, _ in group], staged, wait=wait)
        finally:
            for file, outcome in zip(staged, outcomes, strict=True):
                if outcome is not True:
                    await asyncio.to_thread(file.close)
        return outcomes

    async def _publish(
        self, names: list[UploadName], staged: Sequence[Staged], *, wait: bool
    ) -> list[_Outcome]:
        async with self._connected() as connection:
            in_time = partial(_publish_if, until=time.monotonic() + KEPT_SECONDS / 2)
            async with kept_running(connection, names, wait=wait) as running:
                outcomes = await asyncio.to_thread(list, map(in_time, running, staged))
                keys = [file.key for file, outcome in zip(staged, outcomes, strict=True) if outcome is True]
                # Awaited only once the tasks are let go, so that no report waits for the disk.
                syncing = asyncio.get_running_loop().run_in_executor(None, self._files.sync_outputs, keys)
        await syncing
        return outcomes


def _publish_if(is_running: bool, staged: Staged, until: float) -> _Outcome:
    if is_running and time.monotonic() > until:  # its lock may lapse, and its report then get ahead
        return TimeoutError("the storage is too slow")
    try:
        if is_running:
            staged.publish()
    except OSError as error:
        return error
    return is_running


def _result(outcome: _Outcome) -> bool:
    if isinstance(outcome, OSError):
        raise outcome
    return outcome


class _Groups(Generic[T]):
    """Those that arrive during one group form the next."""

    def __init__(self, handle: Callable[[Sequence[T]], Awaitable[list[_Outcome]]]) -> None:
        self._handle = handle
        self._waiting: list[tuple[T, asyncio.Future[_Outcome]]] = []
        self._working: asyncio.Task[None] | None = None

    def join(self, member: T) -> asyncio.Future[_Outcome]:
        loop = asyncio.get_running_loop()
        self._waiting.append((member, answer := loop.create_future()))
        self._working = self._working or loop.create_task(self._work())
        return answer

    async def _work(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:LARGEST_GROUP], self._waiting[LARGEST_GROUP:]
            try:
                outcomes = await self._handle([member for member, _ in group])
            except Exception as error:
                # The rest would only wait their turn to meet the same trouble.
                group, self._waiting = group + self._waiting, []
                for _, answer in group:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for (_, answer), outcome in zip(group, outcomes, strict=True):
                    if not answer.done():
                        answer.set_result(outcome)
        self._working = None
