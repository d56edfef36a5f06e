"""What the archive needs to know of the hosts: who may get chunks, and how soon hosts leave."""

import msgspec

from musterd.archive.durability import Churn
from musterd.archive.planning import Candidate
from musterd.boinc.request import SchedulerRequest
from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.dispatch.catalog import ANONYMOUS
from musterd.host_files.exchange import disk_room, has_opted_out
from musterd.model.transfers import CHUNK_PREFIX
from musterd.settings import Settings

GB = 1e9
MAX_CHUNKS_A_HOST = 2000
"""A client lists them all in each request."""
SAMPLE = 2000
RECENT = 2 * DAY
PROVEN_AFTER = 7 * DAY
USUAL_LIFE_DAYS = 100.0
"""Until the project has a history of its own."""

_PRIOR_DEPARTURES = 10

# One host of each user, so that a user with thousands cannot fill the sample.
_CANDIDATES = f"""
WITH recent AS (
    SELECT DISTINCT ON (user_id) host.id, user_id, host.created_at, host.venue, disk_free, disk_used
    FROM host_state JOIN host ON host.id = host_id LEFT JOIN host_storage USING (host_id)
    WHERE rpc_at > $1::float8 - {RECENT} AND NOT banned AND merged_into IS NULL
      AND (leaving OR distrusted_until > $1) IS NOT TRUE
    ORDER BY user_id, random()
), sample AS (SELECT * FROM recent ORDER BY random() LIMIT {SAMPLE})
SELECT sample.*, global_prefs, project_prefs, request, held.*, coming.*
FROM sample JOIN account ON account.id = sample.user_id JOIN host_description ON host_id = sample.id,
LATERAL (
    SELECT count(*) AS chunks, coalesce(sum(nbytes), 0)::float8 AS held FROM host_file
    WHERE host_id = sample.id AND name ^@ '{CHUNK_PREFIX}' AND present
) held, LATERAL (
    SELECT count(*) AS puts, coalesce(sum(nbytes), 0)::float8 AS coming FROM host_transfer
    WHERE host_id = sample.id AND ended_at IS NULL AND kind = 'put'
) coming
WHERE banned_at IS NULL
"""
# Over the last two years, of the hosts that stayed long enough to be preferred.
_LIVES = f"""
SELECT coalesce(sum(rpc_at - greatest(created_at + {PROVEN_AFTER}, $1::float8 - {730 * DAY})), 0) / {DAY},
       count(*) FILTER (WHERE rpc_at < $1::float8 - $2::float8)
FROM host JOIN host_state ON host_id = id
WHERE rpc_at > greatest(created_at + {PROVEN_AFTER}, $1::float8 - {730 * DAY}) AND merged_into IS NULL
"""


async def load_candidates(connection: Connection, settings: Settings, now: float) -> list[Candidate]:
    """The archive takes at most half of a host's free room, so that tasks still fit."""
    candidates = []
    for row in await connection.fetch(_CANDIDATES, now):
        request = msgspec.json.decode(row["request"], type=SchedulerRequest)
        if request.platform_name == ANONYMOUS or has_opted_out(row["project_prefs"], row["venue"]):
            continue
        request.host_info.d_free, request.disk_usage.d_boinc_used_total = row["disk_free"], row["disk_used"]
        free = disk_room(request, row["global_prefs"], row["venue"], settings.dispatch)
        allowed = min((free + row["held"]) / 2, settings.archive.archive_host_gb * GB)
        room = allowed - row["held"] - row["coming"]
        if room > 0 and row["chunks"] + row["puts"] < MAX_CHUNKS_A_HOST:
            candidates.append(
                Candidate(row["id"], row["user_id"], room, now - row["created_at"] > PROVEN_AFTER)
            )
    return candidates


async def measure_churn(connection: Connection, settings: Settings, now: float) -> Churn:
    silent_days = settings.archive.archive_silent_days
    ((days, departures),) = await connection.fetch(_LIVES, now, silent_days * DAY)
    mean_life = (days + _PRIOR_DEPARTURES * USUAL_LIFE_DAYS) / (departures + _PRIOR_DEPARTURES)
    return Churn(mean_life, silent_days)
