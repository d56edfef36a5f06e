"""The record of who has agreed to the terms of use, and to having their statistics published."""

from typing import Any, NamedTuple

from musterd.db.connections import Connection
from musterd.errors import MusterdError

CONSENTS = "(SELECT {} FROM consent c WHERE c.user_id = {} ORDER BY c.id DESC LIMIT 1)".format
"""SQL for a column of a user's latest record."""

# Only a user with credit is exported, so no other can make the export void.
_RECORD = f"""
WITH shown AS (UPDATE account SET show_hosts = $3 WHERE id = $1 AND $2 AND show_hosts <> $3)
INSERT INTO consent (user_id, given, hosts, recorded_at, source, restricts)
SELECT id, $2, $3, $4, $5, total_credit + revoked_credit > 0
    AND {CONSENTS("given > $2 OR hosts > $3", "$1")} IS TRUE
FROM account WHERE id = $1 AND strpos(email, '@') > 0 RETURNING true
"""
_CURRENT = f"""
SELECT {CONSENTS("given", "$1")} IS TRUE, {CONSENTS("hosts", "$1")} IS TRUE,
    (SELECT CASE WHEN given THEN terms END FROM terms_consent WHERE user_id = $1 ORDER BY id DESC LIMIT 1)
"""
_RECORD_TERMS = """
INSERT INTO terms_consent (user_id, given, not_required, terms, recorded_at, source)
SELECT $1, $2, $3, $4, $5, $6 WHERE (
    SELECT (given, terms) = ($2, $4) FROM terms_consent WHERE user_id = $1 ORDER BY id DESC LIMIT 1
) IS NOT TRUE
"""
_TERMS_HISTORY = """
SELECT c.id, user_id AS user, email, given, not_required, terms, recorded_at, source
FROM terms_consent c JOIN account ON account.id = user_id
WHERE c.id > $1 AND ($2::bigint IS NULL OR user_id = $2) ORDER BY c.id LIMIT $3
"""
_HISTORY = """
SELECT c.id, user_id AS user, email, given, hosts, recorded_at, source
FROM consent c JOIN account ON account.id = user_id
WHERE c.id > $1 AND ($2::bigint IS NULL OR user_id = $2) ORDER BY c.id LIMIT $3
"""


class Consent(NamedTuple):
    given: bool
    hosts: bool
    terms: str | None
    """The version of the terms of use that the user has agreed to."""


async def current_consent(connection: Connection, user_id: int) -> Consent:
    return Consent(*(await connection.fetch(_CURRENT, user_id))[0])


async def record_terms(
    connection: Connection,
    user_id: int,
    version: str,
    source: str,
    now: float,
    *,
    given: bool = True,
    not_required: bool = False,
) -> None:
    """Records nothing if the project has no terms, or the answer is the same as before."""
    if version:
        await connection.execute(_RECORD_TERMS, user_id, given, not_required, version, now, source)


async def record_consent(
    connection: Connection, user_id: int, *, given: bool, hosts: bool, source: str, now: float
) -> None:
    if not await connection.fetchval(_RECORD, user_id, given, given and hosts, now, source):
        raise MusterdError(f"user {user_id} has been deleted, and is never exported")


async def forget_consent(connection: Connection, user_id: int, now: float) -> None:
    """For an account that is erased. The sources go, since they may name the person."""
    for table in ("consent", "terms_consent"):
        await connection.execute(f"UPDATE {table} SET source = '' WHERE user_id = $1", user_id)
    await connection.execute(_RECORD, user_id, False, False, now, "the account was deleted")


async def consent_history(
    connection: Connection, user_id: int | None, *, after: int, limit: int, terms: bool = False
) -> list[dict[str, Any]]:
    rows = await connection.fetch(_TERMS_HISTORY if terms else _HISTORY, after, user_id, limit)
    return [dict(row) for row in rows]


async def count_restrictions(connection: Connection) -> int:
    """The count grows whenever a user restricts their consent, which invalidates earlier exports."""
    count: int = await connection.fetchval("SELECT count(*) FROM consent WHERE restricts")
    return count
