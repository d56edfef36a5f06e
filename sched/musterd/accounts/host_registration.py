"""Finds or registers the host behind a request that does not name a valid one."""

import hashlib
import hmac
from collections.abc import Sequence
from enum import Enum, auto

import asyncpg
import msgspec
from msgspec import Struct

from musterd.accounts import host_clones
from musterd.boinc.accounts import weak_authenticator
from musterd.boinc.host_description import stored_description
from musterd.boinc.host_state import fingerprint
from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.db.connections import Connection

MAX_MERGES = 100
MAX_IDLE_HOSTS = 256
"""With neither tasks nor credit, of an account that the operator does not vouch for."""
IDLE_PER_WORKING_HOST = 10
"""Further ones."""

_ACCOUNT = "SELECT id, authenticator, password_hash, venue, banned_at FROM account"
_BY_KEY = f"{_ACCOUNT} WHERE authenticator = $1"
_BY_ID = f"{_ACCOUNT} WHERE id = $1"
_NAMED = """
SELECT user_id, merged_into, rpc_seqno, venue, banned, node,
    (SELECT likeness FROM host_description WHERE host_id = $1)
FROM host, host_state WHERE id = $1 AND host_id = $1
"""
_ROOM = f"""
CASE WHEN vouched THEN {MAX_IDLE_HOSTS} ELSE (
    SELECT {MAX_IDLE_HOSTS} + coalesce(sum(CASE
        WHEN total_credit > 0 OR EXISTS (SELECT FROM running_task WHERE host_id = host.id OFFSET 0)
        THEN {IDLE_PER_WORKING_HOST} ELSE -1 END), 0)
    FROM host WHERE user_id = account.id
) END
"""
_DESCRIPTION = "SELECT request FROM host_description WHERE host_id = $1"
# The `+ 0` keeps the planner from walking the primary key backwards, through every host.
_BY_CPID = """
SELECT host_id, request FROM host_description WHERE user_id = $1 AND host_cpid = $2
ORDER BY host_id + 0 DESC LIMIT 1
"""
_BY_LIKENESS = "SELECT max(host_id + 0) FROM host_description WHERE user_id = $1 AND likeness = $2"
_REGISTER = """
WITH new AS (INSERT INTO host (user_id, venue, created_at) VALUES ($1, $2, $3) RETURNING id)
INSERT INTO host_state (host_id, fingerprint) SELECT id, $4 FROM new RETURNING host_id
"""
_DESCRIBE = """
INSERT INTO host_description (host_id, user_id, host_cpid, likeness, fpops, request)
VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (host_id) DO UPDATE
SET host_cpid = excluded.host_cpid, likeness = excluded.likeness, fpops = excluded.fpops,
    request = excluded.request
"""
_BY_KEYS = f"""
SELECT authenticator, id FROM account
WHERE authenticator = ANY ($1::text[]) AND banned_at IS NULL AND {_ROOM} >= cardinality($1)
"""
_LOCK = "SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) key"
_REGISTER_UNLIKE_ANY = """
WITH new AS (
    SELECT nextval(pg_get_serial_sequence('host', 'id')) AS id, u.*
    FROM unnest($2::bigint[], $3::text[], $4::bigint[], $5::float8[], $6::text[], $7::bigint[])
        WITH ORDINALITY u (user_id, host_cpid, likeness, fpops, request, fingerprint, n)
    WHERE NOT EXISTS (SELECT FROM host_description d
                      WHERE d.host_cpid = u.host_cpid COLLATE "C" AND d.user_id = u.user_id OFFSET 0)
      AND NOT EXISTS (SELECT FROM host_description d
                      WHERE d.likeness = u.likeness AND d.user_id = u.user_id OFFSET 0)
), hosts AS (
    INSERT INTO host (id, user_id, venue, created_at)
    SELECT id, user_id, (SELECT venue FROM account WHERE id = user_id), $1 FROM new
), states AS (
    INSERT INTO host_state (host_id, fingerprint) SELECT id, fingerprint FROM new
), descriptions AS (
    INSERT INTO host_description (host_id, user_id, host_cpid, likeness, fpops, request)
    SELECT id, user_id, host_cpid, likeness, fpops, request::jsonb FROM new
)
SELECT n, id FROM new
"""


class Refusal(Enum):
    BAD_KEY = auto()
    BANNED = auto()
    TOO_MANY_HOSTS = auto()


class Key(Struct, gc=False):
    is_weak: bool


STRONG, WEAK = Key(False), Key(True)


def match_key(given: str, user_id: int, authenticator: str, password_hash: str) -> Key | None:
    is_weak = "_" in given
    expected = weak_authenticator(user_id, authenticator, password_hash) if is_weak else authenticator
    if not hmac.compare_digest(given.encode(), expected.encode()):
        return None
    return WEAK if is_weak else STRONG


async def describe_host(
    connection: Connection, host_id: int, user_id: int, request: SchedulerRequest
) -> None:
    stored = await connection.fetchval(_DESCRIPTION, host_id)
    known = msgspec.json.decode(stored, type=SchedulerRequest) if stored else None
    await connection.execute(_DESCRIBE, host_id, user_id, *_described(request, known))


def _described(
    request: SchedulerRequest, known: SchedulerRequest | None = None
) -> tuple[str, int | None, float, str]:
    described = stored_description(request, known)
    info = described.host_info
    return info.host_cpid, likeness(info), info.p_fpops, msgspec.json.encode(described).decode()


async def account_with_key(connection: Connection, key: str) -> asyncpg.Record | None:
    prefix, underscore, _ = key.partition("_")
    if not underscore:
        account = await connection.fetchrow(_BY_KEY, key)
    elif prefix.isascii() and prefix.isdigit() and len(prefix) < 19:
        account = await connection.fetchrow(_BY_ID, int(prefix))
    else:
        account = None
    if account is None or not match_key(key, *account[:3]):
        return None
    return account


async def identify(connection: Connection, request: SchedulerRequest, now: float) -> int | Refusal:
    """The id that the host is to use from now on."""
    if (account := await account_with_key(connection, request.authenticator)) is None:
        return Refusal.BAD_KEY
    if account["banned_at"] is not None:
        return Refusal.BANNED
    user_id, info = account["id"], request.host_info
    async with connection.transaction():
        # A first request that is sent twice must not make two hosts.
        await connection.execute(_LOCK, [_hash(user_id, info.host_cpid)])
        venue = account["venue"]
        if known := await known_host(connection, request, user_id):
            (host,) = await connection.fetch(_NAMED, known)
            if not await _is_copy(connection, request, known, host):
                return known
            if silent := await host_clones.silent_copy(connection, known, likeness(info), now):
                return silent
            venue = host["venue"]
        if await connection.fetchval(f"SELECT {_ROOM} FROM account WHERE id = $1", user_id) <= 0:
            return Refusal.TOO_MANY_HOSTS
        host_id = await connection.fetchval(_REGISTER, user_id, venue, now, fingerprint(request))
        await connection.execute(_DESCRIBE, host_id, user_id, *_described(request))
        if known:
            await host_clones.add_copy(connection, host_id, known)
        return int(host_id)


async def _is_copy(
    connection: Connection, request: SchedulerRequest, host_id: int, host: asyncpg.Record
) -> bool:
    """A copy does not escape a ban, and a restored node stays in its cluster."""
    if host["banned"] or (host["node"] and host["likeness"] == likeness(request.host_info)):
        return False
    if not request.hostid:
        return await host_clones.has_clones(connection, host_id)
    return request.hostid == host_id and bool(request.rpc_seqno < host["rpc_seqno"])


async def register_new_hosts(
    connection: Connection, requests: Sequence[SchedulerRequest], now: float
) -> dict[int, int]:
    """Host ids by place in `requests`, for those that are plainly new. The rest need `identify`."""
    accounts = await connection.fetch(_BY_KEYS, [request.authenticator for request in requests])
    users = {account["authenticator"]: account["id"] for account in accounts}
    places, rows, locks, looks = [], [], set(), set()
    for place, request in enumerate(requests):
        if request.hostid or (user_id := users.get(request.authenticator)) is None:
            continue
        host_cpid, look, *rest = _described(request)
        lock = _hash(user_id, host_cpid)
        if lock not in locks and (look is None or (user_id, look) not in looks):
            places.append(place)
            rows.append((user_id, host_cpid, look, *rest, fingerprint(request)))
            locks.add(lock)
            looks.add((user_id, look))
    if not rows:
        return {}
    async with connection.transaction():
        await connection.execute(_LOCK, sorted(locks))
        made = await connection.fetch(_REGISTER_UNLIKE_ANY, now, *zip(*rows, strict=True))
    return {places[n - 1]: host_id for n, host_id in made}


async def known_host(connection: Connection, request: SchedulerRequest, user_id: int) -> int | None:
    found = await _recognise(connection, request, user_id)
    return await _successor(connection, found) if found else None


async def _recognise(connection: Connection, request: SchedulerRequest, user_id: int) -> int | None:
    info = request.host_info
    named = await connection.fetchrow(_NAMED, request.hostid) if request.hostid else None
    if named and named["user_id"] == user_id:
        return request.hostid
    if not named and info.host_cpid and (row := await connection.fetchrow(_BY_CPID, user_id, info.host_cpid)):
        known = msgspec.json.decode(row["request"], type=SchedulerRequest).host_info
        if _hardware(known) == _hardware(info):
            return int(row["host_id"])
    # What is left is another user's host id, or a fresh installation.
    if request.allow_multiple_clients:
        return None
    lookalike: int | None = await connection.fetchval(_BY_LIKENESS, user_id, likeness(info))
    return lookalike


async def _successor(connection: Connection, host_id: int) -> int | None:
    for _ in range(MAX_MERGES):
        merged_into = await connection.fetchval("SELECT merged_into FROM host WHERE id = $1", host_id)
        if merged_into is None:
            return host_id
        host_id = merged_into
    return None


def _hardware(info: HostInfo) -> tuple[object, ...]:
    return info.p_ncpus, info.p_vendor, info.p_model, info.os_name, info.os_version


def likeness(info: HostInfo) -> int | None:
    texts = (info.domain_name, info.ip_addr, info.os_name, info.p_model)
    return _hash(*texts, info.m_nbytes) if all(texts) else None


def _hash(*values: object) -> int:
    return int.from_bytes(
        hashlib.blake2b(msgspec.msgpack.encode(values), digest_size=8).digest(), signed=True
    )
