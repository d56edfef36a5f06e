"""A row that another transaction keeps locked holds up only the host that needs it."""

import asyncio

import pytest

from musterd.boinc.request import Trickle
from musterd.scheduler import admission
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import jobs, known_host
from tests.support.scheduler import open_site

# What is locked, and what makes a request of the host need it.
LOCKS = {
    "state": ("host_state WHERE host_id = $1", {}),
    "account": ("account WHERE id = (SELECT user_id FROM host WHERE id = $1)", {"cross_project_id": "c"}),
    "description": ("host_description WHERE host_id = $1", {"release": 99}),
    "task": ("running_task WHERE host_id = $1", {}),
}


@pytest.fixture
async def site(project, connection):
    await add_jobs(connection, await add_app(connection), 60, name="job")
    async with open_site(project) as site:
        yield site


async def working_hosts(site, count):
    hosts = [await site.host() for _ in range(count)]
    await asyncio.gather(*(host.call(1) for host in hosts))
    return hosts


async def assert_served(hosts):
    for reply in await asyncio.gather(*(host.call(1, list(host.held)) for host in hosts)):
        assert (len(reply.acked), len(reply.results)) == (1, 1)


@pytest.mark.parametrize("kind", LOCKS)
async def test_others_are_served_while_hosts_wait_for_their_rows(site, connection, kind):
    rows, change = LOCKS[kind]
    hosts = await working_hosts(site, 11)
    locked, others = hosts[:3], hosts[3:]
    async with connection.transaction():
        for host in locked:
            await connection.execute(f"SELECT FROM {rows} FOR UPDATE", host.id)
        calls = [asyncio.create_task(host.call(1, list(host.held), **change)) for host in locked]
        for _ in range(2):  # in their batch, and after it
            await assert_served(others)
        assert not any(call.done() for call in calls)
    for reply in await asyncio.gather(*calls):
        assert (len(reply.acked), len(reply.results)) == (1, 1)
    assert await connection.fetchval("SELECT count(*) FROM ended_task") == 3 + 2 * 8


async def test_a_host_whose_row_stays_locked_is_told_to_come_back(site, connection, monkeypatch):
    monkeypatch.setattr(admission, "BLOCKED_SECONDS", 0.0)
    (host,) = await working_hosts(site, 1)
    async with connection.transaction():
        await connection.execute("SELECT FROM host_state FOR UPDATE")
        reply = await host.call(1, list(host.held), trickles=(Trickle(*host.held),))
    assert reply.project_is_down and not (reply.acked or reply.results or reply.message_ack)
    await assert_served([host])


async def test_a_locked_job_is_passed_over_until_it_is_free(site, connection):
    first, second, third = [await known_host(site) for _ in range(3)]
    async with connection.transaction():
        await connection.execute("SELECT FROM open_job ORDER BY id LIMIT 1 FOR UPDATE")
        replies = await asyncio.gather(first.call(1), second.call(1))
        assert sorted(job for reply in replies for job in jobs(reply)) == ["job_1", "job_2"]
    assert jobs(await third.call(1)) == ["job_0"]


async def test_new_hosts_of_a_locked_account_hold_up_no_other_new_host(site, connection):
    account = await site.account()
    locked = [await site.host(account.authenticator) for _ in range(3)]
    others = [await site.host() for _ in range(4)]
    async with connection.transaction():
        await connection.execute("SELECT FROM account WHERE id = $1 FOR UPDATE", account.id)
        calls = [asyncio.create_task(host.call(1)) for host in locked]
        assert all(reply.results for reply in await asyncio.gather(*(host.call(1) for host in others)))
        assert not any(call.done() for call in calls)
    assert all(reply.results for reply in await asyncio.gather(*calls))
