import io

import pytest

from musterd.clock import DAY
from musterd.errors import MusterdError
from musterd.files.deletion_lock import deletions_paused
from musterd.files.store import SMALL_BYTES
from musterd.jobs.submit import submit
from musterd.model.jobs import JobSpec, NewJob, OutputFile
from musterd.model.small_inputs import small_input
from musterd.retention.delete import delete_batches
from tests.support.catalog import add_app, add_jobs

TABLES = "batch batch_progress job job_spec open_job ended_job running_task ended_task task upload chore"


async def rows_left(connection, tables):
    return [name for name in tables.split() if await connection.fetchval(f"SELECT count(*) FROM {name}")]


def files_left(backend):
    return [path for path in backend.project.files_folder.rglob("*") if path.is_file()]


async def test_a_batch_goes_with_all_that_it_stored(backend, connection):
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),))
    spec = JobSpec(
        app_id=app.id, outputs=app.outputs, inputs=(backend.files.add_input(io.BytesIO(b"a"), "a"),)
    )
    jobs = [NewJob(inputs=(small_input(b"%d" % number, "own"),)) for number in range(5)]
    batch = await submit(connection, spec, jobs, now=backend.now)
    [host] = await backend.add_hosts(1)
    await backend.run(1, host, b"small")
    await backend.run(2, host, b"x" * (SMALL_BYTES + 1))
    await backend.report(await backend.send(3, host), b"not yet judged")
    running = await backend.send(4, host)

    assert await delete_batches(connection, [batch.id], backend.now, owner="ann") == 0
    assert await delete_batches(connection, [batch.id], backend.now) == 5
    await backend.report(running)
    await backend.settle(DAY)
    assert await rows_left(connection, f"{TABLES} small_input input_file") == []
    assert files_left(backend) == [] and await backend.violations() == []
    assert await connection.fetchval("SELECT total_credit FROM account") > 0


async def test_nothing_is_cancelled_during_a_backup(backend, connection, pool):
    [job] = await add_jobs(connection, await add_app(connection))
    async with pool.acquire() as backup, deletions_paused(backup):
        with pytest.raises(MusterdError, match="a backup"):
            await delete_batches(connection, [1], backend.now)
    assert await backend.open_job(job)


async def test_the_commands_lose_nothing_unasked(musterd, backend, connection, tmp_path):
    (tmp_path / "app.sh").write_text("#!/bin/sh\n")
    for name in "old", "twin":
        await musterd("app", "add", name, "app.sh")
    for name in "abc":
        await musterd("submit", "old", "--name", name, "--quorum", 1)
    await backend.run(1, *await backend.add_hosts(1), b"")
    for name in "ab":
        assert "add --yes" in await musterd.refused("delete", "--batch", name)
    await musterd("fetch", "results")
    assert await musterd.json("delete", "--batch", "a") == {"deleted": 1}
    assert await musterd.json("delete", "--batch", "b", "--yes") == {"deleted": 1}

    assert "old has batch 3 (c)" in await musterd.refused("app", "delete", "old")
    assert (await musterd("app", "delete", "old", "--with-batches")).out == "Deleted old and 1 job.\n"
    for app, files_stay in ("twin", True), (None, False):
        await backend.settle(DAY)
        assert bool(files_left(backend)) == files_stay and await backend.violations() == []
        if app:
            await musterd("app", "delete", app)
    assert await rows_left(connection, f"{TABLES} app app_version line host_version version_record") == []

    # A host that has the deleted 1.00 would run it in place of a new 1.00.
    assert "up to version 1.00" in await musterd.refused("app", "add", "old", "app.sh", "--version", "1.00")
    await musterd("app", "add", "old", "app.sh")
    assert await connection.fetchval("SELECT min(version_num) FROM app_version") == 101
