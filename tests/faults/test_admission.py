"""A scheduler that is full, or whose database is away. `submit` returns before any request is worked on."""

import asyncio

import pytest

from musterd.accounts.password_throttle import Throttle, Throttled
from musterd.db.connections import open_pool
from musterd.db.sessions import DATABASE_ERRORS, KeyedSessions, leased
from musterd.model.tasks import Outcome
from musterd.project.folder import Project
from musterd.scheduler import admission
from musterd.scheduler.admission import MAX_ADMITTED, MAX_ADMITTED_BYTES, MAX_ADMITTED_WITHOUT_REPORTS
from musterd.synthetic.replies import parse_reply
from tests.support.catalog import add_app, add_jobs
from tests.support.links import Link
from tests.support.scheduler import MASTER_URL, open_site


@pytest.fixture(autouse=True)
async def jobs(connection):
    await add_jobs(connection, await add_app(connection), 10)


def submit(site, body, count=1):
    """The replies that came at once."""
    replies = []
    for _ in range(count):
        site.scheduler.submit(body, MASTER_URL, replies.append)
    return [parse_reply(reply) for reply in replies]


def says_later(reply, text):
    return reply.project_is_down and 30 <= reply.request_delay <= 90 and text in reply.messages[0].text


async def test_the_last_of_the_room_is_kept_for_reports(project, monkeypatch):
    async with open_site(project) as site:
        host = await site.host()
        (task,) = (await host.call(1)).results
        asking, reporting = host.body(1), host.body(1, [task.name])
        assert submit(site, asking, MAX_ADMITTED_WITHOUT_REPORTS) == []
        refusals = submit(site, asking, 100)
        assert submit(site, reporting, MAX_ADMITTED - MAX_ADMITTED_WITHOUT_REPORTS) == []
        refusals += submit(site, reporting) + submit(site, b"It is not even read.")
        assert len(refusals) == 102
        assert all(says_later(reply, "busy") and not reply.acks for reply in refusals)
        delays = sorted(reply.request_delay for reply in refusals)
        assert delays[0] < 40 and delays[-1] > 80 and len(set(delays)) > 90

        monkeypatch.setattr(admission, "QUEUE_SECONDS", 0)
        await site.scheduler.close()
        assert task.name in (await host.call(0, [task.name])).acked


async def test_a_request_with_many_reports_takes_more_of_the_room(project, monkeypatch):
    async with open_site(project) as site:
        host = await site.host()
        await host.call()
        body = host.body(0, [f"job_{n}_0" for n in range(15 * admission.REPORTS_PER_PLACE)])
        assert submit(site, body, MAX_ADMITTED // 16) == []
        assert says_later(*submit(site, body), "busy")
        monkeypatch.setattr(admission, "QUEUE_SECONDS", 0)
        await site.scheduler.close()
        assert submit(site, host.body(1), MAX_ADMITTED_WITHOUT_REPORTS) == []


async def test_admission_is_bounded_in_bytes(project):
    async with open_site(project) as site:
        host = await site.host()
        await host.call()
        body = host.body().ljust(MAX_ADMITTED_BYTES // 8 + 1)
        for _ in range(2):
            (refusal,) = submit(site, body, 8)
            assert says_later(refusal, "busy")
            await site.scheduler.close()


async def test_a_request_that_has_waited_too_long_is_turned_away(project, monkeypatch):
    async with open_site(project) as site:
        host = await site.host()
        await host.call()
        monkeypatch.setattr(admission, "QUEUE_SECONDS", 0)
        first, second = map(parse_reply, await asyncio.gather(site.post(host.body()), site.post(host.body())))
        assert first.userid and says_later(second, "busy")


async def test_maintenance_stores_nothing(project, connection):
    async with open_site(project, "maintenance=true") as site:
        assert says_later(await (await site.host()).call(1), "maintenance")
    assert await connection.fetchval("SELECT count(*) FROM host") == 0


async def test_service_resumes_after_the_database_was_away(project, databases):
    async with open_site(project) as site:
        host = await site.host()
        (task,) = (await host.call(1)).results
        with databases.closed(project.settings.server.database):
            for _ in range(2):
                reply = await host.call(1, [task.name])
                assert says_later(reply, "unavailable") and not reply.acks
        assert (await host.call(0, [task.name])).acked == [task.name]


async def test_a_request_that_was_overtaken_loses_no_task(project, connection):
    async with open_site(project) as site:
        host = await site.host(info={"domain_name": "one", "ip_addr": "192.0.2.1"})
        await host.call()
        stale = host.body(dont_send_work=True)
        host.request.rpc_seqno += 1
        (task,) = (await host.call(1)).results
        await site.post(stale)
        assert (await host.call(0, [task.name])).acked == [task.name]
    assert [row[0] for row in await connection.fetch("SELECT outcome FROM ended_task")] == [Outcome.SUCCESS]


@pytest.mark.parametrize("lend", [leased, lambda pool, seconds: KeyedSessions(pool, seconds).connection()])
async def test_a_silent_link_ends_even_a_transaction(project, lend):
    async with (
        Link(project.settings.server.database) as link,
        open_pool(Project.open(project.folder, [f"database={link.dsn}"]), 1) as pool,
    ):
        await pool.execute("SELECT 1")
        with pytest.raises(DATABASE_ERRORS):
            async with lend(pool, 0.5) as connection, connection.transaction():
                link.silence()
                await connection.execute("SELECT 1")
        assert await pool.fetchval("SELECT 2") == 2


@pytest.mark.parametrize(("args", "count", "most"), [(0, 1001, 1000), (65_000, 140, 129)])
async def test_a_reply_is_bounded_in_tasks_and_in_bytes(project, connection, args, count, most):
    app = await add_app(connection, "many", [{"platform": "own"}])
    await add_jobs(connection, app, count, args="x" * args, fpops=1e6, disk=1e3)
    async with open_site(project, "max_wus_to_send=1000", "daily_result_quota=0") as site:
        host = await site.host(platform_name="own")
        await connection.execute("UPDATE account SET vouched = true")  # a stranger may hold only a few
        sent = [len((await host.call(4, cpu_req_secs=1e6)).results)]
        assert len(host.text) < 8 * 2**20 + 200_000
        while len(host.held) < count and len(sent) < 10:
            sent.append(len((await host.call(4, cpu_req_secs=1e6)).results))
    assert (max(sent), sum(sent)) == (most, count)


async def test_passwords_waiting_to_be_hashed_are_bounded():
    throttle = Throttle()
    answers = await asyncio.gather(*(throttle.hash(int) for _ in range(51)), return_exceptions=True)
    assert answers[:50] == [0] * 50 and isinstance(answers[50], Throttled)
    assert await throttle.hash(int) == 0
