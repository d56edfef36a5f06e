"""Inputs stay as long as was promised to each who shares them, and none stays for good."""

import io
import signal
import subprocess
import time
from asyncio import to_thread

import pytest

from musterd.clock import DAY, HOUR
from musterd.db.migrate import migrations
from musterd.files.input_uses import hold_inputs
from musterd.files.store import SMALL_BYTES
from musterd.model.tasks import Outcome
from musterd.results.retry import retry_jobs
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import MUSTERD, wait_for

_STORING = """
SELECT true FROM pg_locks JOIN pg_database ON oid = database
WHERE locktype = 'advisory' AND datname = current_database()
"""


def stored(backend):
    return [path.name for path in backend.project.files_folder.glob("download/*/*")]


@pytest.fixture
def file(backend):
    return backend.files.add_input(io.BytesIO(b"shared"), "in")


async def test_a_retry_leaves_the_input_of_another_failed_job(backend, connection, file):
    first, second = await add_jobs(connection, await add_app(connection), 2, inputs=(file,), max_errors=0)
    [host] = await backend.add_hosts(1)
    for job in (first, second):
        await backend.run(job, host, outcome=Outcome.ERROR)
    await retry_jobs(connection, backend.files, [first], [], backend.now)
    await backend.run(await connection.fetchval("SELECT id FROM open_job"), host)
    await backend.settle(7 * DAY - 1)
    assert stored(backend) == [file.name]
    await backend.settle(1)
    assert stored(backend) == []


async def test_an_upload_of_the_same_bytes_does_not_shorten_the_week(backend, connection, file):
    [job] = await add_jobs(connection, await add_app(connection), inputs=(file,), max_errors=0)
    await backend.run(job, *await backend.add_hosts(1), outcome=Outcome.ERROR)
    await hold_inputs(connection, {file.name: 0}, backend.now)
    await backend.settle(6 * DAY)
    assert stored(backend) == [file.name]


async def test_an_upload_waits_its_day_whoever_else_uses_it(backend, connection, file):
    await hold_inputs(connection, {file.name: 0}, backend.now)
    [job] = await add_jobs(connection, await add_app(connection), inputs=(file,))
    await backend.run(job, *await backend.add_hosts(1))
    await backend.settle(DAY - 1)
    assert stored(backend) == [file.name]


async def test_the_migration_restores_a_week_that_was_cut_short(backend, connection, file):
    [job] = await add_jobs(connection, await add_app(connection), inputs=(file,), max_errors=0)
    await backend.run(job, *await backend.add_hosts(1), outcome=Outcome.ERROR)
    await connection.execute("UPDATE input_file SET keep_until = 0")
    await connection.execute(migrations()[26].read_text())
    assert await connection.fetchval("SELECT keep_until FROM input_file") == backend.now + 7 * DAY


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
@pytest.mark.parametrize(
    "command", [("submit", "app", "data"), ("app", "add", "other", "data")], ids=" ".join
)
async def test_an_interrupted_command_leaves_nothing_for_good(
    backend, connection, pool, tmp_path, command, ending
):
    await add_app(connection)
    (tmp_path / "data").write_text("#!/bin/sh\n" + "#" * SMALL_BYTES)
    (tmp_path / "data").chmod(0o755)
    waiting = "SELECT true FROM pg_locks WHERE NOT granted AND $1 = ANY (pg_blocking_pids(pid))"
    async with connection.transaction():
        await connection.execute("LOCK batch IN SHARE MODE; SELECT FROM catalog FOR UPDATE")
        process = subprocess.Popen([*MUSTERD, "-C", backend.project.folder, *command], cwd=tmp_path)
        try:
            while not await pool.fetchval(waiting, connection.get_server_pid()):
                assert process.poll() is None
                await pool.execute("SELECT pg_sleep(0.05)")
            assert await backend.violations() == []  # its files may yet be used
            process.send_signal(ending)
            await to_thread(wait_for, lambda: process.poll() is not None)
        finally:
            process.kill()
    while await connection.fetchval(_STORING):
        await connection.execute("SELECT pg_sleep(0.05)")
    left = sorted(stored(backend))
    assert left
    strays = [sorted(violation.examples) for violation in await backend.violations()]
    assert strays == ([left] if ending == signal.SIGKILL else [])
    backend.now = time.time()
    for seconds, expected in ((DAY - HOUR, left), (2 * HOUR, [])):
        await backend.settle(seconds)
        await backend.settle()
        assert sorted(stored(backend)) == expected
    assert await backend.violations() == []
