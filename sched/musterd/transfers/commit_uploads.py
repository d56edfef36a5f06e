"""Commits the rows of uploads in groups. Those that arrive during one group's commit form the next."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from itertools import islice
from pathlib import Path
from typing import Any

from musterd.db.connections import Connection
from musterd.files.free_space import require_database_room
from musterd.transfers.add_uploads import NewUpload, add_first_uploads, add_upload

LARGEST_GROUP = 256
_LEASE_SECONDS = 0.1
"""Groups share a connection and a look at the disk for so long, since both are costly."""

Outcome = bool | Exception
"""True once the row is committed, and False if its task is not running."""
OnOutcome = Callable[[Outcome], object]
_Waiting = tuple[NewUpload, OnOutcome]


class UploadCommitter:
    def __init__(
        self, connected: Callable[[], AbstractAsyncContextManager[Connection]], database_folder: Path
    ) -> None:
        self._connected, self._database_folder = connected, database_folder
        self._waiting: dict[tuple[int, int, int], _Waiting] = {}
        self._is_committing = False
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, upload: NewUpload, on_outcome: OnOutcome) -> None:
        """`on_outcome` is called once, and never before this returns."""
        if (output := upload[:3]) in self._waiting:
            self._start(self._commit_alone(upload, on_outcome))
            return
        self._waiting[output] = upload, on_outcome
        if not self._is_committing:
            self._is_committing = True
            self._start(self._commit_groups())

    async def commit(self, upload: NewUpload) -> bool:
        """False if its task is not running."""
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.submit(upload, lambda outcome: None if future.done() else future.set_result(outcome))
        if isinstance(outcome := await future, Exception):
            raise outcome
        return outcome

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _commit_groups(self) -> None:
        group: list[_Waiting] = []
        try:
            while self._waiting:
                require_database_room(self._database_folder)
                async with self._connected() as connection:
                    until = time.monotonic() + _LEASE_SECONDS
                    while self._waiting and time.monotonic() < until:
                        group = [
                            self._waiting.pop(output)
                            for output in sorted(islice(self._waiting, LARGEST_GROUP))
                        ]
                        left_out = await add_first_uploads(connection, [upload for upload, _ in group])
                        committed, group = group, []
                        self._answer(committed, set(left_out))
                        await asyncio.sleep(0)  # requests that have arrived meanwhile join the next group
        except Exception as error:
            # The next groups would only wait their turn to meet the same error.
            group, self._waiting = [*group, *self._waiting.values()], {}
            for _, on_outcome in group:
                on_outcome(error)
        finally:
            self._is_committing = False

    def _answer(self, group: list[_Waiting], left_out: set[int]) -> None:
        for position, (upload, on_outcome) in enumerate(group):
            if position in left_out:
                self._start(self._commit_alone(upload, on_outcome))
            else:
                on_outcome(True)

    async def _commit_alone(self, upload: NewUpload, on_outcome: OnOutcome) -> None:
        outcome: Outcome
        try:
            require_database_room(self._database_folder)
            async with self._connected() as connection:
                outcome = await add_upload(connection, upload)
        except Exception as error:
            outcome = error
        on_outcome(outcome)
