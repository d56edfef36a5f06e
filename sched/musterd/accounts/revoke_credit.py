"""Revokes a host's or a user's credit. Tasks keep their figures, and the account records the loss."""

from musterd.accounts.admin import require_host
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.lifecycle.credit import HALF_LIFE
from musterd.results.locks import lock_user

_AVERAGE = f"expavg_credit * 0.5 ^ least(greatest($2::float8 - expavg_time, 0) / {HALF_LIFE}, 64)"
_OWNER = "SELECT user_id FROM host WHERE id = $1"
# A task that is judged after a merge credits the old host.
_WITH_MERGED = "user_id = (SELECT user_id FROM host WHERE id = $1) AND $1 IN (id, merged_into)"
_OF_HOST = f"SELECT min(user_id), sum(total_credit), sum({_AVERAGE}) FROM host WHERE {_WITH_MERGED}"
_OF_USER = f"SELECT total_credit, {_AVERAGE}, team_id FROM account WHERE id = $1"
_CLEAR_HOSTS = "UPDATE host SET total_credit = 0, expavg_credit = 0 WHERE"
_LOWER = f"""
SET total_credit = greatest(total_credit - $3, 0), expavg_credit = greatest({_AVERAGE} - $4, 0),
    expavg_time = greatest(expavg_time, $2)
"""
# Computed anew, so that rounding leaves no difference between the user and the hosts.
_BALANCE = """
UPDATE account SET revoked_credit = revoked_credit + $2,
    credit_without_host = total_credit - (SELECT coalesce(sum(total_credit), 0) FROM host WHERE user_id = $1)
WHERE id = $1
"""


async def revoke_host_credit(connection: Connection, host_id: int, now: float) -> float:
    """Returns what its user lost."""
    async with keyed_transaction(connection):
        await require_host(connection, host_id)
        await lock_user(connection, await connection.fetchval(_OWNER, host_id))
        ((user_id, total, average),) = await connection.fetch(_OF_HOST, host_id, now)
        await connection.execute(f"{_CLEAR_HOSTS} {_WITH_MERGED}", host_id)
        return await _take_from_user(connection, user_id, total, average, now)


async def revoke_user_credit(connection: Connection, user_id: int, now: float) -> float:
    """Returns what the user lost."""
    async with keyed_transaction(connection):
        await lock_user(connection, user_id)
        await connection.execute(f"{_CLEAR_HOSTS} user_id = $1", user_id)
        return await _take_from_user(connection, user_id, float("inf"), float("inf"), now)


async def _take_from_user(
    connection: Connection, user_id: int, total: float, average: float, now: float
) -> float:
    ((held, held_average, team_id),) = await connection.fetch(_OF_USER, user_id, now)
    total, average = min(total, held), min(average, held_average)
    for table, row_id in (("account", user_id), ("team", team_id)):
        await connection.execute(f"UPDATE {table} {_LOWER} WHERE id = $1", row_id, now, total, average)
    await connection.execute(_BALANCE, user_id, total)
    return total
