"""The base class of the backend's background tasks, and the loop that runs them."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from random import Random

from musterd.clock import Clock
from musterd.db.connections import Connection, Pool
from musterd.db.sessions import DATABASE_ERRORS, leased, raise_if_cancelled
from musterd.files.store import FileStore
from musterd.project.folder import Project

PAUSE_AFTER_ERROR = 1.0
DATABASE_SECONDS = 300.0
"""A step that takes longer is assumed to have lost its database connection."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackendContext:
    project: Project
    pool: Pool
    files: FileStore
    clock: Clock
    random: Random

    def connection(self) -> AbstractAsyncContextManager[Connection]:
        return leased(self.pool, DATABASE_SECONDS)


class BackgroundTask(ABC):
    def __init__(self, backend: BackendContext) -> None:
        self.backend = backend
        self.settings = backend.project.settings
        self.is_due = asyncio.Event()

    @abstractmethod
    async def step(self) -> float:
        """Does a bounded piece of work, and returns the seconds to sleep. It may fail at any point."""

    def next_due(self) -> str:
        """SQL for the time at which it next has work: NULL for never, 0 for now.

        A task that has such a query sleeps on after each pause, until `is_due` is set.
        """
        return ""

    @property
    def busy(self) -> bool:
        """It has work under way, and so is stepped whether or not more is due."""
        return False

    async def close(self) -> None:  # noqa: B027
        """Ends whatever it has started."""


async def run_forever(background_task: BackgroundTask) -> None:
    """Steps until cancelled. A failure, such as a database outage, is logged once however long it lasts."""
    name, failure = type(background_task).__name__, None
    try:
        while True:
            try:
                pause = await background_task.step()
            except Exception as error:
                raise_if_cancelled()
                if repr(error) != failure:
                    failure = repr(error)
                    is_outage = isinstance(error, DATABASE_ERRORS)
                    log.warning("%s will try again after %s", name, failure, exc_info=not is_outage)
                pause = PAUSE_AFTER_ERROR
            else:
                if failure:
                    log.info("%s works again", name)
                failure = None
            background_task.is_due.clear()
            await asyncio.sleep(pause)
            if pause and not failure and not background_task.busy and background_task.next_due():
                await background_task.is_due.wait()
    finally:
        await background_task.close()
