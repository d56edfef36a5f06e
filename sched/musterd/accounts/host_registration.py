"""Finds or registers the host behind a request that does not name a valid one."""

import hashlib
import hmac
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from operator import attrgetter

import asyncpg
import msgspec

from musterd.accounts import host_clones
from musterd.boinc.accounts import weak_authenticator
from musterd.boinc.host_description import stored_description
from musterd.boinc.host_state import fingerprint
from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.db.connections import Connection

MAX_MERGES = 100
MAX_IDLE_HOSTS = 256
"""The most hosts with neither tasks nor credit, for an account that the operator does not vouch for."""
IDLE_PER_WORKING_HOST = 10
"""Further idle hosts allowed for each that has tasks or credit."""

_ACCOUNT = "SELECT id, authenticator, password_hash, venue, banned_at FROM account"
_BY_KEY = f"{_ACCOUNT} WHERE authenticator = $1"
_BY_ID = f"{_ACCOUNT} WHERE id = $1"
_HOST = """
SELECT user_id, rpc_seqno, skipped_seqnos, venue, banned, node,
    (SELECT likeness FROM host_description WHERE host_id = $1)
FROM host, host_state WHERE id = $1 AND host_id = $1
"""
_HOSTS_ALLOWED = f"""
CASE WHEN vouched THEN {MAX_IDLE_HOSTS} ELSE (
    SELECT {MAX_IDLE_HOSTS} + coalesce(sum(CASE
        WHEN total_credit > 0 OR EXISTS (SELECT FROM running_task WHERE host_id = host.id OFFSET 0)
        THEN {IDLE_PER_WORKING_HOST} ELSE -1 END), 0)
    FROM host WHERE user_id = account.id
) END
"""
_MERGED_INTO = "SELECT merged_into FROM host WHERE id = $1"
_DESCRIPTION = "SELECT request FROM host_description WHERE host_id = $1"
# The `+ 0` keeps the planner from walking the primary key backwards, through every host.
_BY_CPID = """
SELECT host_id, request FROM host_description WHERE user_id = $1 AND host_cpid = $2
ORDER BY host_id + 0 DESC LIMIT 1
"""
_BY_LIKENESS = "SELECT max(host_id + 0) FROM host_description WHERE user_id = $1 AND likeness = $2"
_DESCRIBE = """
INSERT INTO host_description (host_id, user_id, host_cpid, likeness, fpops, request)
VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (host_id) DO UPDATE
SET host_cpid = excluded.host_cpid, likeness = excluded.likeness, fpops = excluded.fpops,
    request = excluded.request
"""
_BY_KEYS = f"""
SELECT authenticator, id, venue FROM account
WHERE authenticator = ANY ($1::text[]) AND banned_at IS NULL AND {_HOSTS_ALLOWED} >= cardinality($1)
"""
_LOCK = "SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) key"
_REGISTER = """
WITH new AS (
    SELECT nextval(pg_get_serial_sequence('host', 'id')) AS id, u.*
    FROM unnest($3::bigint[], $4::text[], $5::text[], $6::bigint[], $7::float8[], $8::text[], $9::bigint[])
        WITH ORDINALITY u (user_id, venue, host_cpid, likeness, fpops, request, fingerprint, n)
    WHERE NOT $2 OR (
        NOT EXISTS (SELECT FROM host_description d
                    WHERE d.host_cpid = u.host_cpid COLLATE "C" AND d.user_id = u.user_id OFFSET 0)
        AND NOT EXISTS (SELECT FROM host_description d
                        WHERE d.likeness = u.likeness AND d.user_id = u.user_id OFFSET 0))
), hosts AS (
    INSERT INTO host (id, user_id, venue, created_at) SELECT id, user_id, venue, $1 FROM new
), states AS (
    INSERT INTO host_state (host_id, fingerprint) SELECT id, fingerprint FROM new
), descriptions AS (
    INSERT INTO host_description (host_id, user_id, host_cpid, likeness, fpops, request)
    SELECT id, user_id, host_cpid, likeness, fpops, request::jsonb FROM new
)
SELECT n, id FROM new
"""

_hardware = attrgetter("p_ncpus", "p_vendor", "p_model", "os_name", "os_version")


class Refusal(Enum):
    BAD_KEY = auto()
    BANNED = auto()
    TOO_MANY_HOSTS = auto()
    OVERTAKEN = auto()
    """A later request of the host came first, so nobody waits for the reply."""


class Key(Enum):
    STRONG = auto()
    WEAK = auto()


def match_key(given: str, user_id: int, authenticator: str, password_hash: str) -> Key | None:
    is_weak = "_" in given
    expected = weak_authenticator(user_id, authenticator, password_hash) if is_weak else authenticator
    if not hmac.compare_digest(given.encode(), expected.encode()):
        return None
    return Key.WEAK if is_weak else Key.STRONG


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


async def may_add_host(connection: Connection, user_id: int) -> bool:
    return bool(await connection.fetchval(f"SELECT {_HOSTS_ALLOWED} > 0 FROM account WHERE id = $1", user_id))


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
            (host,) = await connection.fetch(_HOST, known)
            is_behind = request.hostid == known and request.rpc_seqno < host["rpc_seqno"]
            if is_behind and request.rpc_seqno in (host["skipped_seqnos"] or ()):
                return Refusal.OVERTAKEN
            # A copy does not escape a ban, and a restored node stays in its cluster.
            if host["banned"] or (host["node"] and host["likeness"] == likeness(info)):
                return known
            if not (is_behind if request.hostid else await host_clones.has_clones(connection, known)):
                return known
            if silent := await host_clones.id_to_take_over(connection, known, likeness(info), now):
                return silent
            venue = host["venue"]
        if not await may_add_host(connection, user_id):
            return Refusal.TOO_MANY_HOSTS
        (host_id,) = (await _register(connection, [(user_id, venue, request)], now)).values()
        if known:
            await host_clones.add_copy(connection, host_id, known)
        return host_id


async def register_new_hosts(
    connection: Connection, requests: Sequence[SchedulerRequest], now: float
) -> dict[int, int]:
    """Host ids by index in `requests`, for those that resemble no other host. The rest need `identify`."""
    rows = await connection.fetch(_BY_KEYS, [request.authenticator for request in requests])
    accounts = {key: (user_id, venue) for key, user_id, venue in rows}
    new, locks, seen = {}, set(), set()
    for index, request in enumerate(requests):
        if request.hostid or request.authenticator not in accounts:
            continue
        user_id, venue = accounts[request.authenticator]
        lock, similar = _hash(user_id, request.host_info.host_cpid), likeness(request.host_info)
        if lock not in locks and (similar is None or (user_id, similar) not in seen):
            new[index] = user_id, venue, request
            locks.add(lock)
            seen.add((user_id, similar))
    if not new:
        return {}
    async with connection.transaction():
        await connection.execute(_LOCK, sorted(locks))
        made = await _register(connection, new.values(), now, skip_known=True)
    return {index: made[n] for n, index in enumerate(new, 1) if n in made}


async def _register(
    connection: Connection,
    hosts: Iterable[tuple[int, str, SchedulerRequest]],
    now: float,
    skip_known: bool = False,
) -> dict[int, int]:
    """Each of `hosts` is a user id, a venue and a request. Returns their ids by position, from 1."""
    rows = [(user, venue, *_described(request), fingerprint(request)) for user, venue, request in hosts]
    made = await connection.fetch(_REGISTER, now, skip_known, *zip(*rows, strict=True))
    return {row["n"]: row["id"] for row in made}


async def known_host(connection: Connection, request: SchedulerRequest, user_id: int) -> int | None:
    """The host that the request seems to come from, or the one that it was merged into."""
    host_id = await _recognise(connection, request, user_id)
    for _ in range(MAX_MERGES):
        if not (host_id and (merged_into := await connection.fetchval(_MERGED_INTO, host_id))):
            return host_id
        host_id = merged_into
    return None


async def _recognise(connection: Connection, request: SchedulerRequest, user_id: int) -> int | None:
    info = request.host_info
    named = await connection.fetchrow(_HOST, request.hostid) if request.hostid else None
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


def likeness(info: HostInfo) -> int | None:
    """A hash by which a machine is recognised after a reinstallation."""
    texts = (info.domain_name, info.ip_addr, info.os_name, info.p_model)
    return _hash(*texts, info.m_nbytes) if all(texts) else None


def _hash(*values: object) -> int:
    return int.from_bytes(
        hashlib.blake2b(msgspec.msgpack.encode(values), digest_size=8).digest(), signed=True
    )
