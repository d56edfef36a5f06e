"""Makes uploads durable, in batches. A row lock blocks each task's report until its file is in place."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from musterd.boinc.uploads import UploadName
from musterd.db.connections import Connection
from musterd.files.store import FileStore, OutputKey, Staged
from musterd.transfers.upload_rights import LOCK_SECONDS, lock_running_tasks

MAX_BATCH = 32  # each holds a descriptor while the batch is written


_Outcome = bool | OSError
"""Whether the task was running, or an error that affects only this file."""


def output_key(name: UploadName) -> OutputKey:
    return OutputKey(name.job_id, name.replica, name.number)


class UploadCommitter:
    """Its methods give True once the file is durable under its name, or False if its task is not running."""

    def __init__(
        self, files: FileStore, connected: Callable[[], AbstractAsyncContextManager[Connection]]
    ) -> None:
        self._files = files
        self._connected = connected
        self._waiting: list[tuple[tuple[UploadName, bytes], asyncio.Future[_Outcome]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def store(self, name: UploadName, content: bytes) -> bool:
        """Small files share their trips to a thread, their transaction and their folder's sync."""
        if self._files.is_local:  # a bucket gains nothing from a batch, and is slow for each file
            loop = asyncio.get_running_loop()
            self._waiting.append(((name, content), outcome := loop.create_future()))
            self._writer = self._writer or loop.create_task(self._store_waiting())
            if await outcome is True:
                return True
        return _result((await self._store_batch([(name, content)], wait=True))[0])

    async def publish(self, name: UploadName, staged: Staged) -> bool:
        return _result((await self._publish([name], [staged], wait=True))[0])

    async def _store_waiting(self) -> None:
        """Uploads that arrive while one batch is written form the next."""
        while self._waiting:
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            try:
                outcomes = await self._store_batch([upload for upload, _ in batch])
            except Exception as error:
                # Fail the waiting uploads too: they would only meet the same error later.
                batch, self._waiting = batch + self._waiting, []
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), outcome in zip(batch, outcomes, strict=True):
                    if not future.done():
                        future.set_result(outcome)
        self._writer = None

    async def _store_batch(
        self, batch: Sequence[tuple[UploadName, bytes]], wait: bool = False
    ) -> list[_Outcome]:
        outputs = [(output_key(name), content) for name, content in batch]
        staged = await asyncio.to_thread(self._files.stage_whole, outputs)
        outcomes: list[_Outcome] = [False] * len(batch)
        try:
            outcomes = await self._publish([name for name, _ in batch], staged, wait=wait)
        finally:
            for file, outcome in zip(staged, outcomes, strict=True):
                if outcome is not True:
                    await asyncio.to_thread(file.close)
        return outcomes

    async def _publish(
        self, names: list[UploadName], staged: Sequence[Staged], *, wait: bool
    ) -> list[_Outcome]:
        async with self._connected() as connection:
            in_time = partial(_publish_if, until=time.monotonic() + LOCK_SECONDS / 2)
            async with lock_running_tasks(connection, names, wait=wait) as running:
                outcomes = await asyncio.to_thread(list, map(in_time, running, staged))
                keys = [file.key for file, outcome in zip(staged, outcomes, strict=True) if outcome is True]
                # Awaited only once the locks are released, so that no report waits for the disk.
                syncing = asyncio.get_running_loop().run_in_executor(None, self._files.sync_outputs, keys)
        await syncing
        return outcomes


def _publish_if(is_running: bool, staged: Staged, until: float) -> _Outcome:
    if is_running and time.monotonic() > until:  # the lock may expire, and let the report in first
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
