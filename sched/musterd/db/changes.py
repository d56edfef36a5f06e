"""Tells the idle processes of every machine that something has changed, through LISTEN and NOTIFY.

A notice is only a hint to look now. Listeners also look by themselves, seldom, so a lost one loses nothing.
"""

import asyncio
import time
from contextlib import suppress

import asyncpg

from musterd.db.connections import Connection

CHANNEL = "musterd_change"
"""The triggers named `announce` notify it too."""


async def announce_change(connection: Connection) -> None:
    await connection.execute(f"NOTIFY {CHANNEL}")


class ChangeListener:
    def __init__(self) -> None:
        self._connection: Connection | None = None
        self.changed = asyncio.Event()
        """Set by each notice."""
        self._changed_at = time.monotonic()

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._changed_at

    async def listen_on(self, connection: Connection) -> None:
        """Costs nothing if it listens there already. A new connection counts as a change."""
        if connection is not self._connection:
            self.close()
            await connection.add_listener(CHANNEL, self.note_change)
            self._connection = connection
            self.note_change()

    def note_change(self, *notice: object) -> None:
        self._changed_at = time.monotonic()
        self.changed.set()

    def close(self) -> None:
        """Ends the connection, which would go on listening in its pool."""
        if self._connection is not None:
            with suppress(asyncpg.InterfaceError):  # the pool has taken it back
                self._connection.terminate()
            self._connection = None
