"""Copies of one machine's client state: clones, and a machine that is restored from a backup."""

import asyncio
import copy
import random
from collections import Counter

import pytest

from musterd.accounts import admin
from musterd.accounts.host_clones import abandoned_copies
from musterd.clock import DAY, HOUR
from musterd.cluster.nodes import NodeSizes, add_node
from musterd.model.tasks import Outcome
from musterd.results.release_tasks import release_tasks
from musterd.scheduler import admission
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import known_host
from tests.support.scheduler import Host, report

NAMED = {"domain_name": "image", "ip_addr": "10.0.0.5"}


@pytest.fixture
async def site(start, db):
    await add_jobs(db, await add_app(db), 400, name="job")
    return await start()


def clone(host):
    """It keeps its CPID even with a new id, as a client does whose network card was copied too."""
    twin = Host(host.post, "")
    twin.request, twin.held = copy.deepcopy(host.request), dict(host.held)
    return twin


async def assert_each_task_is_on_its_own_host(db, hosts):
    assert len({host.id for host in hosts}) == len(hosts)
    assert max(Counter(name for host in hosts for name in host.held).values()) == 1
    stored = dict(await db.fetch("SELECT name, host_id FROM running_task"))
    assert stored == {name: host.id for host in hosts for name in host.held}


@pytest.mark.parametrize("info", [NAMED, None])
@pytest.mark.parametrize("order", ["in turn", "shuffled", "at once", "one after another"])
async def test_clones_get_ids_of_their_own_and_share_no_task(site, db, info, order):
    image = await known_host(site, info=info)
    clones, rng = [clone(image) for _ in range(8)], random.Random(1)
    if order == "one after another":
        for host in clones:
            for _ in range(3):
                await host.call(1)
    for _ in range(4):
        if order == "at once":
            await asyncio.gather(*(host.call(1) for host in clones))
        else:
            for host in clones if order == "in turn" else rng.sample(clones, 8):
                assert not (await host.call(1)).aborts
    await assert_each_task_is_on_its_own_host(db, clones)
    assert await db.fetchval("SELECT count(*) FROM host") == 8


async def test_a_crowd_of_clones_is_told_apart_in_three_calls_each(site, db):
    image = await known_host(site, info=NAMED)
    clones = [clone(image) for _ in range(60)]
    for _ in range(3):
        for host in clones:
            await host.call()
    assert len({host.id for host in clones}) == 60


async def test_clones_that_meet_in_the_database_share_no_task(site, start, db, monkeypatch):
    monkeypatch.setattr(admission, "LOCK_SECONDS", 60.0)
    one, other = await start(), await start()
    first = await known_host(one, info=NAMED)
    second = clone(first)
    second.post = other.post
    await asyncio.gather(one.feed(), other.feed())
    waiting = """
        SELECT count(*) FROM pg_locks WHERE NOT granted AND pid IN (SELECT pid FROM pg_locks
            WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""
    async with db.transaction():
        await db.execute("SELECT FROM host_state FOR UPDATE")
        calls = asyncio.gather(first.call(1), second.call(1))
        while await db.fetchval(waiting) < 2:
            await asyncio.sleep(0.01)
    await calls
    loser_first = sorted([first, second], key=lambda host: len(host.held))
    for host in loser_first * 2:
        await host.call(1)
    await assert_each_task_is_on_its_own_host(db, loser_first)


async def test_a_task_in_the_image_ends_up_on_one_clone(site, db):
    original = await site.host(info=NAMED)
    await original.call(1)
    (task,) = original.held
    twin = clone(original)
    for host in (original, twin, original):
        assert not (await host.call()).aborts
    assert [aborted.name for aborted in (await twin.call()).aborts] == [task]
    assert (await twin.call(0, [report(task, 202)])).acked == [task]
    await original.call(0, [task])
    assert [tuple(row) for row in await db.fetch("SELECT host_id, outcome FROM ended_task")] == [
        (original.id, Outcome.SUCCESS)
    ]


@pytest.mark.parametrize(("pause", "new_backups"), [(0, False), (0, True), (HOUR, False), (2 * DAY, True)])
async def test_a_machine_that_is_restored_again_and_again_has_two_records(site, db, pause, new_backups):
    backup = await known_host(site, info=NAMED)
    for _ in range(12):
        machine = clone(backup)
        assert (await machine.call(1)).results
        if new_backups:
            backup = clone(machine)
        assert (await machine.call(1, list(machine.held))).results
        site.now += pause
    assert await db.fetchval("SELECT count(*) FROM host") == 2


async def test_a_restored_machine_with_a_new_address_each_time_does_not_multiply(site, db):
    backup = await known_host(site, info=NAMED)
    for n in range(12):
        machine = clone(backup)
        machine.request.host_info.ip_addr = f"10.0.1.{n}"
        await machine.call()
        site.now += 2 * DAY
    assert await db.fetchval("SELECT count(*) FROM host") == 2


async def test_a_restored_machine_keeps_its_tasks_and_later_ones_are_freed_after_a_day(site, db):
    machine = await site.host(info=NAMED)
    await machine.call(1)
    await admin.set_host_venue(db, machine.id, "work")
    restored = clone(machine)
    (later,) = (await machine.call(1)).results
    for _ in range(2):
        reply = await restored.call()
        assert not reply.aborts and reply.host_venue == "work"
    assert await abandoned_copies(db, site.now + HOUR) == []
    await release_tasks(db, await abandoned_copies(db, site.now + 2 * DAY), site.now + 2 * DAY)
    stored = {row[0]: row[1:] for row in await db.fetch("SELECT name, host_id, overdue FROM running_task")}
    assert stored == {later.name: (machine.id, True)} | dict.fromkeys(restored.held, (restored.id, False))


async def test_a_request_that_was_overtaken_takes_no_task_from_its_host(site, db):
    host = await site.host(info=NAMED)
    await host.call(1)
    late = host.body()
    host.request.rpc_seqno += 1
    await host.call(1)
    await site.post(late)
    reply = await host.call()
    assert not (reply.hostid or reply.aborts)
    await assert_each_task_is_on_its_own_host(db, [host])


async def test_a_copy_does_not_escape_a_ban(site, db):
    host = await known_host(site)
    twin = clone(host)
    await host.call()
    await admin.set_banned(db, host.id, True)
    assert not (await twin.call(1)).results
    assert await db.fetchval("SELECT count(*) FROM host") == 1


async def test_a_restored_node_stays_in_its_cluster(site, db):
    node = await known_host(site, info=NAMED)
    await add_node(db, node.id, "n1", NodeSizes(), 0)
    restored = clone(node)
    await node.call()
    assert (await restored.call()).next_rpc_delay == 10 and restored.id == node.id
