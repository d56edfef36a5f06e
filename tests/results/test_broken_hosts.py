"""A job fails for its own faults, and a host that only fails gets a trickle. Default settings throughout."""

import pytest

from musterd.clock import DAY, HOUR
from musterd.model.tasks import Ending
from tests.support.volunteers import open_volunteers

DONE, CRASHED = Ending.DONE, Ending.TOO_MANY_ERRORS
USER_ABORT = 203


@pytest.fixture
async def crowd(project, pool, connection):
    async with open_volunteers(project, pool, connection) as volunteers:
        yield volunteers


async def finish(crowd, host):
    while await crowd.work(host, 40):
        pass


@pytest.mark.parametrize("good_host_is_theirs", [False, True])
@pytest.mark.parametrize("exit_status", [1, USER_ABORT])
async def test_one_users_broken_hosts_fail_no_job(crowd, exit_status, good_host_is_theirs):
    await crowd.submit(2, max_errors=0, max_tasks=2)
    first = await crowd.join()
    broken = [first, *[await crowd.join(first) for _ in range(3)]]
    good = await crowd.join(first if good_host_is_theirs else None, vouched=True)
    await crowd.connection.execute("UPDATE account SET vouched = true")
    for host in broken * 3:
        await crowd.work(host, 16, exit_status=exit_status)
        await crowd.wait(31)
    assert await crowd.endings() == {}
    await finish(crowd, good)
    assert await crowd.endings() == {DONE: 2}


async def test_a_host_that_never_reports_does_not_get_the_job_back(crowd):
    await crowd.submit(max_tasks=1, deadline=HOUR, fpops=1e9)
    hoarder, good = await crowd.join(), await crowd.join(vouched=True)
    assert len((await hoarder.call(1)).results) == 1
    await crowd.wait(2 * HOUR)
    hoarder.held.clear()
    assert not (await hoarder.call(1)).results
    await finish(crowd, good)
    assert await crowd.endings() == {DONE: 1}


async def test_many_users_whose_hosts_fail_everything_fail_no_job(crowd):
    await crowd.submit(4)
    good = await crowd.join(vouched=True)
    for _ in range(6):
        assert await crowd.crash(await crowd.join(), 4) == 4
    await finish(crowd, good)
    assert await crowd.endings() == {DONE: 4}


async def test_a_host_that_only_fails_is_soon_down_to_a_trickle_and_recovers(crowd):
    await crowd.submit(200)
    broken = await crowd.join(vouched=True)
    await crowd.join()
    got = []
    for _ in range(20):
        got.append(await crowd.crash(broken, 16))
        await crowd.wait(31)
    assert (got[:2], sum(got[2:])) == ([16, 16], 3)
    assert "one task at a time" in (await broken.call(1)).messages[0].text
    await crowd.wait(HOUR)
    assert [await crowd.work(broken, 16) for _ in range(2)] == [1, 16]


async def test_a_host_that_breaks_later_is_throttled_once_others_do_its_jobs(crowd):
    await crowd.submit(100)
    breaking, good = await crowd.join(vouched=True), await crowd.join(vouched=True)
    await crowd.work(breaking)
    await crowd.wait(10)
    assert await crowd.crash(breaking, 20) == await crowd.work(good, 20) == 20
    assert await crowd.crash(breaking, 20) == 0


async def test_a_run_of_bad_jobs_throttles_no_host_that_has_worked(crowd):
    hosts = [await crowd.join(vouched=True) for _ in range(5)]
    await crowd.submit(5)
    for host in hosts:
        await crowd.work(host)
    await crowd.wait(10)
    await crowd.submit(30)
    assert [await crowd.crash(host, 30) for host in hosts] == [30, 30, 30, 30, 0]
    assert await crowd.endings() == {DONE: 5, CRASHED: 30}
    await crowd.submit(30)
    assert await crowd.work(hosts[0], 30) == 30


@pytest.mark.parametrize(("users", "jobs"), [(1, 30), (2, 30), (6, 1)])
async def test_a_job_that_crashes_everywhere_ends_with_no_wait(crowd, users, jobs):
    await crowd.submit(jobs)
    hosts = [await crowd.join() for _ in range(users)]
    await crowd.join(platform_name="windows_x86_64")
    assert sum([await crowd.crash(host, 30) for host in hosts * 4]) == 4 * jobs
    assert await crowd.endings() == {CRASHED: jobs}


async def test_it_also_ends_beside_a_host_that_calls_but_cannot_run_it(crowd):
    await crowd.submit(memory=8e9)
    host, small = await crowd.join(), await crowd.join(info={"m_nbytes": 1e9})
    for _ in range(4):
        assert await crowd.work(small) == 0
        assert [await crowd.crash(host), await crowd.crash(host)] == [1, 0]
        await crowd.wait(DAY)
    assert await crowd.endings() == {CRASHED: 1}


async def test_a_retry_stays_reserved_while_others_work_through_the_retries(crowd):
    await crowd.submit(2)
    broken, slow = await crowd.join(), await crowd.join()
    await crowd.crash(broken, 2)
    await crowd.wait(HOUR)
    await slow.call(1)
    await crowd.wait(DAY - HOUR)
    assert await crowd.crash(broken) == 0


async def test_a_broken_host_cannot_fail_a_job_that_has_a_result(crowd):
    await crowd.submit(quorum=2)
    good, broken = await crowd.join(), await crowd.join()
    await crowd.work(good)
    assert sum([await crowd.crash(broken) for _ in range(6)]) == 4
    await crowd.work(await crowd.join())
    assert await crowd.endings() == {DONE: 1}
