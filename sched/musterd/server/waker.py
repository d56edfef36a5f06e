"""Wakes the backend's sleeping tasks when they have work. One statement asks for all of them."""

import asyncio
import math
import time
from collections.abc import Sequence

from musterd.background import PAUSE_AFTER_ERROR, BackendContext, BackgroundTask
from musterd.db.changes import ChangeListener
from musterd.db.sessions import DATABASE_ERRORS, KeyedSessions, raise_if_cancelled

TICK_SECONDS = 0.05
BUSY_SECONDS = 0.1
QUIET_SECONDS = 1.0
"""How often it asks when no change is announced and nothing falls due."""
DATABASE_SECONDS = 30.0


async def wake_tasks(backend: BackendContext, tasks: Sequence[BackgroundTask]) -> None:
    """Runs until cancelled, and keeps one connection of the pool."""
    tasks = [task for task in tasks if task.next_due()]
    sessions, listener = KeyedSessions(backend.pool, DATABASE_SECONDS), ChangeListener()
    try:
        while True:
            try:
                async with sessions.connection() as connection:
                    await listener.listen_on(connection)
                    listener.changed.clear()
                    [row] = await connection.fetch("SELECT " + ", ".join(f"({t.next_due()})" for t in tasks))
            except DATABASE_ERRORS:
                raise_if_cancelled()
                for task in tasks:  # they log the outage
                    task.is_due.set()
                await asyncio.sleep(PAUSE_AFTER_ERROR)
                continue
            due_at = [math.inf if at is None else at for at in row.values()]
            ask_at, has_woken = time.monotonic() + QUIET_SECONDS, False
            while not has_woken and time.monotonic() < ask_at:
                now = backend.clock()  # read at each tick, since it may be set
                for task, at in zip(tasks, due_at, strict=True):
                    if at <= now:
                        task.is_due.set()
                        has_woken = True
                await asyncio.sleep(BUSY_SECONDS if has_woken else TICK_SECONDS)
                if listener.changed.is_set():
                    break
    finally:
        listener.close()
        await sessions.close()
