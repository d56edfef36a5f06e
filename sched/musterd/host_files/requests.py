"""What the operator asks for, from the command line or the API."""

from collections.abc import Sequence

import msgspec

from musterd.clock import DAY
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.store import OutputKey
from musterd.host_files import transfers
from musterd.host_files.transfers import NewTransfer
from musterd.model.jobs import InputFile
from musterd.model.transfers import (
    MAX_HOSTS,
    HostFile,
    HostFiles,
    Kind,
    Purpose,
    State,
    TransferStatus,
)

ACTIVE_DAYS = 30

_HOST_FAULT = """
SELECT given.id, host.id IS NULL, merged_into FROM unnest($1::bigint[]) given (id)
LEFT JOIN host ON host.id = given.id LEFT JOIN account ON account.id = user_id
WHERE host.id IS NULL OR merged_into IS NOT NULL OR banned OR banned_at IS NOT NULL LIMIT 1
"""
_ACTIVE = """
SELECT host.id FROM host JOIN host_state ON host_id = host.id JOIN account ON account.id = user_id
WHERE rpc_at > $1 AND merged_into IS NULL AND NOT banned AND banned_at IS NULL ORDER BY host.id LIMIT $2
"""
_LISTED_AT = """
SELECT rpc_at FROM host_storage JOIN host_state USING (host_id) WHERE host_id = $1 AND digest IS NOT NULL
"""
_FILES = """
SELECT name, label, nbytes, present FROM host_file LEFT JOIN host_file_label USING (name)
WHERE host_id = $1 ORDER BY name
"""
_LABEL = "INSERT INTO host_file_label VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET label = $2"
_LABELLED = "SELECT name FROM host_file_label WHERE label = $1 ORDER BY name"
_HAS_OR_GETS = f"""
SELECT host_id, array_agg(name ORDER BY name) FROM (
    SELECT host_id, name FROM host_file UNION
    SELECT host_id, name FROM host_transfer WHERE ended_at IS NULL AND kind = '{Kind.PUT}'
) files WHERE host_id = ANY ($1) AND name = ANY ($2) GROUP BY host_id
"""
_LAST = f"""
SELECT DISTINCT ON (host_id) id, host_id, kind, ended_at IS NULL AS is_open, version
FROM host_transfer JOIN unnest($1::bigint[], $2::text[]) given (host_id, name) USING (host_id, name)
WHERE purpose = '{Purpose.OPERATOR}' ORDER BY host_id, id DESC
"""


async def check_hosts(connection: Connection, hosts: Sequence[int]) -> None:
    if len(hosts) > MAX_HOSTS:
        raise MusterdError(f"that is more than {MAX_HOSTS:,} hosts; name them in several parts")
    if row := await connection.fetchrow(_HOST_FAULT, hosts):
        host, is_unknown, merged_into = row
        if is_unknown:
            raise MusterdError(f"there is no host {host}; `musterd host list` shows them")
        if merged_into:
            raise MusterdError(f"host {host} has been merged into host {merged_into}; name that one")
        raise MusterdError(f"host {host} or its user is banned, so it gets no transfers")


def _is_name(name: str) -> bool:
    return 0 < len(name) <= 255 and name.isprintable()


async def active_hosts(connection: Connection, now: float) -> list[int]:
    return [row[0] for row in await connection.fetch(_ACTIVE, now - ACTIVE_DAYS * DAY, MAX_HOSTS + 1)]


async def list_files(connection: Connection, host: int, now: float) -> HostFiles:
    await check_hosts(connection, [host])
    await transfers.watch_hosts(connection, [host], now)
    listed_at = await connection.fetchval(_LISTED_AT, host)
    rows = await connection.fetch(_FILES, host)
    return HostFiles(listed_at, msgspec.convert([dict(row) for row in rows], list[HostFile]))


async def put_file(connection: Connection, hosts: Sequence[int], file: InputFile, now: float) -> list[int]:
    """`file` is stored, and its `open_name` is its label. Hosts keep it under the name that jobs use."""
    hosts = list(dict.fromkeys(hosts))
    async with connection.transaction():
        await check_hosts(connection, hosts)
        if _is_name(file.open_name):  # else it goes by the name on the hosts alone
            await connection.execute(_LABEL, file.name, file.open_name)
        puts = [NewTransfer(host, Kind.PUT, file.name, file.nbytes, file.md5, file.name) for host in hosts]
        return await transfers.add_transfers(connection, puts, now)


async def ask_for_file(
    connection: Connection, kind: Kind, hosts: Sequence[int], name: str, now: float, *, reuse: bool = False
) -> list[int]:
    """Gets or deletes a file, known by its name or its label. Asking twice gives the same transfer.

    With `reuse`, so it does after a get is done, until `forget_file`.
    """
    if not _is_name(name):
        raise MusterdError(f"{name[:80]!r} is not a file's name; `musterd host files` shows them")
    if kind == Kind.DELETE and await transfers.any_is_chunk(connection, [name]):
        raise MusterdError(f"{name} is part of an archived file; `musterd archive delete` removes those")
    async with connection.transaction():
        await check_hosts(connection, hosts)
        wanted = await _resolve(connection, hosts, name)
        asked = {
            last["host_id"]: last["id"]
            for last in await connection.fetch(_LAST, list(wanted), list(wanted.values()))
            if last["kind"] == kind and (last["is_open"] or (reuse and last["version"] is not None))
        }
        new = [NewTransfer(host, kind, each) for host, each in wanted.items() if host not in asked]
        return [*asked.values(), *await transfers.add_transfers(connection, new, now)]


async def _resolve(connection: Connection, hosts: Sequence[int], name: str) -> dict[int, str]:
    """The file's name on each host. Of several with that label, it is the one that the host has."""
    labelled = [row[0] for row in await connection.fetch(_LABELLED, name)]
    there = {row[0]: row[1] for row in await connection.fetch(_HAS_OR_GETS, hosts, [name, *labelled])}
    likely = sorted(set().union(*there.values())) or labelled or [name]
    wanted = {}
    for host in hosts:
        names = there.get(host, likely)
        if len(names) > 1 and name not in names:
            raise MusterdError(f"several files were put as {name!r}; name one of {', '.join(names[:5])}")
        wanted[host] = name if name in names else names[0]
    return wanted


async def find_transfer(connection: Connection, transfer_id: int) -> TransferStatus:
    for found in await transfers.read_transfers(connection, [transfer_id]):
        return found
    raise MusterdError(f"there is no transfer {transfer_id}; `musterd host transfers` shows them")


async def cancel_transfer(connection: Connection, transfer_id: int, now: float) -> TransferStatus:
    await transfers.end_transfers(connection, [transfer_id], State.CANCELLED, now)
    return await find_transfer(connection, transfer_id)


async def forget_file(connection: Connection, transfer_id: int) -> None:
    """The backend then deletes what the get has fetched."""
    await connection.execute("UPDATE host_transfer SET version = NULL, due_at = 0 WHERE id = $1", transfer_id)


async def fetched_file(connection: Connection, transfer_id: int) -> tuple[OutputKey, int]:
    """Where the file of a get is stored, and its size."""
    found = await find_transfer(connection, transfer_id)
    version = await connection.fetchval("SELECT version FROM host_transfer WHERE id = $1", transfer_id)
    if version is None:
        state = f"{found.state}: {found.reason}" if found.reason else found.state
        raise MusterdError(f"the server has no file of transfer {transfer_id}, a {found.kind} ({state})")
    return transfers.upload_key(transfer_id, version), found.nbytes
