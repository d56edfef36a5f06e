"""How feeders deal the waiting jobs among themselves."""

from contextlib import AsyncExitStack
from functools import partial

import pytest

from musterd.dispatch.partitions import HANDOVER_SECONDS, Part
from musterd.feeder.heartbeat import ALIVE_SECONDS, Heartbeat
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import short
from tests.support.scheduler import open_site

PARTS = [Part(number, 3) for number in range(3)]


@pytest.fixture
async def sites(project):
    async with AsyncExitStack() as stack:
        sites = [await stack.enter_async_context(open_site(project, "shmem_work_items=50")) for _ in PARTS]
        for site, part in zip(sites, PARTS, strict=True):
            site.feeder.run_pass = partial(site.feeder.run_pass, part=part)
        yield sites


async def take(site, jobs=1, **options):
    reply = await (await site.host(**options)).call(jobs)
    return short(result.wu_name for result in reply.results)


@pytest.mark.parametrize("step", [1, 2, 3, 6])
def test_parts_are_even_and_each_comes_to_every_feeder(step):
    for part in PARTS:
        assert 900 < sum(map(part.holds, range(10**12, 10**12 + 3000 * step, step))) < 1100
        assert {part.at(turn * HANDOVER_SECONDS) for turn in range(3)} == set(PARTS)


async def test_feeders_count_those_that_beat_lately(connection):
    for name in "abc":
        await Heartbeat(name).part(connection)
    assert {(await Heartbeat(name).part(connection)).of for name in "abc"} == {3}
    await connection.execute("UPDATE feeder SET seen_at = seen_at - $1 WHERE name <> 'a'", ALIVE_SECONDS)
    assert await Heartbeat("a").part(connection) == Part(0, 1)


async def test_each_machine_sends_its_own_part_of_a_deep_line(sites, connection):
    await add_jobs(connection, await add_app(connection, "app"), 300, name="job")
    ids = dict(await connection.fetch("SELECT name, id FROM job"))
    for site, part in zip(sites, PARTS, strict=True):
        names = await take(site, 10)
        assert [part.holds(ids[name]) for name in names] == [True] * 10


async def test_one_machine_sends_every_job_if_no_host_calls_the_others(sites, connection):
    await add_jobs(connection, await add_app(connection, "app"), 30, name="job")
    for site in sites:
        await site.feed()
    sent = []
    while names := await take(sites[0], 10):
        sent += names
    assert sorted(sent) == sorted(f"job_{number}" for number in range(30))


@pytest.mark.parametrize("machine", range(3))
async def test_a_rare_job_is_reachable_through_any_machine(sites, connection, machine):
    app = await add_app(connection, "app")
    await add_jobs(connection, app, 500, name="large", memory=1e12)
    await add_jobs(connection, app, 1, name="rare")
    for site in sites:
        await site.feed()
    assert await take(sites[machine]) == ["rare_0"]
    assert [await take(site) for site in sites] == [[], [], []]
