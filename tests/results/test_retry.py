import pytest

from musterd.clock import DAY
from musterd.jobs.priority import set_priority
from musterd.jobs.queues import set_held
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Ending, Outcome, Verdict
from musterd.results.cancel import fail_jobs
from musterd.results.delivery import fetch_progress, mark_fetched, read_results
from musterd.results.retry import retry_jobs
from tests.support.catalog import add_app, add_jobs


@pytest.fixture
async def app(connection):
    return await add_app(connection, outputs=(OutputFile(open_name="out"),))


@pytest.fixture
def retry(backend, connection):
    return lambda *job_ids: retry_jobs(connection, backend.files, job_ids, [], backend.now)


async def test_a_retried_job_is_the_same_job_with_its_limits_afresh(backend, connection, app, retry):
    job, other = await add_jobs(connection, app, 2, priority=7, max_errors=1, max_tasks=2)
    hosts = await backend.add_hosts(4)
    for host in hosts[:2]:
        await backend.run(job, host, outcome=Outcome.ERROR)
    await backend.run(other, hosts[2], b"other")
    assert (await backend.ending(job)).state == "failed"
    await mark_fetched(connection, 1, 2)

    assert await retry(job, other) == 1
    assert (await backend.open_job(job))["place"] == -7
    assert [(one.ended, one.last) for one in await fetch_progress(connection)] == [(2, 3)]
    await backend.run(job, hosts[3], outcome=Outcome.ERROR)
    await backend.run(job, hosts[2], b"right")
    assert await backend.verdicts(job) == [Verdict.NONE] * 3 + [Verdict.VALID]
    [result] = await read_results(connection, 1, 2, 10)
    assert (result.job.id, result.job.name, result.job.state) == (job, "app_1_0", "done")
    assert await backend.violations() == []

    await backend.settle(31 * DAY)
    assert await connection.fetchval("SELECT array_agg(id) FROM job") == [job]  # it has not been fetched
    await mark_fetched(connection, 1, result.job.position)
    await backend.settle()
    assert await connection.fetchval("SELECT count(*) FROM batch") == 0


async def test_tasks_from_before_the_failure_no_longer_count(backend, connection, app, retry):
    [job] = await add_jobs(connection, app, replicas=2)
    hosts = await backend.add_hosts(3)
    running, reported = [await backend.send(job, host) for host in hosts[:2]]
    await fail_jobs(connection, {job: "no"}, backend.now)
    await backend.report(reported, b"late")
    await retry(job)
    await backend.report(running, outcome=Outcome.ERROR)
    await backend.settle()
    assert [task["outcome"] for task in await backend.tasks(job)] == [Outcome.PROJECT_ABORT, Outcome.SUCCESS]
    assert (await backend.open_job(job))["unsent"] == 2 and await backend.violations() == []
    await backend.run(job, hosts[2], b"new")
    assert await backend.ending(job) is Ending.DONE


async def test_it_keeps_a_hold_and_a_priority_given_after_the_failure(backend, connection, app, retry):
    [job] = await add_jobs(connection, app)
    await set_held(connection, [job], True)
    await fail_jobs(connection, {job: "no"}, backend.now)
    await set_priority(connection, 3, batch_ids=[1])
    await retry(job)
    row = await backend.open_job(job)
    assert (row["place"], row["held"]) == (-3, True)
