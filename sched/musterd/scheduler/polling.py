"""Chooses when hosts should call again. Otherwise one that got no work stays away for up to a day."""

import random

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.dispatch.polls import poll_interval
from musterd.settings.dispatch import DispatchSettings

WHILE_BUSY = 60.0  # a host with enough work asks by itself, unless a task fails
REFRESH_SECONDS = 10.0

_SPREAD = 0.25  # so that hosts which came back together after an outage do not stay together
_SAMPLED_PAGES = 128
# The fleet is the largest n such that n hosts have called within three of the intervals that n gives,
# and ten minutes. So hosts that have left soon stop counting.
_FLEET = f"""
WITH sample AS MATERIALIZED (
    SELECT least(1, {_SAMPLED_PAGES} * 8192.0 / greatest(1, pg_relation_size('host_state')))::float8 AS share
), ranked AS (
    SELECT $1 - rpc_at AS age, row_number() OVER (ORDER BY rpc_at DESC) / (TABLE sample) AS hosts
    FROM host_state TABLESAMPLE SYSTEM (100 * (TABLE sample)) WHERE $3 OR rpc_at > $1 - {30 * DAY}::float8
)
SELECT coalesce(max(hosts), 0) FROM ranked WHERE $3 OR age <= 600 + 3 * hosts / $2::float8
"""


class Polling:
    """One worker's. It says 0 while `next_rpc_delay` is fixed, or polling is off."""

    def __init__(self, settings: DispatchSettings, rng: random.Random) -> None:
        self._rate = 0.0 if settings.next_rpc_delay or settings.ended else settings.max_polls_per_second
        self._least = 1.01 * settings.min_sendwork_interval + 1
        # Requests that skip the database leave no time there, so every known host counts.
        self._counts_all = settings.nowork_skip or settings.dont_send_jobs
        self._rng = rng
        self._interval = 0.0
        self._refreshed_at = float("-inf")
        self.busy_seconds = 0.0
        """Spent on batches since the last refresh."""

    async def refresh(self, connection: Connection, now: float) -> None:
        elapsed = abs(now - self._refreshed_at)
        if elapsed >= REFRESH_SECONDS and self._rate:
            load, self.busy_seconds, self._refreshed_at = self.busy_seconds / elapsed, 0.0, now
            hosts = await connection.fetchval(_FLEET, now, self._rate, self._counts_all)
            self._interval = max(self._least, poll_interval(hosts, self._rate, load))

    def delay(self, is_busy: bool = False) -> float:
        if not self._interval:
            return 0.0
        interval = WHILE_BUSY if is_busy and self._interval < WHILE_BUSY else self._interval
        return interval * (1 + _SPREAD * self._rng.random())
