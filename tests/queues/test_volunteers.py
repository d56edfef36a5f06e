"""The queue policies through the real feeder and scheduler."""

import random
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime

import pytest
from msgspec.structs import replace

from musterd.boinc.request import ReportedFile
from musterd.clock import DAY, HOUR
from musterd.feeder.refill import Feeder
from musterd.jobs import fair_share_usage, queues
from musterd.model.jobs import Target
from musterd.project.policy_watch import PolicyWatch
from musterd.queues.model import Limits, Queue, Resources
from tests.queues.cycles import Cycle, job
from tests.support.catalog import add_app, add_jobs, input_file
from tests.support.scheduler import START, open_site

ROOMY = ("daily_result_quota=100000", "ignore_delay_bound=true")


class Project:
    def __init__(self, site, connection, app, host):
        self.site, self.connection, self.app, self.host = site, connection, app, host

    def restart_feeder(self):
        site = self.site
        site.feeder = Feeder(site.slots, site.project.settings, site.clock, PolicyWatch(site.project).current)

    async def submit(self, name, count=1, app=None, **fields):
        fields.setdefault("now", self.site.now)
        return await add_jobs(self.connection, app or self.app, count, name=name, **fields)

    async def take(self, count, host=None, *, report=True):
        """The batch names of up to `count` tasks, in the order of sending."""
        host, names = host or self.host, []
        while len(names) < count:
            await self.site.feed()
            reply = await host.call(min(20, count - len(names)), list(host.held) if report else ())
            if not reply.results:
                break
            names += [result.name.partition("_")[0] for result in reply.results]
        return names


@pytest.fixture
def running(project, connection):
    @asynccontextmanager
    async def start(*overrides):
        async with open_site(project, *ROOMY, *overrides) as site:
            made = Project(site, connection, await add_app(connection), await site.host())
            made.restart_feeder()
            yield made

    return start


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["sort_by=no_sort", "sort_queues=false"],
        ["by_queue=false", "sort_by=shortest_job_first"],
        ["round_robin=true", "sort_by=low_priority_first"],
        ["sort_by=multi_sort", 'key=["largest_memory_first", "short_walltime_first"]'],
        ["by_queue=false", "sort_by=fair_share"],
        ["fair_share=true", "by_queue=false", "sort_by=longest_job_first"],
    ],
    ids=" ".join,
)
async def test_tasks_are_sent_in_the_order_of_the_cycle(project, running, overrides):
    (project.folder / "resource_group").write_text("ann 1 root 5\nbob 2 root 3\n")
    rng, jobs, by_share = random.Random(7), [], "fair_share=true" in overrides
    async with running(*overrides) as live:
        await queues.add_queue(live.connection, Queue(name="B", priority=1))
        for number in range(30):
            wants = {
                "queue": rng.choice(["default", "B"]),
                "owner": rng.choice(["ann", "bob"]),
                "priority": rng.choice([-1, 0, 100, 101]),
                "walltime": 0 if by_share else rng.choice([0, 50, 51]),
            }
            seconds, memory = rng.choice([1009, 2111, 4507]), rng.choice([1e8, 1.1e8, 9e8])
            await live.submit(f"j{number}", fpops=seconds * 1e9, memory=memory, **wants)
            jobs.append(job(f"j{number}", cput=wants["walltime"] or seconds, mem=memory, **wants))
            if number % 7 == 0:
                await live.site.feed()
        known = list((await queues.load_queues(live.connection)).values())
        policy = PolicyWatch(live.site.project).current()
        expected, sent = Cycle(policy, jobs, known).order.split(), await live.take(99)
        if by_share:  # the owners start level, so either may be first
            expected[:2], sent[:2] = sorted(expected[:2]), sorted(sent[:2])
        assert sent == expected


@pytest.mark.parametrize(("groups", "part"), [("", 0.5), ("late 1 root 3\nearly 2 root 1", 0.75)])
async def test_a_late_owner_gets_its_share_at_once(project, running, groups, part):
    (project.folder / "resource_group").write_text(groups)
    async with running("fair_share=true") as live:
        await live.submit("early", 3000, owner="early")
        await live.take(400)
        await live.submit("late", 300, owner="late")
        for _ in range(3):
            assert (await live.take(100)).count("late") == pytest.approx(100 * part, abs=3)


async def test_recorded_usage_outlasts_a_restart_and_corrects_estimates(running):
    async with running("fair_share=true") as live:
        classes = {}
        for owner in ("ann", "bob"):
            (first, *_) = await live.submit(owner, 400, owner=owner, fpops=1e14)
            classes[owner] = await live.connection.fetchval(
                "SELECT line_id FROM open_job WHERE id = $1", first
            )
        await fair_share_usage.charge(live.connection, [(classes["ann"], 3e5), (classes["bob"], 1e5)] * 10)
        live.restart_feeder()
        assert await live.take(20) == ["bob"] * 20
        assert (await live.take(200)).count("ann") == pytest.approx(50, abs=2)


async def test_an_owner_who_understated_its_jobs_pays_in_arrears(running):
    async with running("fair_share=true") as live:
        await live.submit("honest", 300, owner="honest", fpops=1e14)
        await live.submit("modest", 300, owner="modest", fpops=1e13)
        assert (await live.take(110)).count("modest") == pytest.approx(100, abs=1)
        sent = await live.connection.fetch("SELECT line_id, 1e5::float8 FROM ended_task")
        await fair_share_usage.charge(live.connection, sent)
        assert await live.take(60) == ["honest"] * 60


async def test_a_starving_job_is_sent_from_behind_any_number_of_higher_ones(running):
    async with running("max_starve=1:00:00", "shmem_work_items=50") as live:
        await live.submit("low", priority=-1)
        await live.submit("high", 500, priority=1, now=START + HOUR / 2)
        live.site.now += HOUR - 1
        assert await live.take(30) == ["high"] * 30
        live.site.now += 2
        assert await live.take(3) == ["low", "high", "high"]


async def test_limits_hold_jobs_back_until_tasks_end(running):
    async with running("max_running=7", "max_user_run=5") as live:
        await queues.add_queue(live.connection, Queue(name="B", priority=1, limits=Limits(max_running=2)))
        await live.submit("ann", 20, owner="ann")
        await live.submit("bob", 20, owner="bob")
        await live.submit("cy", 20, owner="cy", queue="B")
        assert Counter(await live.take(99, report=False)) == {"cy": 2, "ann": 5}
        await live.host.call(0, [name for name in live.host.held if name.startswith("cy")])
        await queues.change_queue(live.connection, "B", lambda queue: replace(queue, started=False))
        assert await live.take(99, report=False) == ["bob", "bob"]


async def test_jobs_that_no_host_takes_do_not_use_up_a_limit(running):
    async with running("max_running=3") as live:
        rare = await add_app(live.connection, "rare", [{"platform": "arm64-apple-darwin"}])
        await live.submit("rare", 9, rare, priority=1)
        await live.submit("usual", 9)
        assert await live.take(99, report=False) == ["usual"] * 3


async def test_a_job_over_resources_max_stays_and_others_pass(running):
    async with running() as live:
        limits = Limits(resources_max=Resources(mem=1e8))
        await queues.change_queue(live.connection, "default", lambda queue: replace(queue, limits=limits))
        await live.submit("large", memory=1.1e8)
        await live.submit("small", memory=1e8)
        assert await live.take(9) == ["small"]


async def test_running_tasks_count_with_their_own_memory(running):
    async with running("resources_available.mem=4000000000") as live:
        await live.submit("small", memory=1.1e9)
        await live.submit("large", 9, memory=1.7e9, priority=1)
        assert await live.take(9, report=False) == ["large", "large"]


async def test_many_jobs_over_resources_max_hide_no_smaller_one(running):
    async with running("resources_max.mem=100000000", "shmem_work_items=50") as live:
        await live.submit("first", memory=1e8)
        await live.submit("large", 200, memory=1.1e8)
        await live.submit("last", memory=1e8)
        assert await live.take(9) == ["first", "last"]


async def test_jobs_that_wait_for_another_user_do_not_use_up_a_limit(running):
    async with running("max_running=4") as live:
        await live.submit("pair", 40, quorum=2)
        names = []
        for _ in range(40):
            live.site.now += 60
            await live.host.call(0, list(live.host.held))
            names += await live.take(1)
        assert len(names) == 40


async def test_a_stopped_queue_and_a_hold_keep_jobs_from_every_path(running):
    async with running() as live:
        data = input_file("data", sticky=True)
        host = await live.site.host(sticky_files=(ReportedFile(name="data"),))
        await host.call()
        await live.submit("plain")
        await live.submit("local", inputs=(data,))
        await live.submit("mine", target=Target.HOST, target_id=host.id)
        held = await live.submit("held", 2, priority=-1)
        await live.site.feed()
        await queues.change_queue(live.connection, "default", lambda queue: replace(queue, started=False))
        await queues.set_held(live.connection, held, True)
        assert await live.take(9, host) == []
        await queues.change_queue(live.connection, "default", lambda queue: replace(queue, started=True))
        assert sorted(await live.take(9, host)) == ["local", "mine", "plain"]
        await queues.set_held(live.connection, held, False)
        assert await live.take(9, host) == ["held", "held"]


async def test_a_volunteer_never_gets_a_cluster_job(running):
    async with running() as live:
        await queues.add_queue(live.connection, Queue(name="c", cluster=True))
        await live.submit("cluster", queue="c", inputs=(input_file("data", sticky=True),))
        await live.submit("open")
        assert await live.take(9, await live.site.host(sticky_files=(ReportedFile(name="data"),))) == ["open"]


async def test_dedicated_time(project, running):
    window = (f"{datetime.fromtimestamp(START + hours * HOUR):%m/%d/%Y %H:%M}" for hours in (2, 4))
    (project.folder / "dedicated_time").write_text(" ".join(window))
    async with running() as live:
        await queues.add_queue(live.connection, Queue(name="ded"))
        await live.submit("untimed")
        await live.submit("short", 2, walltime=HOUR)
        await live.submit("inside", walltime=60, queue="ded")
        assert await live.take(1) == ["short"]
        for hours, sent in [(1.5, []), (3, ["inside"]), (5, ["untimed", "short"])]:
            live.site.now = START + hours * HOUR
            assert await live.take(9) == sent


async def test_the_order_changes_with_prime_time(project, running):
    today = datetime.fromtimestamp(START)
    (project.folder / "holidays").write_text(f"YEAR {today.year}\n{today:%j} A holiday\n")
    async with running("non_prime.sort_by=low_priority_first") as live:
        await live.submit("low", 9)
        await live.submit("high", 9, priority=1)
        for sent in ("low", "high"):
            assert await live.take(2) == [sent] * 2
            live.site.now += DAY
