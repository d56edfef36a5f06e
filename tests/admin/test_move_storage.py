import asyncio
import io

import pytest

from musterd.admin.move_storage import StorageMove
from musterd.feeder.heartbeat import Heartbeat
from musterd.files.open import open_files
from musterd.files.store import FileStore, OutputKey
from musterd.files.stray_files import storing_inputs
from musterd.project.folder import Project
from musterd.server.resources import sole_server
from musterd.settings.storage import StorageSettings

KEY = OutputKey(7, 0, 0)


def upload(files, content):
    attempt = files.start_upload(KEY, 0, len(content))
    attempt.seal(content)
    attempt.stage()
    attempt.publish()
    attempt.close()


def contents(files):
    keys = [*sorted(files.input_names()), *files.versions(KEY)]
    return [(key, b"".join(files.chunks(key, files.stat(key).nbytes))) for key in keys]


@pytest.fixture
def target(project, seaweed, configure):
    settings = seaweed.settings()
    configure(project, **{name: value for name, value in settings.items() if "key" in name})
    return StorageSettings(**settings)


def flags(target):
    return "move", "storage", target.storage, "--endpoint", target.s3_endpoint


async def test_a_move_in_several_runs_ends_with_what_the_folder_holds(project, target, musterd):
    files = FileStore(project.files_folder)
    gone = files.add_input(io.BytesIO(b"deleted between the runs"))
    files.add_program(io.BytesIO(bytes(6 * 2**20)), "in two parts.exe")
    files.add_input(io.BytesIO(b""))
    upload(files, b"first")
    with pytest.raises(ZeroDivisionError):
        StorageMove(project, target, lambda: 1 / 0).copy()
    with sole_server(project):
        assert "stop that first" in await musterd.refused(*flags(target))
    assert not Project.open(project.folder).settings.storage.in_bucket

    files.delete_input(gone.name)
    upload(files, b"second")
    for _ in range(2):
        await musterd(*flags(target))
    moved = Project.open(project.folder)
    assert moved.settings.storage == target
    assert contents(open_files(moved)) == contents(files) and len(contents(files)) == 4


async def test_a_bucket_with_another_projects_files_is_left_alone(
    project, target, musterd, new_project, configure
):
    with new_project() as other:
        theirs = open_files(
            configure(other, **{name: getattr(target, name) for name in target.__struct_fields__})
        )
        stored = theirs.add_input(io.BytesIO(b"theirs"))
    assert "holds other files" in await musterd.refused(*flags(target))
    assert theirs.stat(stored.name)
    assert "is not a bucket" in await musterd.refused("move", "storage", "elsewhere")


async def test_the_last_step_waits_for_commands_and_refuses_other_servers(
    project, target, musterd, pool, connection
):
    async def beat():
        while True:
            await Heartbeat("another machine").part(pool)
            await asyncio.sleep(0.1)

    beating = asyncio.create_task(beat())
    assert "still being served" in await musterd.refused(*flags(target))
    beating.cancel()
    await asyncio.wait([beating])
    await connection.execute("DELETE FROM feeder")

    async with storing_inputs(connection, 0):
        move = asyncio.create_task(musterd(*flags(target)))
        waits = (
            "SELECT true FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
        )
        while not await connection.fetchval(waits):
            assert not move.done()
            await asyncio.sleep(0.02)
        late = FileStore(project.files_folder).add_input(io.BytesIO(b"late"))
    await move
    assert open_files(Project.open(project.folder)).stat(late.name)
