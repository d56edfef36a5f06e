"""Stores each owner's limits: the queues that it may use, and the most that a job may ask for."""

from collections.abc import Mapping
from typing import Any

import msgspec

from musterd.db.connections import Connection
from musterd.jobs.queues import load_queues
from musterd.model.limits import check_name
from musterd.model.owner_limits import OwnerLimits
from musterd.queues.admission import find_queue

# Only what the operator has chosen is stored.
_CHANGE = """
INSERT INTO owner_limits VALUES ($1, $2)
ON CONFLICT (owner) DO UPDATE SET definition = owner_limits.definition || excluded.definition
"""
_ALL = """
SELECT owner, definition
FROM (
    SELECT owner FROM api_token WHERE owner IS NOT NULL
    UNION SELECT owner FROM submitter UNION SELECT owner FROM owner_limits
) known
LEFT JOIN owner_limits USING (owner) ORDER BY owner
"""


def _decode(definition: str | None) -> OwnerLimits:
    return msgspec.json.decode(definition or "{}", type=OwnerLimits)


async def load_limits(connection: Connection, owner: str) -> OwnerLimits:
    return _decode(await connection.fetchval("SELECT definition FROM owner_limits WHERE owner = $1", owner))


async def list_limits(connection: Connection) -> dict[str, OwnerLimits]:
    """Of every owner who has a token, a submitter, or limits of their own."""
    return {owner: _decode(definition) for owner, definition in await connection.fetch(_ALL)}


async def change_limits(connection: Connection, owner: str, changes: Mapping[str, Any]) -> OwnerLimits:
    check_name("owner", owner)
    queues = await load_queues(connection)
    for name in changes.get("queues", ()):
        find_queue(queues, name)
    await connection.execute(_CHANGE, owner, msgspec.json.encode(changes).decode())
    return await load_limits(connection, owner)


async def reset_limits(connection: Connection, owner: str) -> bool:
    """Whether the owner had any of their own."""
    return bool(await connection.fetchval("DELETE FROM owner_limits WHERE owner = $1 RETURNING true", owner))
