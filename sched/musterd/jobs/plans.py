"""Reads what the planner has learned of batches and apps."""

from collections import defaultdict
from collections.abc import Collection

import msgspec

from musterd.db.connections import Connection
from musterd.dispatch.pacing import AppPacing, pacing_of
from musterd.learning.model import Pace, Plan
from musterd.lifecycle.model import ACTIVE_HOST_SECONDS

MOST_PLANS = 1000
"""Requests heed the plans of so many batches, the oldest."""
_NEW_BATCH_SECONDS = 30.0
_STALE_SECONDS = 3600  # a plan that is so far overdue would never ease its terms

_PACING = f"""
SELECT ARRAY(SELECT (app_id, pace) FROM app_pace),
    ARRAY(SELECT (app_id, plan) FROM batch_plan WHERE due_at > $1 - {_STALE_SECONDS}::float8
          ORDER BY batch_id LIMIT {MOST_PLANS}),
    coalesce((SELECT id FROM batch WHERE created_at < $1 ORDER BY id DESC LIMIT 1), 0)
"""
_ACTIVE_HOSTS = "SELECT count(*) FROM (SELECT FROM host_state WHERE rpc_at > $1 LIMIT $2) active"

decode_plan = msgspec.msgpack.Decoder(Plan).decode
decode_pace = msgspec.msgpack.Decoder(Pace).decode


async def load_plans(connection: Connection, batch_ids: Collection[int]) -> dict[int, Plan]:
    query = "SELECT batch_id, plan FROM batch_plan WHERE batch_id = ANY ($1)"
    return {batch_id: decode_plan(plan) for batch_id, plan in await connection.fetch(query, list(batch_ids))}


async def load_paces(connection: Connection, app_ids: Collection[int]) -> dict[int, Pace]:
    query = "SELECT app_id, pace FROM app_pace WHERE app_id = ANY ($1)"
    return {app_id: decode_pace(pace) for app_id, pace in await connection.fetch(query, list(app_ids))}


async def load_pacing(
    connection: Connection, now: float, many_hosts: bool, absence: float
) -> dict[int, AppPacing]:
    [(paces, plans, newest)] = await connection.fetch(_PACING, now - _NEW_BATCH_SECONDS)
    by_app = defaultdict(list)
    for app_id, plan in plans:
        by_app[app_id].append(decode_plan(plan))
    return pacing_of(
        {app_id: decode_pace(pace) for app_id, pace in paces}, by_app, many_hosts, newest, absence
    )


async def count_active_hosts(connection: Connection, now: float, most: int) -> int:
    count: int = await connection.fetchval(_ACTIVE_HOSTS, now - ACTIVE_HOST_SECONDS, most)
    return count
