"""Files and rows go when they may, and never before."""

import io

import pytest

from musterd.clock import DAY, HOUR
from musterd.files.deletion_lock import deletions_paused
from musterd.files.input_uses import hold_inputs
from musterd.model.jobs import OutputFile
from musterd.model.result_options import Handling
from musterd.model.tasks import Ending, Outcome, Stage, Verdict
from musterd.results.cancel import cancel_jobs
from musterd.results.delivery import mark_fetched
from musterd.retention.purge import PurgeTask
from tests.support.catalog import add_app, add_jobs
from tests.support.uploads import LARGE

OUT = (OutputFile(open_name="out"),)
JOB_TABLES = ("job", "job_spec", "batch", "batch_progress", "ended_job", "task", "chore", "running_task")
JOB_TABLES += ("upload", "discarded_output")


def stored(backend, folder):
    return sorted(path.name for path in (backend.project.files_folder / folder).glob("*/*"))


async def outputs(backend):
    rows = "SELECT concat_ws('_', job_id, replica, number) FROM upload WHERE md5 IS NOT NULL"
    return sorted([row[0] for row in await backend.pool.fetch(rows)] + stored(backend, "upload"))


@pytest.fixture(params=["rows", "files", "files of the first release"])
async def answer(request, backend, connection):
    if request.param == "files of the first release":
        await connection.execute("UPDATE unlisted_uploads SET last_job = 100")
        upload = backend.upload

        async def upload_unlisted(*arguments):
            await upload(*arguments)
            await connection.execute("DELETE FROM upload")

        backend.upload = upload_unlisted
    return b"42" if request.param == "rows" else LARGE


async def rows_left(connection):
    return {table for table in JOB_TABLES if await connection.fetchval(f"SELECT count(*) FROM {table}")}


async def test_a_shared_input_goes_after_its_last_job(backend, connection):
    """BOINC/boinc#7319."""
    await backend.restart(delete_delay_hours=1)
    shared = backend.files.add_input(io.BytesIO(b"shared"), "in")
    app = await add_app(connection)
    [first], [second] = [await add_jobs(connection, app, inputs=(shared,)) for _ in range(2)]
    await backend.run(first, *await backend.add_hosts(1))
    await backend.settle(DAY)
    assert stored(backend, "download") == [shared.name]
    await cancel_jobs(connection, [second], backend.now)
    await backend.settle(HOUR - 1)
    assert stored(backend, "download") == [shared.name]
    await backend.settle(1)
    assert stored(backend, "download") == []
    assert await backend.violations() == []


async def test_an_input_stays_for_a_task_that_is_still_out(backend, connection):
    file = backend.files.add_input(io.BytesIO(b"input"), "in")
    [job] = await add_jobs(connection, await add_app(connection), inputs=(file,), replicas=2)
    first, second = await backend.add_hosts(2)
    slow = await backend.send(job, second)
    await backend.run(job, first)
    await backend.settle(500)
    assert stored(backend, "download") == [file.name]
    await backend.report(slow)
    await backend.settle(10)
    assert stored(backend, "download") == []


@pytest.mark.parametrize("stage", ["stored", "held"])
async def test_an_input_survives_a_submission_that_is_under_way(backend, connection, pool, stage):
    file = backend.files.add_input(io.BytesIO(b"input"), "in")
    [job] = await add_jobs(connection, await add_app(connection), inputs=(file,))
    async with pool.acquire() as submitter, submitter.transaction():
        if stage == "stored":
            await submitter.execute("SELECT pg_sleep(0.02)")  # file times are coarse
            backend.files.add_input(io.BytesIO(b"input"), "in")
        else:
            await hold_inputs(submitter, {file.name: 1}, backend.now)
        await cancel_jobs(connection, [job], backend.now)
        await backend.settle()
    await backend.settle(HOUR)
    assert stored(backend, "download") == [file.name]
    assert await connection.fetchval("SELECT uses FROM input_file") == (stage == "held")


async def test_only_the_answer_is_kept_after_the_delete_delay(backend, connection, answer):
    await backend.restart(delete_delay_hours=2)
    [job] = await add_jobs(connection, await add_app(connection), quorum=2, outputs=OUT)
    for host in await backend.add_hosts(2):
        await backend.run(job, host, answer)
    await backend.settle(HOUR)
    assert len(await outputs(backend)) == 2
    async with deletions_paused(connection):
        await backend.settle(HOUR)
    assert len(await outputs(backend)) == 2
    await backend.settle()
    assert await outputs(backend) == [f"{job}_0_0"]


async def test_only_what_is_fetched_and_old_is_purged(backend, connection, answer):
    first, second = await add_jobs(connection, await add_app(connection), 2, outputs=OUT)
    [host] = await backend.add_hosts(1)
    for job in (first, second):
        await backend.run(job, host, answer)
    await mark_fetched(connection, 1, 1)
    await backend.settle(29 * DAY)
    assert len(await outputs(backend)) == 2
    await backend.settle(1000 * DAY)
    assert await outputs(backend) == [f"{second}_0_0"]
    assert [await backend.ending(job) for job in (first, second)] == [None, Ending.DONE]
    assert await backend.violations() == []
    await mark_fetched(connection, 1, 2)
    await backend.settle()
    assert (await outputs(backend), await rows_left(connection)) == ([], set())
    assert await backend.violations() == []


async def test_purge_waits_for_a_late_host_but_not_for_ever(backend, connection, answer):
    await backend.restart(purge_after_days=0, purge_unfetched=True)
    returning, vanishing = await add_jobs(connection, await add_app(connection), 2, outputs=OUT)
    slow, fast = await backend.add_hosts(2)
    late = [await backend.send(job, slow) for job in (returning, vanishing)]
    await backend.upload(late[1], 0, answer + b" never reported")
    await backend.settle(1001)
    for job in (returning, vanishing):
        await backend.run(job, fast, answer)
    await backend.report(late[0], answer)
    await backend.step(PurgeTask)
    await backend.settle(DAY)
    assert await connection.fetchval("SELECT total_credit FROM host WHERE id = $1", slow) > 0
    assert await backend.verdicts(vanishing) == [Verdict.NONE, Verdict.VALID]
    await backend.settle(14 * DAY)
    await backend.settle()
    assert (await outputs(backend), await rows_left(connection)) == ([], set())


async def test_a_result_counts_however_late_while_its_job_needs_it(backend, connection):
    [job] = await add_jobs(connection, await add_app(connection), outputs=OUT, quorum=1)
    late = await backend.send(job, *await backend.add_hosts(1))
    await backend.settle(1001)
    await backend.settle(100 * DAY)
    await backend.report(late, b"42")
    await backend.settle()
    assert (await backend.ending(job), await backend.verdicts(job)) == (Ending.DONE, [Verdict.VALID])


async def test_the_last_jobs_of_a_batch_get_one_extra_task(backend, connection):
    app = await add_app(connection, handling=Handling(accelerate=True))
    straggler, *others = await add_jobs(connection, app, 10)
    slow, fast = await backend.add_hosts(2)
    await backend.send(straggler, slow)
    for job in others:
        assert (await backend.open_job(straggler))["unsent"] == 0
        await backend.run(job, fast)
    row = await backend.open_job(straggler)
    assert (row["unsent"], row["stage"]) == (1, Stage.URGENT)
    extra = await backend.send(straggler, fast)
    await backend.settle()
    assert (await backend.open_job(straggler))["unsent"] == 0
    await backend.report(extra)
    await backend.settle()
    assert await backend.ending(straggler) is Ending.DONE


async def test_an_extra_task_inherits_no_reservation(backend, connection):
    """It could never be ended, and enough of them would keep all others from ending."""
    app = await add_app(connection, handling=Handling(accelerate=True))
    straggler, *others = await add_jobs(connection, app, 10)
    broken, slow, fast = await backend.add_hosts(3)
    await backend.run(straggler, broken, outcome=Outcome.ERROR)
    assert (await backend.open_job(straggler))["reserved_until"]
    await backend.send(straggler, slow)
    for job in others:
        await backend.run(job, fast)
    row = await backend.open_job(straggler)
    assert (row["stage"], row["reserved_until"]) == (Stage.URGENT, None)
