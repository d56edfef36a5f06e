"""Small inputs are rows: stored with their jobs, and kept exactly as long as files would be."""

import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from musterd.clock import DAY, HOUR
from musterd.errors import MusterdError
from musterd.files.store import SMALL_BYTES
from musterd.jobs import input_writer
from musterd.jobs.submit import submit
from musterd.model.jobs import JobSpec, NewJob
from musterd.model.small_inputs import small_input
from musterd.model.tasks import Outcome, WorkKind
from musterd.results.cancel import cancel_jobs
from musterd.results.retry import retry_jobs
from musterd.retention.file_deletion import FileDeletionTask
from tests.support.catalog import add_app, small_contents


@pytest.fixture
async def app(connection):
    return await add_app(connection)


@pytest.fixture
def add(connection, backend, app):
    """Submits a job for each content, and returns their ids."""

    async def add(*contents, **fields):
        jobs = [NewJob(inputs=(small_input(content, "in"),)) for content in contents]
        spec = JobSpec(app_id=app.id, **fields)
        batch = await submit(connection, spec, jobs, now=backend.now, files=backend.files)
        return range(batch.first_job, batch.last_job + 1)

    return add


@pytest.fixture
def stored(connection, backend):
    """The contents of all rows, once `check` has passed."""

    async def stored():
        assert await backend.violations() == []
        return sorted(row[0] for row in await connection.fetch("SELECT content FROM small_input"))

    return stored


async def test_only_a_large_file_or_a_pipe_goes_to_storage(musterd, app, backend, connection, stored_jobs):
    contents = {"empty": b"", "largest": os.urandom(SMALL_BYTES), "large": os.urandom(SMALL_BYTES + 1)}
    for name, content in contents.items():
        Path(name).write_bytes(content)
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[b"piped"], daemon=True).start()
    await musterd("create-work", "--appname", "app", *contents, "pipe")
    [job] = (await stored_jobs()).values()
    assert await small_contents(connection, job.inputs) == [b"", contents["largest"], None, None]
    assert [backend.files.path(file.name).read_bytes() for file in job.inputs[2:]] == [
        contents["large"],
        b"piped",
    ]
    assert len(list(backend.files.input_names())) == 2


async def test_a_refused_batch_leaves_no_input(connection, app, stored, monkeypatch):
    monkeypatch.setattr(input_writer, "_MAX_PENDING_BYTES", 1)
    jobs = [NewJob(inputs=(small_input(bytes([number // 2]) * 50_000, "in"),)) for number in range(100)]
    with pytest.raises(MusterdError, match="job name"):
        await submit(connection, JobSpec(app_id=app.id), [*jobs, NewJob(name="/")], now=0)
    assert await stored() == []


async def test_a_submission_leaves_the_database_its_reserve(musterd, app, project, stored, monkeypatch):
    project.database_folder.mkdir(exist_ok=True)
    Path("data").write_text("small")
    Path("jobs.csv").write_text("input\ndata\n")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(total=2**40, free=2**20))
    for words in (
        ("submit", "app"),
        ("submit", "app", "--from", "jobs.csv"),
        ("create-work", "--appname", "app"),
    ):
        with pytest.raises(OSError, match="No space left"):
            await musterd(*words, *["data"] * ("--from" not in words))
    assert await stored() == []


async def test_a_repeated_input_is_stored_twice_at_most_and_goes_after_its_last_job(add, backend, stored):
    *earlier, last = await add(*[b"same"] * 4)
    assert await stored() == [b"same"] * 2
    [host] = await backend.add_hosts(1)
    for job in earlier:
        await backend.run(job, host)
    assert await stored() == [b"same"]
    await backend.run(last, host)
    assert await stored() == []


async def test_a_sticky_input_has_one_name_in_every_batch(musterd, app, connection, stored_jobs, stored):
    Path("table").write_text("kept")
    Path("jobs.csv").write_text("input\ntable\n")
    await musterd("submit", "app", "--from", "jobs.csv", "--sticky", "table")
    await musterd("submit", "app", "table", "--sticky", "table")
    names = [[file.name for file in job.inputs] for job in (await stored_jobs()).values()]
    assert (
        [row[0] for row in await connection.fetch("SELECT sticky FROM open_job")] == names == [names[0]] * 2
    )
    assert await stored() == [b"kept"]


async def test_own_inputs_go_after_the_delay_with_no_work_item(add, backend, connection, stored):
    await backend.restart(delete_delay_hours=1)
    done, cancelled, _ = await add(b"done", b"cancelled", b"waiting", inputs=(small_input(b"all", "all"),))
    await backend.run(done, *await backend.add_hosts(1))
    await cancel_jobs(connection, [cancelled], backend.now)
    assert not await connection.fetch("SELECT FROM chore WHERE kind = $1", WorkKind.DELETE_FILES)
    wakes_at = await connection.fetchval(backend.background_tasks[FileDeletionTask].next_due())
    assert wakes_at == backend.now + HOUR
    await backend.settle(HOUR - 1)
    assert await stored() == [b"all", b"cancelled", b"done", b"waiting"]
    await backend.settle(1)
    assert await stored() == [b"all", b"waiting"]
    assert not await connection.fetch("SELECT FROM input_expiry")


async def test_an_own_input_stays_for_a_task_that_is_still_out(add, backend, stored):
    [job] = await add(b"input", replicas=2)
    first, second = await backend.add_hosts(2)
    slow = await backend.send(job, second)
    await backend.run(job, first)
    await backend.settle(500)
    assert await stored() == [b"input"]
    await backend.report(slow)
    await backend.settle(10)
    assert await stored() == []


@pytest.mark.parametrize("replicas", [1, 2], ids=["at once", "by a work item"])
async def test_a_failed_job_can_be_retried_for_a_week(
    add, backend, connection, stored, stored_jobs, replicas
):
    early, late = await add(b"early", b"late", max_errors=0, replicas=replicas)
    first, second = await backend.add_hosts(2)
    for job in early, late:
        other = await backend.send(job, second) if replicas > 1 else None
        await backend.run(job, first, outcome=Outcome.ERROR)
        if other:
            await backend.report(other, outcome=Outcome.ERROR)
            await backend.settle()
    if not await backend.ending(late):
        await backend.settle(DAY)  # one user's errors end a job only after a while
    await backend.settle(10)
    await backend.settle(7 * DAY - 11)
    await retry_jobs(connection, backend.files, [early], [], backend.now)
    await backend.settle(20)
    assert await stored() == [b"early"]
    assert await small_contents(connection, (await stored_jobs())["app_1_0"].inputs) == [b"early"]
    with pytest.raises(MusterdError, match="no longer stored"):
        await retry_jobs(connection, backend.files, [late], [], backend.now)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DELETE FROM small_input WHERE content = 'own'", "missing or changed"),
        ("DELETE FROM small_input WHERE content = 'shared'", "missing or changed"),
        ("UPDATE small_input SET content = 'nwo' WHERE content = 'own'", "missing or changed"),
        ("INSERT INTO small_input VALUES ('in_j' || repeat('0', 40), '')", "belongs to nothing"),
        ("INSERT INTO small_input VALUES ('in_s' || repeat('0', 40), '')", "belongs to nothing"),
    ],
)
async def test_check_finds(add, backend, connection, damage, problem):
    await add(b"own", inputs=(small_input(b"shared", "shared"),))
    await connection.execute(damage)
    [violation] = await backend.violations()
    assert problem in violation.problem and violation.count == 1
