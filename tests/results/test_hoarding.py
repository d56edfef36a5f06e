"""Hosts that take work and vanish hold up little of it, and only once. Default settings throughout."""

import pytest

from musterd.clock import HOUR
from tests.support.scheduler import report
from tests.support.volunteers import open_volunteers


@pytest.fixture
async def crowd(project, pool, connection):
    async with open_volunteers(project, pool, connection) as volunteers:
        yield volunteers


async def take(host, count):
    return [result.name for result in (await host.call(count)).results]


async def test_a_new_stranger_holds_few_tasks_until_one_is_valid(crowd):
    await crowd.submit(100, quorum=1)
    host = await crowd.join()
    held = await take(host, 20)
    refused = await host.call(20)
    assert not refused.results
    assert any("until it reports some" in message.text for message in refused.messages)

    assert len((await host.call(1, [await crowd.upload(held[0])])).results) == 1
    await crowd.wait()
    assert [len(await take(host, 20)) for _ in range(2)] == [20, 20]


async def test_reports_of_tasks_that_it_never_had_make_no_room(crowd):
    await crowd.submit(40)
    host = await crowd.join()
    await take(host, 20)
    assert not (await host.call(20, [report("invented_0")])).results


async def test_a_vouched_host_is_not_held_back(crowd):
    await crowd.submit(40)
    host = await crowd.join(vouched=True)
    assert [len(await take(host, 20)) for _ in range(2)] == [20, 20]


@pytest.mark.parametrize("trusted_host_comes", [True, False])
async def test_a_task_that_timed_out_is_kept_for_a_trusted_host(crowd, trusted_host_comes):
    await crowd.submit(deadline=10 * HOUR, fpops=1e9)
    first, second, trusted = await crowd.join(), await crowd.join(), await crowd.join(vouched=True)
    assert await take(first, 1)
    await crowd.wait(11 * HOUR)
    await crowd.wait(9 * HOUR)
    assert not await take(second, 1)
    if not trusted_host_comes:
        await crowd.wait(2 * HOUR)
    assert await take(trusted if trusted_host_comes else second, 1)
