"""One PostgreSQL for the whole run, with a database for each project."""

import asyncio
import hashlib
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import asyncpg

from musterd.db.connections import check_database
from musterd.db.migrate import migrations
from musterd.file_locks import lock


def run_apart(coroutine):
    """Works from synchronous and asynchronous tests alike."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


class Databases:
    def __init__(self, dsn, folder):
        self._dsn = dsn
        schema = b"".join(path.read_bytes() for path in migrations().values())
        self._template = f"musterd_{hashlib.sha256(schema).hexdigest()[:16]}"
        with lock(folder / "template.lock"):  # pytest-xdist's workers share the server
            if not self._ask(f"SELECT true FROM pg_database WHERE datname = '{self._template}'"):
                self._ask("DROP DATABASE IF EXISTS musterd_draft")
                self._ask("CREATE DATABASE musterd_draft")
                run_apart(check_database(self._dsn_of("musterd_draft")))
                self._ask(f"ALTER DATABASE musterd_draft RENAME TO {self._template}")

    @contextmanager
    def fresh(self, template=None):
        """Yields a new database's DSN. With "template0" it has no tables."""
        name = f"test_{uuid.uuid4().hex}"
        self._ask(f"CREATE DATABASE {name} TEMPLATE {template or self._template}")
        try:
            yield self._dsn_of(name)
        finally:
            self._ask(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def closed(self, dsn):
        """Cuts a database's connections and refuses new ones."""
        name = urlsplit(dsn).path.lstrip("/")
        self._ask(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        self._ask(f"SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = '{name}'")
        try:
            yield
        finally:
            self._ask(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    def _dsn_of(self, name):
        return re.sub(r"(://[^/?]*)[^?]*", rf"\1/{name}", self._dsn, count=1)

    def _ask(self, statement):
        async def ask():
            connection = await asyncpg.connect(self._dsn)
            try:
                return await connection.fetchval(statement)
            finally:
                await connection.close()

        return run_apart(ask())
