import io
import shutil
import stat

import pytest

from musterd.accounts.users import create_account
from musterd.admin import move_database as moving
from musterd.admin.move_database import move_database
from musterd.archive.durability import Code
from musterd.archive.files import add_file
from musterd.db.connections import connect, connect_as_is, connect_to
from musterd.db.embedded import EmbeddedPostgres
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.host_files.transfers import NewTransfer, add_transfers
from musterd.importer.writer import ImportWriter
from musterd.model.small_inputs import small_input
from musterd.model.transfers import Kind
from musterd.project.folder import Project
from tests.fixtures.commands import QuickCli
from tests.support.catalog import add_app, add_jobs

SCHEMA = """
SELECT array_agg(line ORDER BY line) FROM (
    SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'
    UNION ALL SELECT tgname || tgenabled::text FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT sequencename || last_value FROM pg_sequences WHERE last_value > 0
) AS parts (line)
"""


class Interrupted(Exception):
    pass


def interrupt(*arguments):
    raise Interrupted


async def everything(connection):
    tables = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = {name: await connection.fetch(f'SELECT t::text FROM "{name}" t ORDER BY 1') for (name,) in tables}
    return {name: [row[0] for row in found] for name, found in rows.items()}, await connection.fetchval(
        SCHEMA
    )


@pytest.fixture
def embedded(tmp_path):
    project = Project.create(tmp_path / "project", name="Möbius")
    with (project.folder / "musterd.toml").open("a") as settings:
        settings.write("port = 8123  # behind nginx\n")
    with EmbeddedPostgres(project.database_folder):
        yield project
    shutil.rmtree(project.folder)


async def test_a_move_that_is_interrupted_at_every_step_loses_nothing(
    embedded, databases, monkeypatch, capsys
):
    musterd, files = QuickCli(capsys, "-C", embedded.folder), FileStore(embedded.files_folder)

    async def submit(name):
        async with connect(Project.open(embedded.folder)) as connection:
            inputs = (files.add_input(io.BytesIO(b"large"), "in"), small_input(bytes(range(256)), "small"))
            await add_jobs(connection, await add_app(connection, name), 300, inputs=inputs, fpops=1 / 3 + 1e9)
            await create_account(connection, f"{name}@example.org", now=0.1)
            source, code = embedded.folder / "musterd.toml", Code(2, 5, 3)
            await add_file(connection, files, source, name, code, durability=0.9, drop=False, now=0.1)
            await add_transfers(connection, [NewTransfer(1, Kind.GET, name)], 0.1)
            return await everything(connection)

    await submit("first")
    with databases.fresh("template0") as dsn, databases.fresh() as used:
        assert "has tables already" in await musterd.refused("move", "database", used)
        async with connect(embedded):
            assert "another command is using" in await musterd.refused("move", "database", dsn)

        with pytest.raises(Interrupted):
            await move_database(embedded, dsn, interrupt)
        await submit("after_a_part")

        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            patch.setattr(moving, "save_settings", interrupt)
            await move_database(embedded, dsn)
        with pytest.raises(MusterdError, match="was interrupted"):
            async with connect_to(dsn):
                pass
        before = await submit("after_a_whole_copy")

        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            patch.setattr(EmbeddedPostgres, "__exit__", lambda self, *_: interrupt(self._stack.close()))
            await move_database(embedded, dsn)
        assert "run `musterd move database` again" in await musterd.refused("app", "list")

        for _ in range(2):
            assert "The project is in the database" in (await musterd("move", "database", dsn)).out
        async with connect_as_is(dsn) as connection:
            assert await everything(connection) == before
        assert len((await submit("after_the_move"))[0]["job"]) == 1200
        assert "move that with PostgreSQL's own tools" in await musterd.refused("move", "database", used)

    with pytest.raises(MusterdError, match="has moved out"):  # a command that had read the old settings
        async with connect(embedded):
            pass
    settings = embedded.folder / "musterd.toml"
    assert "port = 8123  # behind nginx" in settings.read_text() and "Möbius" in settings.read_text()
    assert stat.S_IMODE(settings.stat().st_mode) == 0o600


async def test_ids_go_on_from_where_an_import_left_them(embedded, databases):
    async with connect(embedded) as connection:
        writer = ImportWriter(connection, 0, {})
        await writer.keep_ids_above("account", 4711)
        await writer.keep_ids_above("job", 90_000)
    with databases.fresh("template0") as dsn:
        await move_database(embedded, dsn)
        async with connect_to(dsn) as connection:
            assert (await create_account(connection, "ann@example.org", now=0)).id == 4712
            await add_jobs(connection, await add_app(connection), 1)
            assert await connection.fetchval("SELECT id FROM job") == 90_001
