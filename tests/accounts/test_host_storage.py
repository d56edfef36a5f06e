"""What a host can make the project store, and what a request with gaps leaves alone."""

import asyncio
import re

import pytest
from msgspec.structs import replace

from musterd.accounts import admin
from musterd.accounts.trickles import delete_trickles
from musterd.boinc.request import DiskUsage, HostVersion, NetStats, ReportedFile, TimeStats, Trickle
from musterd.clock import HOUR
from musterd.model.tasks import Outcome
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import known_host, notices
from tests.support.requests import nvidia
from tests.support.scheduler import START, report

MB = 2**20


@pytest.fixture
async def site(start, db):
    await add_jobs(db, await add_app(db), 30, name="job", deadline=10 * HOUR)
    return await start()


def messages(task, count, size, first=0):
    return tuple(Trickle(task, first + n, "v", "x" * size) for n in range(count))


async def trickled(db):
    return tuple(await db.fetchrow("SELECT count(*), coalesce(sum(length(body)), 0) FROM trickle_up"))


async def test_only_trickles_of_the_hosts_own_tasks_are_stored(site, db):
    worker, stranger = await site.host(), await known_host(site)
    await worker.call(1)
    (task,) = worker.held
    assert (await stranger.call(trickles=messages(task, 3, 10) + messages("made_up_0", 3, 10))).message_ack
    assert await trickled(db) == (0, 0)
    await worker.call(0, [task], trickles=messages(task, 1, 10))
    await worker.call(trickles=messages(task, 1, 10, first=5))
    assert await trickled(db) == (1, 10)


@pytest.mark.parametrize(("count", "size", "kept"), [(3, MB // 4, 4), (700, 1, 1024)])
async def test_a_task_stores_a_megabyte_of_trickles_until_they_are_deleted(site, db, count, size, kept):
    host = await site.host()
    await host.call(1)
    (task,) = host.held
    for sent in (count, 2 * count, 3 * count):  # as if no acknowledgement had arrived
        assert (await host.call(trickles=messages(task, sent, size))).message_ack
    assert await trickled(db) == (kept, kept * size)
    await delete_trickles(db, await db.fetchval("SELECT array_agg(id) FROM trickle_up"))
    await host.call(trickles=messages(task, 1, size))
    assert await trickled(db) == (1, size)


async def test_all_tasks_of_a_host_store_16_megabytes_of_trickles(site, db):
    host = await site.host()
    await host.call(18)
    assert len(host.held) == 18
    for task in host.held:
        await host.call(trickles=messages(task, 4, MB // 4))
    assert await trickled(db) == (64, 16 * MB)


async def test_a_huge_description_is_cut(site, db):
    versions = tuple(HostVersion(f"{n:x>250}", platform="p" * 250) for n in range(2000))
    host = await known_host(site, platform_name="anonymous", app_versions=versions)
    for keywords in ((), tuple(range(10**9, 10**9 + 10_000))):
        await host.call(keywords_yes=keywords)
        assert await db.fetchval("SELECT length(request::text) FROM host_description") < 64 * 1024
    described = await admin.load_description(db, host.id)
    assert described.host_info.p_model == host.request.host_info.p_model and described.app_versions


async def test_a_huge_list_of_outputs_is_cut(site, db):
    host = await site.host()
    await host.call(1)
    files = tuple(ReportedFile(f"{n:x>250}", 1, "m" * 250) for n in range(2000))
    assert (await host.call(0, [report(*host.held, files=files)])).acked
    assert await db.fetchval("SELECT length(outputs) FROM ended_task") < 100 * 1024


async def test_a_stranger_has_few_hosts_without_work(site, db):
    key = (await site.account()).authenticator
    await db.execute("UPDATE account SET vouched = false")
    hosts = [await site.host(key) for _ in range(300)]
    await asyncio.gather(*(host.call() for host in hosts[:200]))
    replies = [await host.call() for host in hosts[200:]]
    assert await db.fetchval("SELECT count(*) FROM host") == 256
    assert "too many computers" in notices(replies[-1])
    await hosts[0].call(1)
    assert sum([bool((await host.call()).hostid) for host in hosts[256:]]) == 11
    await db.execute("UPDATE account SET vouched = true")
    assert all(reply.hostid for reply in await asyncio.gather(*(host.call() for host in hosts[267:])))


@pytest.mark.parametrize(
    "left_out",
    [
        "host_info|coprocs|time_stats|net_stats|disk_usage",
        "domain_name|ip_addr|host_cpid|p_fpops|p_model|os_version|d_free|d_total",
        "core_client_\\w+",
    ],
)
async def test_a_request_that_leaves_something_out_erases_nothing(site, db, left_out):
    host = await known_host(
        site,
        info={"domain_name": "den", "ip_addr": "10.0.0.5"},
        coprocs=(nvidia(),),
        time_stats=TimeStats(0.5, 1.0),
        net_stats=NetStats(1e5, 1e6),
        disk_usage=DiskUsage(1e9),
    )
    keys = "SELECT host_cpid, likeness, fpops FROM host_description"
    before = await admin.load_description(db, host.id), await db.fetchrow(keys)
    body, cuts = re.subn(rf"(?s)<({left_out})>.*?</\1>".encode(), b"", host.body())
    assert cuts > left_out.count("|") and b"<userid>" in await site.post(body)
    assert (await admin.load_description(db, host.id), await db.fetchrow(keys)) == before


async def test_a_whole_request_can_say_that_something_is_gone(site, db):
    host = await known_host(site, info={"docker_version": "24"}, coprocs=(nvidia(),))
    info = replace(host.request.host_info, docker_version="", d_free=0.0)
    await host.call(coprocs=(), host_info=info, major_version=9, minor_version=0)
    described = await admin.load_description(db, host.id)
    assert (described.coprocs, described.host_info, described.client_version) == ((), info, 90000)


async def test_a_host_that_keeps_losing_a_task_holds_it_for_two_deadlines_at_most(site, db):
    host = await known_host(site)
    (first,) = (await host.call(1, lose_reply=True)).results
    site.now += 9.5 * HOUR
    (again,) = (await host.call(1, lose_reply=True)).results
    assert (again.name, again.report_deadline) == (first.name, START + 19.5 * HOUR)
    site.now += HOUR
    assert (await host.call(1, lose_reply=True)).results == [again]
    site.now += 8.5 * HOUR
    assert first.name not in [result.name for result in (await host.call(1)).results]
    assert await db.fetchval("SELECT array_agg(outcome) FROM ended_task") == [Outcome.LOST]
