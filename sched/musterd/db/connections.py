"""Connections to a project's database, embedded or not."""

import asyncio
import os
import secrets
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeAlias

import asyncpg

from musterd.db.dsn import MALFORMED, describe_dsn, parse_dsn
from musterd.db.embedded import EmbeddedPostgres
from musterd.db.failover import PoolerFull, connect_to_primary
from musterd.db.migrate import migrate
from musterd.errors import MusterdError
from musterd.project.folder import Project

Connection: TypeAlias = (
    "asyncpg.Connection[asyncpg.Record] | asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"
)
Pool: TypeAlias = "asyncpg.Pool[asyncpg.Record]"

OLDEST_POSTGRES = 15
CLOSE_SECONDS = 5

_HOME_REMEDY = "check HOME, and under systemd set ProtectHome=read-only"


@contextmanager
def database_dsn(project: Project) -> Iterator[str]:
    """An embedded server runs at least until the block ends."""
    if project.settings.server.database:
        yield project.settings.server.database
    else:
        with EmbeddedPostgres(project.database_folder) as server:
            yield server.dsn


@asynccontextmanager
async def connect(project: Project) -> AsyncIterator[Connection]:
    with database_dsn(project) as dsn:
        async with connect_to(dsn) as connection:
            yield connection


@asynccontextmanager
async def open_pool(project: Project, size: int) -> AsyncIterator[Pool]:
    """A connection that goes back to the pool is rolled back, but keeps its session's locks and settings."""
    with database_dsn(project) as dsn:
        if not project.database_checked:
            await check_database(dsn)
        pool = await asyncpg.create_pool(
            dsn,
            min_size=0,
            max_size=size,
            max_inactive_connection_lifetime=0,
            connect=connect_to_primary,
            reset=_keep_session,
        )
        try:
            yield pool
        finally:
            try:
                await asyncio.wait_for(pool.close(), CLOSE_SECONDS)
            except TimeoutError:
                pool.terminate()


@asynccontextmanager
async def connect_to(dsn: str) -> AsyncIterator[Connection]:
    """Connects, and brings the schema up to date."""
    async with connect_as_is(dsn) as connection:
        await make_tables(connection, dsn)
        yield connection


@asynccontextmanager
async def connect_as_is(dsn: str) -> AsyncIterator[Connection]:
    connection = await _open(dsn)
    try:
        version, name = connection.get_server_version().major, describe_dsn(dsn)
        if version < OLDEST_POSTGRES:
            raise MusterdError(f"{name} is PostgreSQL {version}; musterd needs {OLDEST_POSTGRES} or later")
        if (encoding := connection.get_settings().server_encoding) != "UTF8":
            raise MusterdError(f"{name} has the encoding {encoding}: create it with ENCODING 'UTF8'")
        yield connection
    finally:
        await connection.close(timeout=CLOSE_SECONDS)


async def make_tables(connection: Connection, dsn: str) -> None:
    try:
        await migrate(connection)
    except asyncpg.PostgresError as error:
        raise MusterdError(f"cannot make the tables in {describe_dsn(dsn)}: {error.args[0]}") from error


async def check_database(dsn: str) -> None:
    """Raises unless the database can be reached and has, or can be given, our tables."""
    async with connect_as_is(dsn) as connection:
        await require_own_session(connection, dsn)
        await make_tables(connection, dsn)


async def require_own_session(connection: Connection, dsn: str) -> None:
    """A pooler that shares sessions between clients would lose our locks, settings and notices."""
    if await _holds(connection, f"pg_backend_pid() = {connection.get_server_pid()}"):  # no pooler
        return
    token = secrets.token_hex()
    await connection.execute(f"SET musterd.session = '{token}'")
    is_marked = f"current_setting('musterd.session', true) = '{token}'"
    async with connect_as_is(dsn) as other:
        if await _holds(other, is_marked) or not await _holds(connection, is_marked):
            raise MusterdError(
                f"{describe_dsn(dsn)} is behind a pooler that shares sessions between clients: "
                "set pool_mode = session, or connect to PostgreSQL directly"
            )


async def _holds(connection: Connection, condition: str) -> bool:
    """Prepares no statement, since that needs a session too."""
    return await connection.execute(f"SELECT WHERE {condition}") == "SELECT 1"


async def _open(dsn: str) -> "asyncpg.Connection[asyncpg.Record]":
    parsed = parse_dsn(dsn)
    try:
        for file in parsed.files:  # OpenSSL's errors name no file
            open(file).close()
        return await connect_to_primary(dsn)
    except ssl.SSLCertVerificationError as error:
        demand = ", as channel_binding=require asks" if parsed.wants_binding else ""
        cause = f"its certificate cannot be verified{demand}: {error.verify_message}; see to sslrootcert"
    except asyncpg.ClientConfigurationError as error:
        cause = error.args[0]
    except ValueError:  # its text may quote a piece of the password
        raise MusterdError(MALFORMED) from None
    except PoolerFull:
        cause = "it let us in, but answers no statement; if it is a pooler, raise its pool size"
    except TimeoutError:
        cause = "no answer in time"
    except ConnectionRefusedError:
        cause = "Connection refused"
    except asyncpg.TargetServerAttributeNotMatched:
        cause = "it is a standby; name the primary too"
    except OSError as error:
        cause = error.strerror or str(error)
        if error.filename:
            cause = f"{error.filename}: {cause}"
            if isinstance(error, PermissionError):
                cause += f"; {_HOME_REMEDY}"
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        cause, home = error.args[0], os.path.expanduser("~")
        if "authentication failed" in cause and not os.access(home, os.X_OK, effective_ids=True):
            cause += f", and {home}/.pgpass cannot be read; {_HOME_REMEDY}"
    raise MusterdError(f"cannot connect to {describe_dsn(dsn)}: {cause}")


async def _keep_session(connection: object) -> None:
    """Spares the round trip that asyncpg would make on every release."""
