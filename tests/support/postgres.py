"""One PostgreSQL for the whole run, with a database for each project."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import asyncpg

from musterd.store.database import check_database
from musterd.store.locks import lock


def run_apart(coroutine):
    """Works from synchronous and asynchronous tests alike."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


class Databases:
    def __init__(self, server, folder):
        self._server = server
        with lock(folder / "template.lock"):  # pytest-xdist's workers share the server
            if not self._ask("SELECT true FROM pg_database WHERE datname = 'migrated'"):
                self._ask("DROP DATABASE IF EXISTS draft")
                self._ask("CREATE DATABASE draft")
                run_apart(check_database(server.dsn_of("draft")))
                self._ask("ALTER DATABASE draft RENAME TO migrated")

    @contextmanager
    def fresh(self, template="migrated"):
        """Yields a new database's DSN. With "template0" it has no tables."""
        name = f"test_{uuid.uuid4().hex}"
        self._ask(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield self._server.dsn_of(name)
        finally:
            self._ask(f"DROP DATABASE {name} WITH (FORCE)")

    def _ask(self, statement):
        async def ask():
            connection = await asyncpg.connect(self._server.dsn)
            try:
                return await connection.fetchval(statement)
            finally:
                await connection.close()

        return run_apart(ask())
