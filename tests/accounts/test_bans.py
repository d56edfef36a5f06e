"""Bans, freeing a host's tasks, and revoking credit."""

import time

import pytest

from musterd.accounts import admin
from musterd.accounts.revoke_credit import revoke_host_credit, revoke_user_credit
from musterd.retention.abandoned import CleanUpTask
from musterd.validation.report_task import ReportTask
from tests.support.backend import Backend
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import jobs, said
from tests.support.scheduler import open_site


@pytest.fixture
async def backend(project, pool):
    async with Backend(project, pool) as backend:
        yield backend


@pytest.fixture
async def site(project, connection, backend):
    """On the real clock, which the commands use."""
    await add_jobs(connection, await add_app(connection), 2, name="job")
    async with open_site(project) as site:
        site.now = backend.now = time.time()
        yield site


async def assert_on_offer(site, backend):
    await backend.step(ReportTask)
    assert sorted(jobs(await (await site.host()).call(2))) == ["job_0", "job_1"]
    assert await backend.violations() == []


@pytest.mark.parametrize(
    "command", ["host ban {host}", "host release {host}", "user ban {user}", "user delete {user} --yes"]
)
async def test_a_hosts_tasks_are_on_offer_again_at_once(cli, site, backend, command):
    host = await site.host()
    reply = await host.call(2)
    assert len(reply.results) == 2
    cli(*command.format(host=host.id, user=reply.userid).split())
    await assert_on_offer(site, backend)


async def test_tasks_that_a_host_had_when_it_was_banned_are_freed_by_the_backend(site, backend, connection):
    host = await site.host()
    await host.call(2)
    await admin.set_banned(connection, host.id, True)
    await backend.step(CleanUpTask)
    await assert_on_offer(site, backend)


async def test_a_released_task_may_still_be_reported(cli, site, backend, connection):
    host = await site.host()
    await host.call(2)
    assert "freed: 2" in cli("host", "release", host.id).stdout
    first, second = host.held
    assert [task.name for task in (await host.call(0, [first])).aborts_if_not_started] == [second]
    await backend.settle()
    assert await connection.fetchval("SELECT count(*) FROM task WHERE outcome = 1") == 1
    assert "no host 99" in cli.refused("host", "release", 99)


async def test_a_users_ban_covers_present_and_future_hosts(cli, site, connection):
    account = await site.account()
    old, new = await site.host(account.authenticator), await site.host(account.weak_authenticator)
    await old.call()
    cli("user", "ban", account.email)
    for host in (old, new):
        reply = await host.call(1)
        assert "banned" in said(reply) and not reply.results
    assert [
        host["banned"] for host in await admin.list_hosts(connection, user_id=None, after=0, limit=9)
    ] == [True]
    assert "user unban" in cli("host", "unban", old.id).stdout
    cli("user", "unban", account.email)
    assert (await old.call(1)).results and (await new.call(1)).results


async def test_revoked_credit_leaves_host_user_and_team_and_still_adds_up(cli, backend, connection):
    cheat, honest = await backend.add_hosts(2, team="Team")
    user = await connection.fetchval("SELECT user_id FROM host WHERE id = $1", cheat)
    sibling = await connection.fetchval(
        "INSERT INTO host (user_id, created_at) VALUES ($1, 0) RETURNING id", user
    )
    await connection.execute("INSERT INTO host_state (host_id, rpc_at) VALUES ($1, 0)", sibling)
    ids = await add_jobs(connection, await add_app(connection), 4, quorum=1, credit=10.0)
    for job_id, host in zip(ids, (cheat, sibling, honest), strict=False):
        await backend.run(job_id, host)

    async def assert_credit(hosts, users, team):
        for table, expected in (("host", hosts), ("account", users), ("team", [team])):
            rows = await connection.fetch(f"SELECT total_credit, expavg_credit FROM {table} ORDER BY id")
            assert [row[0] for row in rows] == expected
            assert [row[1] for row in rows] == pytest.approx([0.09902 * each for each in expected], rel=1e-3)
        assert await backend.violations() == []

    assert "--yes" in cli.refused("host", "revoke-credit", cheat)
    await assert_credit([10, 10, 10], [20, 10], 30)
    assert await revoke_host_credit(connection, cheat, backend.now) == 10
    await assert_credit([0, 10, 10], [10, 10], 20)
    assert await revoke_user_credit(connection, user, backend.now) == 10
    await assert_credit([0, 10, 0], [0, 10], 10)
    await backend.run(ids[3], cheat)
    await assert_credit([10, 10, 0], [10, 10], 20)
    assert "Revoked 10.00" in cli("host", "revoke-credit", honest, "--yes").stdout
    assert "Revoked 10.00" in cli("user", "revoke-credit", user, "--yes").stdout
    assert await connection.fetchval("SELECT total_credit FROM team") == 0
    assert await backend.violations() == []
