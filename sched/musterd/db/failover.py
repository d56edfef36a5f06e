"""Finds the primary among the servers of a DSN.

asyncpg alone would stop at the first one that is silent, starting or shutting down.
"""

from collections import deque
from functools import cache
from typing import Any

import asyncpg

SERVER_SECONDS = 4
"""The time allowed for each server, when the DSN names several."""

_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


async def connect_to_primary(dsn: str | None = None, **options: Any) -> "asyncpg.Connection[asyncpg.Record]":
    """Takes the arguments of `asyncpg.connect`, and starts with the server that last worked."""
    assert dsn
    servers = _servers(dsn)
    options["target_session_attrs"] = "primary"
    if len(servers) > 1:
        options["timeout"] = SERVER_SECONDS
    failures = []
    for server in list(servers):
        try:
            connection: asyncpg.Connection[asyncpg.Record] = await asyncpg.connect(server, **options)
        except _FAILURES as error:
            failures.append(error)
            if servers[0] == server:
                servers.rotate(-1)
        else:
            return connection
    raise min(failures, key=lambda error: not isinstance(error, asyncpg.PostgresError))  # these say the most


@cache
def _servers(dsn: str) -> deque[str]:
    """A DSN for each server. The cached deque remembers which one last worked."""
    start, _, rest = dsn.partition("://")
    authority = rest.split("/")[0].split("?")[0]
    user, at, hosts = authority.rpartition("@")
    return deque(f"{start}://{user}{at}{host}{rest[len(authority) :]}" for host in hosts.split(","))
