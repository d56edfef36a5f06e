"""Tells a feeder which partition of the waiting jobs is its own, by counting the live feeders.

A session-level lock would not do: a machine that is cut off keeps it until TCP times out.
"""

import asyncio
import time

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.dispatch.partitions import WHOLE, Part

BEAT_SECONDS = 0.5
ALIVE_SECONDS = 3

_NOW = "extract(epoch FROM now())::float8"
_BEAT = f"""
WITH beat AS (
    INSERT INTO feeder VALUES ($1, {_NOW}) ON CONFLICT (name) DO UPDATE SET seen_at = excluded.seen_at
), forgotten AS (
    DELETE FROM feeder WHERE name = ANY (ARRAY(
        SELECT name FROM feeder WHERE name <> $1 AND seen_at < {_NOW} - {DAY} FOR UPDATE SKIP LOCKED
    ))
)
SELECT count(*) FILTER (WHERE name < $1), count(*) + 1, extract(epoch FROM clock_timestamp())::float8
FROM feeder WHERE name <> $1 AND seen_at > {_NOW} - {ALIVE_SECONDS}
"""
_LAST_BEAT = f"SELECT max(seen_at) FROM feeder WHERE seen_at > {_NOW} - {ALIVE_SECONDS}"


async def any_feeder_lives(connection: Connection) -> bool:
    """On any machine. A recent beat proves nothing until another follows it."""
    first = last = await connection.fetchval(_LAST_BEAT)
    while last is not None and last == first:
        await asyncio.sleep(BEAT_SECONDS)
        last = await connection.fetchval(_LAST_BEAT)
    return last is not None


class Heartbeat:
    def __init__(self, name: str) -> None:
        self._name = name
        self._assigned = WHOLE
        self._beat_at, self._database_time = float("-inf"), 0.0

    async def part(self, connection: Connection) -> Part:
        """Between beats it follows the database's clock, so that all feeders change parts together."""
        if time.monotonic() - self._beat_at >= BEAT_SECONDS:
            [(number, feeders, self._database_time)] = await connection.fetch(_BEAT, self._name)
            self._assigned, self._beat_at = Part(number, feeders), time.monotonic()
        return self._assigned.at(self._database_time + time.monotonic() - self._beat_at)
