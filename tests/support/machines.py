"""Several `musterd serve` on one database, and a PostgreSQL with a synchronous standby."""

import asyncio
import shutil
import signal
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from types import SimpleNamespace

import asyncpg
import psutil

from musterd.db.embedded import EmbeddedPostgres
from musterd.db.embedded.cluster import ROLE, installed_programs, without_postgres_variables
from tests.support.commands import Server
from tests.support.links import Link


def start_machine(project, folder, **settings):
    """Serves a copy of the project's settings and keys."""
    shutil.copytree(project.keys_folder, folder / "keys")
    shutil.copy(project.folder / "musterd.toml", folder)
    return Server(folder, **settings)


def kill_family(pid):
    """Ends a process and its descendants as a power cut would."""
    family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(sent)


@asynccontextmanager
async def primary_and_standby(folder):
    """`.dsn` names both. `.primary` and `.standby` are the servers, and `.links` lead to them."""
    async with AsyncExitStack() as stack:
        primary = stack.enter_context(EmbeddedPostgres(folder / "primary"))
        (folder / "standby").mkdir(mode=0o700)
        data = folder / "standby" / "data"
        subprocess.run(
            [
                installed_programs() / "pg_basebackup",
                "-d",
                primary.dsn,
                "-D",
                data,
                "-c",
                "fast",
                "--no-sync",
            ],
            env=without_postgres_variables(),
            check=True,
        )
        # The standby may run as an account that cannot reach the primary's socket.
        port = (await stack.enter_async_context(Link(primary.dsn))).port
        (data / "standby.signal").touch()
        source = f"host=127.0.0.1 port={port} user={ROLE} sslmode=disable gssencmode=disable"
        (data / "postgresql.auto.conf").write_text(f"primary_conninfo = '{source}'\n")
        standby = await asyncio.to_thread(stack.enter_context, EmbeddedPostgres(folder / "standby"))
        links = [await stack.enter_async_context(Link(server.dsn)) for server in (primary, standby)]
        hosts = ",".join(f"127.0.0.1:{link.port}" for link in links)
        await _make_synchronous(primary.dsn)
        dsn = f"postgresql://{ROLE}@{hosts}/postgres?sslmode=disable"
        yield SimpleNamespace(dsn=dsn, primary=primary, standby=standby, links=links)


async def _make_synchronous(dsn):
    connection = await asyncpg.connect(dsn)
    await connection.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
    await connection.execute("SELECT pg_reload_conf()")
    async with asyncio.timeout(60):
        while not await connection.fetchval("SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication"):
            await asyncio.sleep(0.1)
    await connection.close()
