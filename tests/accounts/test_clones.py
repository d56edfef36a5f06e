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
from musterd.scheduler import admission, batch
from musterd.synthetic.replies import parse_reply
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


def time_out(host, jobs=1):
    """The body of a request whose reply the client no longer waits for."""
    body = host.body(jobs)
    host.request.rpc_seqno += 1
    return body


@pytest.mark.parametrize("seed", range(6))
async def test_lost_late_and_reordered_requests_make_no_new_host_and_strand_no_task(site, start, db, seed):
    rng, servers = random.Random(seed), [site, await start()]
    hosts = [await site.host(info=NAMED)]
    if seed % 2:
        await hosts[0].call()
        await hosts[0].call()
        hosts.append(clone(hosts[0]))
        for host in hosts * 3:
            await host.call()
    late = []
    for _ in range(40):
        host, event = rng.choice(hosts), rng.choice(["lost", "late", "late", "no reply", "call", "call"])
        host.post = rng.choice(servers).post
        if event == "lost":
            time_out(host)
        elif event == "late":
            late.append(time_out(host))
        else:
            rng.shuffle(late)
            arriving = [rng.choice(servers).post(late.pop()) for _ in range(rng.randint(0, len(late)))]
            await asyncio.gather(host.call(1, lose_reply=event == "no reply"), *arriving)
    for body in late:
        await site.post(body)
    for host in hosts:
        await host.call()
    assert await db.fetchval("SELECT count(*) FROM host") == len(hosts)
    await assert_each_task_is_on_its_own_host(db, hosts)


async def test_a_request_that_loses_to_its_successor_delays_no_lost_task(site, start, db, monkeypatch):
    host, other = await known_host(site, info=NAMED), await start()
    late, commit = time_out(host), batch.commit_decisions

    async def commit_after_the_successor(*arguments):
        monkeypatch.setattr(batch, "commit_decisions", commit)
        assert (await host.call(1, lose_reply=True)).results
        return await commit(*arguments)

    await other.feed()
    monkeypatch.setattr(batch, "commit_decisions", commit_after_the_successor)
    await other.post(late)
    assert (await host.call()).results
    await assert_each_task_is_on_its_own_host(db, [host])


async def test_a_clone_that_starts_at_a_skipped_number_gets_its_own_id(site, db):
    original = await known_host(site, info=NAMED)
    twin = clone(original)
    time_out(original)
    for host in [original, twin] * 3:
        await host.call(1)
    await assert_each_task_is_on_its_own_host(db, [original, twin])


async def test_a_request_that_is_overtaken_while_it_waits_for_the_feeder_changes_nothing(site, start, db):
    host, other = await known_host(site, info=NAMED), await start()

    async def let_the_successor_call():
        await db.execute("UPDATE open_job SET held = false")
        assert (await host.call(1)).results

    await other.feed()
    await db.execute("UPDATE open_job SET held = true")  # so its claim is refused, and it tries again
    other.scheduler._feeder_pass = let_the_successor_call
    assert not parse_reply(await other.post(time_out(host))).results
    assert host.held
    await assert_each_task_is_on_its_own_host(db, [host])
