"""Finds the primary among the servers of a DSN, and sets up a session on it.

asyncpg alone would stop at the first server that is silent, starting or shutting down.
"""

import asyncio
import socket
from collections import deque
from functools import cache
from typing import Any

import asyncpg

from musterd.db.dsn import Dsn, parse_dsn

CONNECT_SECONDS = 15
SERVER_SECONDS = 4
"""The time allowed for each server, when the DSN names several."""

_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# Compiling a query takes longer than running any of ours, and claims are written for READ COMMITTED.
_SESSION = {"jit": "off", "default_transaction_isolation": "read committed"}
# A machine that is cut off would otherwise keep its locks for two hours.
_SESSION |= {"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3"}


class PoolerFull(TimeoutError):
    """A pooler lets a client in at once, and makes its first statement wait for a connection."""


async def connect_to_primary(dsn: str | None = None, **options: Any) -> "asyncpg.Connection[asyncpg.Record]":
    """Takes the arguments of `asyncpg.connect`, and starts with the server that last worked."""
    assert dsn
    parsed, servers = _parsed(dsn)
    seconds = parsed.connect_timeout or (SERVER_SECONDS if len(servers) > 1 else CONNECT_SECONDS)
    options |= {"target_session_attrs": "primary", "server_settings": {"application_name": "musterd"}}
    failures = []
    for server in list(servers):
        try:
            return await _set_up(await asyncpg.connect(server, timeout=seconds, **options), parsed, seconds)
        except _FAILURES as error:
            failures.append(error)
            if servers[0] == server:
                servers.rotate(-1)
    raise min(failures, key=lambda error: not isinstance(error, asyncpg.PostgresError))  # these say the most


async def _set_up(
    connection: "asyncpg.Connection[asyncpg.Record]", dsn: Dsn, seconds: float
) -> "asyncpg.Connection[asyncpg.Record]":
    """PgBouncer refuses settings at start-up, and one in the wrong mode breaks a prepared statement."""
    calls = (f"set_config({_text(k)}, {_text(v)}, false)" for k, v in (dsn.session | _SESSION).items())
    try:
        link = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
        for option in dsn.socket_options if link.family != socket.AF_UNIX else ():
            link.setsockopt(*option)
        async with asyncio.timeout(seconds):
            await connection.execute(f"SELECT {', '.join(calls)}")
    except BaseException as error:
        connection.terminate()
        if isinstance(error, TimeoutError):
            raise PoolerFull from None
        raise
    return connection


def _text(value: str) -> str:
    return "E'{}'".format(value.replace("\\", "\\\\").replace("'", "''"))


@cache
def _parsed(dsn: str) -> tuple[Dsn, deque[str]]:
    """The cached deque remembers which server last worked."""
    parsed = parse_dsn(dsn)
    return parsed, deque(parsed.servers)
