"""The feeder's process."""

import asyncio
import logging
import socket
import time

from musterd.db.changes import ChangeListener, announce_change
from musterd.db.connections import Connection, open_pool
from musterd.db.sessions import DATABASE_ERRORS, KeyedSessions, raise_if_cancelled
from musterd.feeder.heartbeat import Heartbeat
from musterd.feeder.refill import Feeder
from musterd.files.open import open_files
from musterd.project.policy_watch import PolicyWatch
from musterd.scheduler.meter import BATCHES
from musterd.server.context import ProcessContext
from musterd.transfers.storage_watch import StorageWatch
from musterd_ext.counters import Counters
from musterd_ext.slots import SlotArray

log = logging.getLogger(__name__)


PASS_SECONDS = 0.01
DATABASE_SECONDS = 60.0
RETRY_SECONDS = 0.5
ANNOUNCE_SECONDS = 0.1
IDLE_AFTER_SECONDS = 3.0
"""Long enough for each of the feeder's periodic steps to run once more."""


class _RequestAnnouncer:
    """Tells all machines that this one's workers have written, which spares requests a statement."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._batches, self._announced_at = 0, float("-inf")

    async def announce(self, connection: Connection) -> None:
        if time.monotonic() - self._announced_at < ANNOUNCE_SECONDS:
            return
        if (batches := self._counters.totals()[BATCHES]) != self._batches:
            await announce_change(connection)
            self._batches, self._announced_at = batches, time.monotonic()


async def run(context: ProcessContext) -> None:
    slots = SlotArray.open(context.slots_path)
    policy = PolicyWatch(context.project, saves=True)
    feeder = Feeder(slots, context.project.settings, context.clock, policy.current)
    heartbeat = Heartbeat(f"{socket.gethostname()}:{context.slots_path}")
    files = open_files(context.project)
    async with (
        open_pool(context.project, 2) as pool,
        # Here, since each machine has one feeder.
        StorageWatch(files, context.project.database_folder, pool, context.clock).watching(routinely=True),
    ):
        sessions, is_away = KeyedSessions(pool, DATABASE_SECONDS), False
        changes, requests = ChangeListener(), _RequestAnnouncer(context.counters)
        try:
            while True:
                try:
                    async with sessions.connection() as connection:
                        await changes.listen_on(connection)
                        await requests.announce(connection)
                        await feeder.run_pass(
                            connection,
                            thorough=False,
                            part=await heartbeat.part(connection),
                            idle=changes.quiet_seconds > IDLE_AFTER_SECONDS,
                        )
                    is_away = False
                except DATABASE_ERRORS as error:
                    raise_if_cancelled()
                    if not is_away:
                        log.warning(
                            "the database is away (%s: %s); trying again", type(error).__name__, error
                        )
                    is_away = True
                await asyncio.sleep(RETRY_SECONDS if is_away else PASS_SECONDS)
        finally:
            changes.close()
            await sessions.close()
