"""Backends beside each other: running freely, held up, cut off, and meeting rows that others have locked."""

import asyncio
import time
from random import Random

import pytest

from musterd import background
from musterd.accounts.revoke_credit import revoke_user_credit
from musterd.accounts.users import create_account
from musterd.admin.check import find_violations
from musterd.db.connections import connect
from musterd.files.store import SMALL_BYTES
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Ending, Outcome
from musterd.results import apply_reports as applying
from musterd.results.cancel import cancel_jobs
from musterd.results.delivery import read_results
from musterd.results.trust import reset_trust, set_vouched
from musterd.server import backend as backend_process
from musterd.server.context import ProcessContext
from musterd.validation.report_task import ReportTask
from musterd.validation.work_item_task import WorkItemTask
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import wait_for

JOBS = 120
CUT = """
SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
"""


async def test_every_job_ends_once_and_a_follower_misses_none(project, connection, backend, monkeypatch):
    monkeypatch.setattr(background, "PAUSE_AFTER_ERROR", 0.05)
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),))
    jobs = await add_jobs(connection, app, JOBS, quorum=2, credit=1.0, max_errors=9, max_successes=9)
    hosts = await backend.add_hosts(10)
    backend.pool = connection  # the one connection that is never cut
    began, random, followed, cuts = time.monotonic(), Random(1), [], 0

    def clock():
        return backend.now + 20 * (time.monotonic() - began)  # so that leases soon run out

    running = [
        asyncio.create_task(backend_process.run(ProcessContext(project, clock, "", None))) for _ in "abc"
    ]
    try:
        while len(followed) < JOBS:
            assert time.monotonic() < began + 120
            for row in await connection.fetch("SELECT id FROM open_job WHERE unsent > 0 LIMIT 30"):
                if task := await backend.send(row["id"], random.choice(hosts)):
                    await backend.report(task, b"42", outcome=Outcome.ERROR if random.random() < 0.1 else 1)
            if followed and cuts < 5:
                cuts += bool(await connection.fetchval(CUT))
            after = followed[-1].position if followed else 0
            followed += [answer.job for answer in await read_results(connection, 1, after, 1000)]
            await asyncio.sleep(0.05)
    finally:
        for task in running:
            task.cancel()
    for task in running:
        with pytest.raises(asyncio.CancelledError):
            await task

    assert cuts
    assert sorted((job.id, job.state) for job in followed) == [(job, "done") for job in jobs]
    assert await connection.fetchval("SELECT sum(total_credit) FROM account") == 2 * JOBS
    assert await find_violations(connection, backend.files, project.settings) == []


def apply(connection, backend, limit):
    return applying.apply_reports(connection, backend.project.settings, Random(0), backend.now, limit=limit)


async def add_own_hosts(connection, backend, count):
    """Hosts of one user."""
    hosts = await backend.add_hosts(count, team="all")
    await connection.execute("UPDATE host SET user_id = 1")
    return hosts


async def test_an_open_transaction_holds_up_only_its_own_hosts(project, connection, backend, monkeypatch):
    """Though all share a user, a team, a version, an owner and a batch."""
    jobs = await add_jobs(connection, await add_app(connection), 4, quorum=1, credit=1.0)
    slow, other = await add_own_hosts(connection, backend, 2)
    for job, host in zip(jobs, (slow, slow, other, other), strict=True):
        await backend.report(await backend.send(job, host))
    has_judged, may_go_on, grant = asyncio.Event(), asyncio.Event(), applying.grant_credit

    async def pause_once(*arguments):
        if not has_judged.is_set():
            has_judged.set()
            await may_go_on.wait()
        await grant(*arguments)

    monkeypatch.setattr(applying, "grant_credit", pause_once)
    async with asyncio.timeout(20), connect(project) as second, asyncio.TaskGroup() as group:
        group.create_task(apply(second, backend, 1))
        await has_judged.wait()
        await apply(connection, backend, 9)
        assert [await backend.ending(job) for job in jobs] == [None, None, Ending.DONE, Ending.DONE]
        may_go_on.set()
    await backend.settle()
    assert [each.job.id for each in await read_results(connection, 1, 0, 9)] == [*jobs[2:], *jobs[:2]]
    assert await connection.fetchval("SELECT total_credit FROM team") == 4
    assert await backend.violations() == []


@pytest.mark.parametrize("table", ["account", "team", "host", "open_job"])
@pytest.mark.parametrize("contents", [(), (bytes(SMALL_BYTES + 1),)], ids=["on arrival", "by a work item"])
async def test_a_locked_row_holds_up_only_the_reports_that_need_it(connection, backend, table, contents):
    app = await add_app(connection, outputs=(OutputFile(open_name="out"),) * len(contents))
    jobs = await add_jobs(connection, app, 3, quorum=1, credit=1.0)
    [blocked], [free] = await backend.add_hosts(1, team="one"), await backend.add_hosts(1, team="two")
    for job, host in zip(jobs, (blocked, free, free), strict=True):
        await backend.report(await backend.send(job, host), *contents)
    if contents:
        await backend.step(ReportTask)
    async with asyncio.timeout(20), connection.transaction():
        await connection.execute(f"SELECT FROM {table} WHERE id = (SELECT min(id) FROM {table}) FOR UPDATE")
        while not (await backend.ending(jobs[1]) and await backend.ending(jobs[2])):
            await backend.step(ReportTask, WorkItemTask)
        assert await backend.ending(jobs[0]) is None
    await backend.settle()
    assert await backend.ending(jobs[0]) is Ending.DONE
    assert [row[0] for row in await connection.fetch("SELECT total_credit FROM team ORDER BY id")] == [1, 2]
    assert await backend.violations() == []


async def test_backends_and_commands_at_once_lose_no_update(project, connection, backend):
    app, random = await add_app(connection), Random(2)
    jobs = [job for _ in "ab" for job in await add_jobs(connection, app, 60, quorum=2, credit=1.0)]
    hosts = await backend.add_hosts(8, team="one") + await backend.add_hosts(8, team="two")
    tasks = [await backend.send(job, host) for job in jobs for host in random.sample(hosts, 2)]
    random.shuffle(tasks)
    backend.now += 900
    for task in tasks:
        await backend.report(task, elapsed=900.0)

    async def work():
        async with connect(project) as own:
            while await own.fetchval("SELECT count(*) FROM ended_task"):
                await apply(own, backend, random.randint(1, 5))

    async with asyncio.timeout(120), asyncio.TaskGroup() as group:
        for _ in range(4):
            group.create_task(work())
        for user in range(1, 9):
            await set_vouched(connection, user, True, backend.now)
            await cancel_jobs(connection, random.sample(jobs, 2), backend.now)
            await revoke_user_credit(connection, user, backend.now)
            await reset_trust(connection, hosts[-user])
    await backend.settle()

    valid = await connection.fetchval("SELECT count(*) FROM task WHERE credit > 0")
    assert valid == 2 * await connection.fetchval("SELECT sum(done) FROM batch_progress") >= 2 * (120 - 16)
    for total in (
        "sum(total_credit + revoked_credit) FROM account",
        "(SELECT sum(total_credit) FROM team) + sum(revoked_credit) FROM account",
        "sum(streak) FROM host_version",
        "samples FROM version_record",
    ):
        assert await connection.fetchval(f"SELECT {total}") == valid, total
    assert await connection.fetchval("SELECT tasks FROM owner_usage") == len(tasks)
    for batch in (1, 2):
        assert [each.job.position for each in await read_results(connection, batch, 0, 99)] == [*range(1, 61)]
    assert await backend.violations() == []


async def test_a_servers_backends_finish_whole_tasks_together(cli, serve, connection, tmp_path):
    (program := tmp_path / "program").write_text("#!/bin/sh\n")
    cli("app", "add", "app", program, "--platform", "x86_64-pc-linux-gnu", "--output", "out")
    (data := tmp_path / "data").write_text("input")
    cli("submit", "app", data, "--count", 5000)
    key = (
        await create_account(connection, "load@example.org", now=0, team="all", vouched=True)
    ).authenticator
    server = serve("--backends", 3)
    found = cli.json(
        "loadtest", server.url, "--key", key, "--hosts", 50, "--seconds", 2, "--workload", "files"
    )
    wait_for(lambda: not cli.json("status")["jobs"]["running"])
    assert await connection.fetchval("SELECT count(*) FROM task WHERE credit > 0") == found["acked"] > 0
    assert "WARNING" not in server.log
    cli("check")
