"""Connections to a project's database, embedded or not."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeAlias

import asyncpg

from musterd.db.embedded import EmbeddedPostgres
from musterd.db.failover import connect_to_primary
from musterd.db.migrate import migrate
from musterd.errors import MusterdError
from musterd.project.folder import Project

Connection: TypeAlias = (
    "asyncpg.Connection[asyncpg.Record] | asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"
)
Pool: TypeAlias = "asyncpg.Pool[asyncpg.Record]"

OLDEST_POSTGRES = 15
CONNECT_SECONDS = 15
CLOSE_SECONDS = 5

# Compiling a query takes longer than running any of ours, and claims are written for READ COMMITTED.
_SESSION = {"application_name": "musterd", "jit": "off", "default_transaction_isolation": "read committed"}
# A machine that is cut off would otherwise keep its locks for two hours.
_SESSION |= {"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3"}

# With a stray @, a piece of the password would be taken for a host's name, and looked up.
_DSN = re.compile(r"\w+://([^@/?#]*@)?[^@#]*")
_MALFORMED = "cannot connect: the DSN is malformed. In a name or password, write @ / ? # as %40 %2F %3F %23"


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
            timeout=CONNECT_SECONDS,
            server_settings=_SESSION,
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
    connection = await _open(dsn)
    try:
        version = connection.get_server_version().major
        if version < OLDEST_POSTGRES:
            raise MusterdError(
                f"{_name(dsn)} is PostgreSQL {version}; musterd needs {OLDEST_POSTGRES} or later"
            )
        if (encoding := connection.get_settings().server_encoding) != "UTF8":
            raise MusterdError(f"{_name(dsn)} has the encoding {encoding}: create it with ENCODING 'UTF8'")
        try:
            await migrate(connection)
        except asyncpg.PostgresError as error:
            raise MusterdError(f"cannot make the tables in {_name(dsn)}: {error.args[0]}") from error
        yield connection
    finally:
        await connection.close(timeout=CLOSE_SECONDS)


async def check_database(dsn: str) -> None:
    """Raises unless the database can be reached and has, or can be given, our tables."""
    async with connect_to(dsn):
        pass


async def _open(dsn: str) -> "asyncpg.Connection[asyncpg.Record]":
    if not _DSN.fullmatch(dsn):
        raise MusterdError(_MALFORMED)
    try:
        return await connect_to_primary(dsn, timeout=CONNECT_SECONDS, server_settings=_SESSION)
    except ValueError:  # its text may quote a piece of the password
        raise MusterdError(_MALFORMED) from None
    except TimeoutError:
        cause = f"no answer in {CONNECT_SECONDS} s"
    except ConnectionRefusedError:
        cause = "Connection refused"
    except asyncpg.TargetServerAttributeNotMatched:
        cause = "it is a standby; name the primary too"
    except OSError as error:
        cause = error.strerror or str(error)
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        cause = error.args[0]
    raise MusterdError(f"cannot connect to {_name(dsn)}: {cause}")


def _name(dsn: str) -> str:
    """Leaves out the user and the parameters: either may hold a password."""
    return "the database " + dsn.partition("://")[2].partition("?")[0].rpartition("@")[2].lstrip("/")


async def _keep_session(connection: object) -> None:
    """Spares the round trip that asyncpg would make on every release."""
