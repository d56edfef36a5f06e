"""Rate limits that are kept in the database, so that they hold across workers and machines."""

from typing import NamedTuple

from musterd.accounts.api_tokens import secret_digest
from musterd.accounts.password_throttle import Throttled
from musterd.clock import DAY, HOUR
from musterd.db.connections import Connection


class Limit(NamedTuple):
    name: str
    most: int
    seconds: float


WRONG_PASSWORDS_FROM_CALLER = Limit("password and caller", 10, HOUR / 4)
WRONG_PASSWORDS = Limit("password", 100, HOUR)
"""More than one caller can use up, so that nobody can shut a user out from a single address."""
MAIL_TO_ADDRESS = Limit("recipient", 5, HOUR)
MAIL_FROM_CALLER = Limit("sender", 60, HOUR)
EMAIL_CHANGES = Limit("email", 5, DAY)
NEW_TEAMS = Limit("team", 3, DAY)
CONSENTS_GIVEN = Limit("consent", 5, DAY)
DOWNLOADS = Limit("download", 5, HOUR)

_COUNT = """
INSERT INTO attempt AS a VALUES ($1, $2::float8 + $3, $4) ON CONFLICT (digest) DO UPDATE
SET count = $4 + CASE WHEN a.ends_at > $2 THEN a.count ELSE 0 END,
    ends_at = CASE WHEN a.ends_at > $2 THEN a.ends_at ELSE excluded.ends_at END
RETURNING count - $4, ends_at
"""


async def count_attempt(
    connection: Connection, limit: Limit, subject: object, now: float, *, counts: bool = True
) -> None:
    """Raises `Throttled` if the limit was reached before this attempt."""
    digest = secret_digest(f"{limit.name} {subject}")
    ((earlier, ends_at),) = await connection.fetch(_COUNT, digest, now, limit.seconds, int(counts))
    if earlier >= limit.most:
        raise Throttled(ends_at - now)


async def forget_attempts(connection: Connection, now: float) -> None:
    await connection.execute("DELETE FROM attempt WHERE ends_at <= $1", now)
