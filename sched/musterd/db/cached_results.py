"""Results of slow queries, kept for all machines. The slower one was, the longer it holds."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from musterd.db.connections import Connection

_LOCKS = int.from_bytes(b"srvy")
_SAVE = """
INSERT INTO survey VALUES ($1, $2, $3, $4) ON CONFLICT (topic)
DO UPDATE SET taken_at = excluded.taken_at, took = excluded.took, findings = excluded.findings
"""

T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot(Generic[T]):
    value: T
    taken_at: float
    took: float
    due_at: float

    def is_due(self, now: float) -> bool:
        return not self.taken_at - 60 < now < self.due_at  # the clock may have been set back


async def load_cached(
    connection: Connection, name: str, kind: type[T], min_seconds: float, factor: float
) -> Snapshot[T] | None:
    """It is due after `factor` times as long as it took, or after `min_seconds` if that is longer."""
    row = await connection.fetchrow("SELECT * FROM survey WHERE topic = $1", name)
    if row is None:
        return None
    try:
        value = msgspec.msgpack.decode(row["findings"], type=kind)
    except msgspec.ValidationError:  # another release wrote it
        return None
    lifetime = max(min_seconds, factor * row["took"])
    return Snapshot(value, row["taken_at"], row["took"], row["taken_at"] + lifetime)


async def try_lock_cached(connection: Connection, name: str) -> bool:
    """Until the transaction ends. Only the holder saves, so nobody waits for the row."""
    return bool(await connection.fetchval("SELECT pg_try_advisory_xact_lock($1, hashtext($2))", _LOCKS, name))


async def save_cached(connection: Connection, name: str, value: object, now: float, took: float) -> None:
    await connection.execute(_SAVE, name, now, took, msgspec.msgpack.encode(value))
