import asyncio
import io
import os
import shutil
import stat

import pytest

from musterd.admin.backup import BATCH_ID_GAP, JOB_ID_GAP, back_up
from musterd.db.connections import connect
from musterd.db.embedded import EmbeddedPostgres
from musterd.errors import MusterdError
from musterd.files.deletion_lock import may_delete_files
from musterd.files.store import FileStore
from musterd.files.upload_rows import last_unlisted_job
from musterd.model.small_inputs import small_input
from musterd.project.folder import Project
from musterd.project.keys import Keys
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import Cli
from tests.support.postgres import run_apart


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("original"), name="Original")
    with EmbeddedPostgres(project.database_folder):
        yield project
    shutil.rmtree(project.folder)


async def test_a_backup_taken_during_writes_is_consistent(embedded, tmp_path):
    (embedded.folder / "holidays").write_text("YEAR 2030\n")
    files = FileStore(embedded.files_folder)
    async with connect(embedded) as connection:
        app = await add_app(connection)

        async def submit(content):
            await add_jobs(
                connection,
                app,
                50,
                inputs=(files.add_input(io.BytesIO(content), "in"), small_input(content, "small")),
            )

        await submit(b"first")
        await connection.execute("INSERT INTO upload VALUES (1, 0, 0, 0, 'md5', 'sha', 'a small output')")
        backup = asyncio.create_task(asyncio.to_thread(Cli(embedded.folder), "backup", tmp_path / "backup"))
        batches = 1
        while not (await asyncio.wait([backup], timeout=0.05))[0]:
            batches += 1
            await submit(b"%d" % batches)
        await backup
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o700

    Cli(tmp_path)("restore", tmp_path / "backup", "restored")
    restored = Project.open(tmp_path / "restored")
    assert restored.settings == embedded.settings
    assert (restored.folder / "holidays").read_text() == "YEAR 2030\n"
    assert Keys.load(restored.keys_folder).private_key().private_numbers() == (
        Keys.load(embedded.keys_folder).private_key().private_numbers()
    )
    async with connect(restored) as connection:
        names = await connection.fetch("SELECT definition #>> '{inputs, 0, name}' FROM job_spec")
        assert 1 <= len(names) <= batches
        assert all(FileStore(restored.files_folder).path(name).exists() for (name,) in names)
        contents = {row[0] for row in await connection.fetch("SELECT content FROM small_input")}
        assert contents == {b"first", *(b"%d" % number for number in range(2, len(names) + 1))}
        for table in ("job", "open_job"):
            assert await connection.fetchval(f"SELECT count(*) FROM {table}") == 50 * len(names)
        assert await connection.fetchval("SELECT content FROM upload") == b"a small output"
        assert await last_unlisted_job(connection) == await connection.fetchval("SELECT max(id) FROM job")
        assert (await add_jobs(connection, app))[0] > JOB_ID_GAP
        assert await connection.fetchval("SELECT max(id) FROM batch") > BATCH_ID_GAP
        first_ids = await connection.fetchrow("SELECT max(id), max(batch_id) FROM job")
    Cli(tmp_path)("restore", tmp_path / "backup", "again")
    async with connect(Project.open(tmp_path / "again")) as connection:
        await add_jobs(connection, app)
        ids = await connection.fetchrow("SELECT max(id), max(batch_id) FROM job")
        assert ids[0] > first_ids[0] + 1000 and ids[1] > first_ids[1]
    shutil.rmtree(restored.folder)


async def test_deletion_waits_for_a_backup(embedded, tmp_path):
    async def may_delete():
        async with connect(embedded) as connection:
            return await may_delete_files(connection)

    answers = []
    await back_up(embedded, tmp_path / "backup", lambda: answers or answers.append(run_apart(may_delete())))
    assert answers == [False]
    assert await may_delete()


@pytest.mark.parametrize("line", ['storage = "{0}"', "  Storage='{1}'  # the large disk"])
async def test_a_files_folder_elsewhere_becomes_the_copys_own(embedded, tmp_path, line):
    disk, settings = tmp_path / "disk", embedded.folder / "musterd.toml"
    disk.mkdir()
    stored, before = FileStore(disk).add_input(io.BytesIO(b"far"), "in"), settings.read_text()
    settings.write_text(before + line.format(disk, os.path.relpath(disk, embedded.folder)))
    try:
        await back_up(Project.open(embedded.folder), tmp_path / "backup")
        with pytest.raises(MusterdError, match="its storage"):
            await back_up(Project.open(embedded.folder), disk / "backup")
    finally:
        settings.write_text(before)
    copy = Project.open(tmp_path / "backup/project")
    assert copy.settings == embedded.settings
    assert FileStore(copy.files_folder).path(stored.name).read_bytes() == b"far"


def test_refusals_change_nothing(embedded, cli, tmp_path):
    original = Cli(embedded.folder)
    assert "not the embedded one" in cli.refused("backup", tmp_path / "backup")
    assert "inside the project" in original.refused("backup", embedded.folder / "backup")
    assert "database.dump is missing" in original.refused("restore", tmp_path, tmp_path / "new")

    run_apart(back_up(embedded, tmp_path / "backup"))
    assert "not empty" in original.refused("restore", tmp_path / "backup", embedded.folder)
    dump = tmp_path / "backup/database.dump"
    dump.write_bytes(dump.read_bytes()[:5000])
    assert "pg_restore: error" in original.refused("restore", tmp_path / "backup", tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["backup"]
