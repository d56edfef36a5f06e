"""Counts the uses of stored inputs, so that each is deleted after its last job and never before."""

from collections.abc import Mapping

from musterd.clock import DAY
from musterd.store.database import Connection

UPLOAD_GRACE = DAY

_HOLD = """
INSERT INTO input_file AS f
SELECT name, uses, CASE uses WHEN 0 THEN $3::float8 ELSE 0 END
FROM unnest($1::text[], $2::bigint[]) AS u (name, uses) ORDER BY name COLLATE "C"
ON CONFLICT (name) DO UPDATE
SET uses = f.uses + excluded.uses, keep_until = excluded.keep_until, held_at = excluded.held_at
"""


async def hold_inputs(connection: Connection, uses: Mapping[str, int], now: float) -> None:
    """Add uses to files by name; 0 keeps an upload for a day.

    A file may be deleted up to the moment of this call, so look for it in storage afterwards.
    """
    await connection.execute(_HOLD, list(uses), list(uses.values()), now + UPLOAD_GRACE)
