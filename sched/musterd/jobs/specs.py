"""Reads the descriptions that jobs share."""

from collections.abc import Iterable

from musterd.db.connections import Connection
from musterd.model.jobs import JobSpec, decode_spec


async def load_specs(connection: Connection, ids: Iterable[int]) -> dict[int, JobSpec]:
    if not (wanted := list(set(ids))):
        return {}
    rows = await connection.fetch("SELECT id, definition FROM job_spec WHERE id = ANY ($1)", wanted)
    return {spec_id: decode_spec(definition) for spec_id, definition in rows}
