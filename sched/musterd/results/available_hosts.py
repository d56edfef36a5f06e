"""Finds the hosts that could run an app's jobs, to tell whether a retry has anywhere else to go."""

import time
from collections.abc import Iterable

from musterd.db.cached_results import load_cached, save_cached, try_lock_cached
from musterd.db.connections import Connection
from musterd.dispatch.catalog import ANONYMOUS
from musterd.lifecycle.model import ACTIVE_HOST_SECONDS, FLEET_SAMPLE, Fleet, JobState
from musterd.lifecycle.rules import FleetKey, Lifecycle, fleet_key
from musterd.model.jobs import Target

_HOSTS_WORTH_CACHING = 5000
_CACHE_FACTOR = 20  # a result is cached for this multiple of the time that its query took

_VERSIONS = "app_version WHERE app_id = $1 AND definition -> 'deprecated' IS DISTINCT FROM 'true'"
_PLATFORMS = f"ARRAY(SELECT platform FROM {_VERSIONS})"
_COULD_RUN = f"""
NOT h.banned AND a.banned_at IS NULL AND NOT h.node AND h.merged_into IS NULL
AND ((SELECT rpc_at > $2 FROM host_state WHERE host_id = h.id)
     OR (SELECT true FROM running_task WHERE host_id = h.id AND NOT overdue LIMIT 1))
AND (SELECT request ->> 'platform_name' = ANY ({_PLATFORMS} || '{ANONYMOUS}'::text)
            OR request -> 'alt_platforms' ?| {_PLATFORMS}
     FROM host_description WHERE host_id = h.id)
"""
_TARGETED = "($3::bigint IS NULL OR a.id = $3) AND ($4::bigint IS NULL OR a.team_id = $4)"
_HOSTS = f"""
SELECT a.id, hosts FROM account a, LATERAL (
    SELECT ARRAY(SELECT id FROM host h WHERE user_id = a.id AND {_COULD_RUN} LIMIT {FLEET_SAMPLE}) AS hosts
    OFFSET 0
) own
WHERE {_TARGETED} AND hosts <> '{{}}' LIMIT {FLEET_SAMPLE}
"""
_TRUSTED = f"""
(SELECT id FROM account a
 WHERE vouched AND {_TARGETED} AND (SELECT true FROM host h WHERE user_id = a.id AND {_COULD_RUN} LIMIT 1)
 LIMIT {FLEET_SAMPLE})
UNION
(SELECT user_id FROM host_version, LATERAL (
     SELECT user_id FROM host h JOIN account a ON a.id = user_id
     WHERE h.id = host_id AND {_TARGETED} AND {_COULD_RUN} OFFSET 0
 ) owner
 WHERE trusted AND version_id = ANY (ARRAY(SELECT id FROM {_VERSIONS}))
 LIMIT {FLEET_SAMPLE})
"""
_IS_LARGE = f"SELECT max(id) > {_HOSTS_WORTH_CACHING} FROM host"


async def load_fleets(
    connection: Connection, lifecycle: Lifecycle, jobs: Iterable[JobState], now: float
) -> None:
    for key in {fleet_key(job) for job in jobs if job.spec.target != Target.HOST} - lifecycle.fleets.keys():
        lifecycle.fleets[key] = await _read_fleet(connection, key, now)


async def _read_fleet(connection: Connection, key: FleetKey, now: float) -> Fleet:
    """Finding a few active hosts among many inactive ones is slow, so large projects cache the result."""
    app_id, target, target_id = key
    topic, began = f"fleet {app_id} {target} {target_id}", time.monotonic()
    cached = await load_cached(connection, topic, Fleet, 1.0, _CACHE_FACTOR)
    if cached and not cached.is_due(now):
        return cached.value
    user, team = (target_id if target == kind else None for kind in (Target.USER, Target.TEAM))
    arguments = app_id, now - ACTIVE_HOST_SECONDS, user, team
    fleet = Fleet(
        {row[0]: row[1] for row in await connection.fetch(_HOSTS, *arguments)},
        [row[0] for row in await connection.fetch(_TRUSTED, *arguments)],
    )
    took = time.monotonic() - began
    if await connection.fetchval(_IS_LARGE) and await try_lock_cached(connection, topic):
        await save_cached(connection, topic, fleet, now, took)
    return fleet
