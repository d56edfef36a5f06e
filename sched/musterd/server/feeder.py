"""The feeder's process."""

import asyncio
import logging
import socket

from musterd.db.connections import open_pool
from musterd.db.sessions import DATABASE_ERRORS, KeyedSessions, raise_if_cancelled
from musterd.feeder.heartbeat import Heartbeat
from musterd.feeder.refill import Feeder
from musterd.files.open import open_files
from musterd.project.policy_watch import PolicyWatch
from musterd.server.context import ProcessContext
from musterd.transfers.storage_watch import StorageWatch
from musterd_ext.slots import SlotArray

log = logging.getLogger(__name__)


PASS_SECONDS = 0.01
DATABASE_SECONDS = 60.0
RETRY_SECONDS = 0.5


async def run(context: ProcessContext) -> None:
    slots = SlotArray.open(context.slots_path)
    feeder = Feeder(slots, context.project.settings, context.clock, PolicyWatch(context.project).current)
    heartbeat = Heartbeat(f"{socket.gethostname()}:{context.slots_path}")
    files = open_files(context.project)
    async with (
        open_pool(context.project, 2) as pool,
        # Here, since each machine has one feeder.
        StorageWatch(files, context.project.database_folder, pool, context.clock).watching(routinely=True),
    ):
        sessions, is_away = KeyedSessions(pool, DATABASE_SECONDS), False
        try:
            while True:
                try:
                    async with sessions.connection() as connection:
                        await feeder.run_pass(
                            connection, thorough=False, part=await heartbeat.part(connection)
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
            await sessions.close()
