"""Real servers, each with a folder of its own, under hosts that call any of them."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg

from musterd.db.connections import connect
from musterd.dispatch.partitions import HANDOVER_SECONDS
from musterd.project.folder import Project
from tests.support.audit import SETTINGS, Campaign, audit
from tests.support.fleet import Crowd, output_of
from tests.support.links import Link
from tests.support.machines import kill_family, primary_and_standby, start_machine
from tests.support.web import scrape


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.05)


def counted(server):
    """How many machines its feeder last saw."""
    _, found, rest = server.log.rpartition("machines at work: ")
    return int(rest[0]) if found else 1


async def start_machines(stack, project, folder, dsns):
    async def start(number, dsn):
        server = await asyncio.to_thread(
            start_machine, project, folder / f"m{number}", database=dsn, **SETTINGS
        )
        return await stack.enter_async_context(stopped_apart(server))

    return await asyncio.gather(*(start(number, dsn) for number, dsn in enumerate(dsns)))


@asynccontextmanager
async def stopped_apart(server):
    """Its database link needs the event loop meanwhile."""
    try:
        yield server
    finally:
        await asyncio.to_thread(server.__exit__)


async def test_three_servers_on_a_bucket_while_one_is_killed_and_one_cut_off(
    in_bucket, connection, cli, tmp_path
):
    project, dsn = in_bucket, in_bucket.settings.server.database
    token = cli("token", "add", "test").stdout.strip()
    campaign = await Campaign.start(project, connection)
    await campaign.top_up(connection, 410)
    async with AsyncExitStack() as stack:
        link = await stack.enter_async_context(Link(dsn))
        servers = survivor, killed, _ = await start_machines(stack, project, tmp_path, [dsn, dsn, link.dsn])
        await until(lambda: all(counted(server) == 3 for server in servers))
        async with Crowd([server.url for server in servers], campaign.keys, patience=20) as crowd:
            for _ in range(3):
                began, before = time.time() - 1, [await scrape(server, token) for server in servers]
                await crowd.progress(120)
                after = [await scrape(server, token) for server in servers]
                # The machines swap parts by the clock, and then compete for a moment.
                if began // HANDOVER_SECONDS == time.time() // HANDOVER_SECONDS:
                    break
                await campaign.top_up(connection, 600)
            sent, refusals = (
                [new[name] - old[name] for old, new in zip(before, after, strict=True)]
                for name in ("tasks_sent_total", "claims_refused_total")
            )
            refused = sum(refusals)
            assert min(sent) > 15
            assert refused < 0.01 * (sum(sent) + refused)

            kill_family(killed.pid)
            await crowd.progress(15)
            link.is_open = False
            link.silence()
            await asyncio.sleep(1)  # hosts meet it, and then the load balancer drops it
            crowd.urls = [survivor.url, killed.url]
            await until(lambda: counted(survivor) == 1)
            await campaign.top_up(connection, 80)  # a fast machine may have run out meanwhile
            await crowd.progress(15)
            crowd.urls = [survivor.url]
            await campaign.finish(connection)
        link.is_open = True
        link.cut()
        await until(lambda: counted(survivor) == 2)
    assert await audit(project, connection, crowd.history) == {}
    assert crowd.history.counts["uploads resumed"] > 0
    assert not any(project.settings.storage.s3_secret_access_key in server.log for server in servers)
    assert not [*tmp_path.glob("m*/files/upload"), *tmp_path.glob("m*/files/download")]
    assert cli.json("fetch", tmp_path / "out")["missing"] == 0
    fetched = {path.parent.name: path.read_bytes() for path in tmp_path.glob("out/*/out")}
    assert len(fetched) == await connection.fetchval("SELECT count(*) FROM job")
    assert all(content == output_of(name) for name, content in fetched.items())


async def test_nothing_acknowledged_is_lost_when_a_synchronous_standby_is_promoted(tmp_path, configure):
    async with AsyncExitStack() as stack:
        pair = await stack.enter_async_context(primary_and_standby(tmp_path))
        (tmp_path / "shared").mkdir()
        project = Project.create(tmp_path / "project", database=pair.dsn)
        project = configure(project, storage=str(tmp_path / "shared"))
        async with connect(project) as connection:
            campaign = await Campaign.start(project, connection)
        servers = await start_machines(stack, project, tmp_path, [pair.dsn] * 2)
        async with Crowd([server.url for server in servers], campaign.keys) as crowd:
            await crowd.progress(60)
            pair.links[0].is_open = False  # as with a dead machine, new connections get no answer
            kill_family(pair.primary.pid)
            await until(lambda: crowd.history.counts["down"] or crowd.history.counts["unanswered"])
            acked_before = len(crowd.history.acked)
            standby = await asyncpg.connect(pair.standby.dsn)
            stack.push_async_callback(standby.close)
            assert await standby.fetchval("SELECT pg_promote()")
            await campaign.finish(standby)
        assert len(crowd.history.acked) > acked_before + 60
        async with connect(project) as connection:
            assert await audit(project, connection, crowd.history) == {}
