import asyncio
import socket

import asyncpg
import pytest

from musterd.db import migrate
from musterd.db.connections import check_database, connect, connect_to
from musterd.errors import MusterdError
from tests.support.commands import Cli


async def applied(connection):
    return await connection.fetchval("SELECT array_agg(number ORDER BY number) FROM migration")


def test_no_two_migrations_share_a_number():
    files = list(migrate.migrations().values())
    assert files == sorted(files[0].parent.glob("*.sql"))


async def test_programs_that_start_together_migrate_once(databases):
    with databases.fresh("template0") as dsn:
        await asyncio.gather(*(check_database(dsn) for _ in range(4)))
        async with connect_to(dsn) as connection:
            assert await applied(connection) == list(migrate.migrations())


async def test_an_upgrade_is_all_or_none(project, connection, tmp_path, monkeypatch):
    known = migrate.migrations()
    good, last = tmp_path / "good.sql", tmp_path / "last.sql"
    good.write_text("CREATE TABLE novelty (x integer)")
    last.write_text("SELECT 1 / 0")
    monkeypatch.setattr(migrate, "migrations", lambda: {**known, 9001: good, 9002: last})
    with pytest.raises(MusterdError, match="division by zero"):
        await check_database(project.settings.server.database)
    assert await applied(connection) == list(known)

    last.write_text("INSERT INTO novelty VALUES (1)")
    for _ in range(2):
        await check_database(project.settings.server.database)
    assert await connection.fetchval("SELECT count(*) FROM novelty") == 1


async def test_a_newer_database_is_refused(project, connection):
    await connection.execute("INSERT INTO migration VALUES (9999)")
    with pytest.raises(MusterdError, match=r"schema 9999.*upgrade musterd"):
        async with connect(project):
            pass


async def test_the_pool_rolls_back_and_outlives_its_connections(pool, connection):
    async with pool.acquire() as borrowed:
        pid = borrowed.get_server_pid()
        with pytest.raises(asyncpg.DivisionByZeroError):
            async with borrowed.transaction():
                await borrowed.execute("DELETE FROM migration; SELECT 1 / 0")
    await connection.execute("SELECT pg_terminate_backend($1, 60000)", pid)
    assert await applied(pool) == list(migrate.migrations())


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://me:hunter2@127.0.0.1:{}/jobs",
        "postgresql://127.0.0.1:{}/jobs?user=me&password=hunter2",
        "postgresql://me:hunter2/hunter2@127.0.0.1:{}/jobs",
        "postgresql://me:hunter2@hunter2@127.0.0.1:{}/jobs",
        "postgresql://me:hunter2?password=hunter2@127.0.0.1:{}/jobs",
    ],
)
async def test_a_password_stays_out_of_messages(dsn, closed_port):
    with pytest.raises(MusterdError, match="cannot connect") as refusal:
        await check_database(dsn.format(closed_port))
    assert "hunter2" not in str(refusal.value)


def test_an_unreachable_database_gets_one_line(cli, tmp_path, closed_port):
    dsn = f"postgresql://me:hunter2@127.0.0.1:{closed_port}/jobs"
    line = f"musterd: cannot connect to the database 127.0.0.1:{closed_port}/jobs: Connection refused"
    assert cli.refused("serve", "--port", 0, "--database", dsn) == line
    assert Cli(tmp_path).refused("init", "new", "--database", dsn) == line
    assert not (tmp_path / "new").exists()
