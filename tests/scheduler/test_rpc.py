"""Requests through the scheduler, the feeder and the database."""

import asyncio

from musterd.dispatch.selection import Selection
from musterd.scheduler import admission
from musterd.synthetic.replies import parse_reply
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import short
from tests.support.scheduler import open_site, report

WAITING_FOR_A_HOST = """
SELECT count(DISTINCT pid) FROM pg_locks
WHERE NOT granted AND pid IN (SELECT pid FROM pg_locks WHERE database = (
    SELECT oid FROM pg_database WHERE datname = current_database()))
"""


async def test_a_host_registers_gets_tasks_and_reports_them(project, connection):
    await add_jobs(connection, await add_app(connection), 5, name="job")
    async with open_site(project) as site:
        host = await site.host()
        first = await host.call(2)
        assert first.hostid
        assert short(host.held) == ["job_0_0", "job_1_0"]
        second = await host.call(1, ["job_0_0"])
        assert not second.hostid
        assert short(second.acked) == ["job_0_0"]
        assert short(host.held) == ["job_1_0", "job_2_0"]
    assert await connection.fetchval("SELECT array_agg(outcome) FROM ended_task") == [1]
    assert await connection.fetchval("SELECT array_agg(name ORDER BY name) FROM running_task") == list(
        host.held
    )


async def test_lost_replies_bring_the_same_tasks(project, connection):
    await add_jobs(connection, await add_app(connection), 50, name="job")
    async with open_site(project, "max_jobs_in_progress=[{jobs = 2}]") as site:
        host = await site.host()
        replies = [await host.call(4, lose_reply=True) for _ in range(10)]
    [names] = {tuple(sorted(result.name for result in reply.results)) for reply in replies}
    assert short(names) == ["job_0_0", "job_1_0"]


async def test_a_runnable_job_is_found_behind_thousands_of_its_lane_that_are_too_big(project, connection):
    app = await add_app(connection)
    await add_jobs(connection, app, 3000, name="big", memory=1.0e9)
    await add_jobs(connection, app, 5, name="small", memory=0.6e9)
    async with open_site(project, "shmem_work_items=100") as site:
        host = await site.host(info={"m_nbytes": 0.8e9})
        await host.call(1)
        assert short(host.held) == ["small_0_0"]
        assert site.feeder_passes <= 2


async def test_replicas_go_to_different_users(project, connection):
    await add_jobs(connection, await add_app(connection), 1, name="job", quorum=2)
    async with open_site(project) as site:
        first = await site.host()
        twin, other = await site.host(first.request.authenticator), await site.host()
        assert len((await first.call(2)).results) == 1
        refused = await twin.call(1)
        assert not refused.results
        assert "already had a task" in refused.messages[0].text
        assert short(result.name for result in (await other.call(1)).results) == ["job_0_1"]


async def test_of_two_requests_of_one_host_at_once_only_one_counts(project, connection, monkeypatch):
    monkeypatch.setattr(admission, "LOCK_SECONDS", 60.0)
    await add_jobs(connection, await add_app(connection), 40)
    async with open_site(project, "max_jobs_in_progress=[{jobs = 1}]") as one, open_site(project) as other:
        host = await one.host()
        await host.call()
        await asyncio.gather(one.feed(), other.feed())
        body = host.body(1)
        async with connection.transaction():  # holds both back until each has read the host
            await connection.execute("SELECT FROM host_state FOR UPDATE")
            calls = [asyncio.create_task(site.post(body)) for site in (one, other)]
            while await connection.fetchval(WAITING_FOR_A_HOST) < 2:
                await asyncio.sleep(0.01)
        replies = sorted(map(parse_reply, await asyncio.gather(*calls)), key=lambda reply: len(reply.results))
    assert [len(reply.results) for reply in replies] == [0, 1]
    assert "Another request" in replies[0].messages[0].text
    assert await connection.fetchval("SELECT count(*) FROM running_task") == 1


async def test_two_machines_that_stock_the_same_jobs_never_send_one_twice(project, connection):
    await add_jobs(connection, await add_app(connection), 60)
    async with open_site(project) as one, open_site(project, seed=1) as other:
        hosts = [await site.host() for site in (one, other) * 6]
        while await connection.fetchval("SELECT count(*) FROM open_job WHERE unsent > 0"):
            await asyncio.gather(*(host.call(2) for host in hosts))
    names = [name for host in hosts for name in host.held]
    assert len(names) == len(set(names)) == 60


async def test_a_request_that_the_database_refuses_fails_alone(project, connection):
    await add_jobs(connection, await add_app(connection), 20)
    await connection.execute("ALTER TABLE ended_task ADD CHECK (exit_status <> 13)")
    async with open_site(project) as site:
        hosts = [await site.host() for _ in range(8)]
        await asyncio.gather(*(host.call(1) for host in hosts))
        reports = [
            report(*host.held, 13 * (n == 5), final_elapsed_time=1e-300) for n, host in enumerate(hosts)
        ]
        site.now += 1
        replies = await asyncio.gather(*(host.call(1, [r]) for host, r in zip(hosts, reports, strict=True)))
    assert [(len(reply.acked), len(reply.results)) for reply in replies] == [(n != 5,) * 2 for n in range(8)]
    assert await connection.fetchval("SELECT count(*) FROM ended_task") == 7


async def test_a_decision_that_fails_gives_its_slots_back(project, connection, monkeypatch):
    await add_jobs(connection, await add_app(connection), 1, name="job")
    async with open_site(project) as site:
        host = await site.host()
        with monkeypatch.context() as patch:
            patch.setattr(Selection, "_add_new", lambda *_: 1 / 0)
            assert "could not handle" in (await host.call(1)).messages[0].text
        assert short(result.name for result in (await host.call(1)).results) == ["job_0_0"]
