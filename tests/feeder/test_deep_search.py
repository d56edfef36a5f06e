"""A host finds the jobs that it can run behind any number that it cannot, and their number costs nothing."""

import random
from functools import partial

import pytest
from msgspec.structs import replace

from musterd.boinc.request import NetStats, QueuedTask
from musterd.clock import HOUR
from musterd.feeder import refill_requests
from musterd.jobs import queues, submit
from musterd.jobs.job_classes import JobClassFinder
from musterd.model.jobs import JobSpec, NewJob, Target
from musterd.model.tasks import Stage
from musterd.queues.model import Limits, Queue, Resources
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE
from tests.support.catalog import add_app, add_jobs, add_version
from tests.support.replies import jobs, known_host
from tests.support.scheduler import START
from tests.support.web import eventually

MB = 2**20
SLOTS = "shmem_work_items=100"
HOST = {"m_nbytes": 7000 * MB, "d_free": (7000 + 1024) * MB}
BUSY = {"estimated_delay": HOUR, "net_stats": NetStats(bwdown=7000)}
EASY = {"memory": 4500 * MB, "disk": 4500 * MB, "bandwidth": 4500, "fpops": 4.5e12, "deadline": 3 * HOUR}
HARD = {"memory": 7500 * MB, "disk": 7500 * MB, "bandwidth": 7500, "fpops": 7.5e12, "deadline": 2 * HOUR}

_PAGES = """
SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class
WHERE relnamespace = current_schema()::regnamespace
"""


async def ask_counting_pages(site, host):
    """The reply, and the pages that the feeder read for it."""
    await site.feed()
    run_pass, pages = site.feeder.run_pass, []

    async def counted(connection):
        async with connection.transaction():
            before = await connection.fetchval(_PAGES)
            await run_pass(connection)
            pages.append(await connection.fetchval(_PAGES) - before)

    site.feeder.run_pass = counted
    return await host.call(1, **BUSY), sum(pages)


async def add_each(db, app, needs, priorities=None):
    """One batch, so that alike jobs share a job class. They are named after their positions."""
    spec = JobSpec(app_id=app.id, **EASY)
    specs = {}
    new = [
        NewJob(
            spec=specs.setdefault(repr(each), replace(spec, **each)), priority=priorities and priorities[n]
        )
        for n, each in enumerate(needs)
    ]
    return await submit.submit(db, spec, new, now=0, name=f"app{app.id}")


async def test_the_last_hundred_of_very_many_jobs_are_sent(start, db):
    app = await add_app(db)
    await add_each(db, app, [{"memory": 7500 * MB}] * 51_000 + [{}] * 100)
    host = await (await start(SLOTS)).host(info=HOST)
    assert jobs(await host.call(1)) == [f"app{app.id}_51000"]


def own(rng, name):
    return {name: HARD[name] * rng.uniform(0.98, 1.02)}


NEEDS = {
    **{name: lambda rng, name=name: {name: HARD[name]} for name in HARD},
    "one byte too much": lambda rng: {"memory": 7000 * MB + 1},
    "each its own memory": lambda rng: own(rng, "memory"),
    "each its own deadline": lambda rng: own(rng, "deadline"),
    "disk, and each its own memory": lambda rng: {
        "disk": HARD["disk"],
        "memory": rng.uniform(4500, 6900) * MB,
    },
    "each its own reason": lambda rng: own(rng, rng.choice(list(HARD))),
}
BARS = {
    "the user, on many hosts": "ARRAY[$1, -1000 - id]",
    "the user, after a few others": "ARRAY[1000 + id % 3, -1000 - id % 3, $1, -1000 - id]",
}
OTHERS = [
    "memory, after many users",
    "the user, and each its own memory",
    "reserved",
    "queue",
    "jobs",
    "batches",
]


async def block(obstacle, count, site, db, app, host):
    """Submits `count` jobs that the host cannot run, and then 20 that it can."""
    rng, needs, priorities = random.Random(1), [{}] * count, None
    if obstacle in NEEDS:
        needs = [NEEDS[obstacle](rng) for _ in range(count)]
    elif obstacle == "memory, after many users":
        needs = [{"memory": HARD["memory"]}] * count
    elif obstacle == "the user, and each its own memory":
        needs = [{"memory": rng.uniform(4100, 4400) * MB} for _ in range(count)]
    elif obstacle == "reserved":
        priorities = [*range(100, 100 + count), *[0] * 20]
    elif obstacle == "jobs":
        priorities = [*range(-count, 0), *[-count] * 20]
    if obstacle == "queue":
        await queues.add_queue(
            db, Queue(name=app.name, limits=Limits(resources_available=Resources(mem=5000 * MB)))
        )
        await add_each(
            db, app, [{"memory": 6000 * MB, "queue": app.name}] * count + [{"queue": app.name}] * 20
        )
        return
    if obstacle == "batches":
        await add_each(db, app, needs)
    batch = await add_each(db, app, [{}] * 20 if obstacle == "batches" else needs + [{}] * 20, priorities)
    first_runnable = batch.last_job - 19
    if obstacle in ("jobs", "batches"):
        bound = (
            f"<min_wu_id>{first_runnable}</min_wu_id>"
            if obstacle == "jobs"
            else f"<min_batch>{batch.id}</min_batch>"
        )
        text = f"<plan_classes><plan_class><name>later</name>{bound}</plan_class></plan_classes>"
        (site.project.folder / PLAN_CLASS_FILE).write_text(text)
        site.now += 2
    if "user" in obstacle:
        barred = "ARRAY[$1 + id, -1000 - id]" if "many users" in obstacle else "ARRAY[$1, -1000::bigint]"
        await db.execute(
            f"UPDATE open_job SET stage = {Stage.STARTED}, barred = CASE WHEN id < $2"
            f" THEN {BARS.get(obstacle, barred).replace('$1', '$1::bigint')} ELSE '{{999999,-999999}}' END",
            host.user_id,
            first_runnable,
        )
        await db.execute("VACUUM open_job")


@pytest.fixture
def one_line(monkeypatch):
    """As for jobs that came in many submissions, or before an upgrade."""
    monkeypatch.setattr(JobClassFinder, "expect", lambda self, specs: None)


@pytest.mark.parametrize("obstacle", [*NEEDS, *BARS, *OTHERS])
async def test_ten_times_the_unrunnable_jobs_cost_the_same(start, db, one_line, obstacle):
    costs = []
    for count in 1000, 10_000:
        site = await start(SLOTS, "reliable_on_priority=100")
        app = await add_app(db, f"app{count}", versions=())
        await add_version(db, app, plan_class="later" if obstacle in ("jobs", "batches") else "")
        host = await known_host(site, info=HOST)
        await block(obstacle, count, site, db, app, host)
        reply, pages = await ask_counting_pages(site, host)
        assert jobs(reply) == [f"app{app.id}_{count}"]
        costs.append(pages)
        await db.execute("TRUNCATE open_job")
    assert costs[1] < 4 * costs[0]  # usually about equal; reading every job would cost ten times as much


async def test_jobs_that_all_wait_for_another_user_are_not_read(start, db):
    site = await start(SLOTS)
    host = await known_host(site)
    await add_jobs(db, await add_app(db), 30_000, quorum=2)
    await db.execute(
        "UPDATE open_job SET stage = 1, unsent = 1, barred = ARRAY[$1::bigint, $2]", host.user_id, -host.id
    )
    await db.execute("VACUUM open_job")
    reply, pages = await ask_counting_pages(site, host)
    assert not reply.results and pages < 400


async def test_the_best_of_the_runnable_jobs_goes_first(start, db):
    app = await add_app(db)
    needs = [{"memory": HARD["memory"]}] * 1000 + [{}] * 300 + [{"memory": 6000 * MB}]
    await add_each(db, app, needs, [5] * 1000 + [0] * 300 + [1])
    host = await (await start(SLOTS)).host(info=HOST)
    assert jobs(await host.call(1)) == [f"app{app.id}_1300"]


async def test_a_job_is_found_behind_many_that_would_make_a_task_late(start, db):
    app = await add_app(db)
    await add_each(db, app, [{"deadline": 2 * HOUR}] * 1000 + [{"deadline": 20 * HOUR}])
    host = await (await start(SLOTS, "workload_sim=true")).host(info={"p_ncpus": 1})
    reply = await host.call(
        1, workload=(QueuedTask(START + 5 * HOUR, 4.5 * HOUR),), estimated_delay=4.5 * HOUR
    )
    assert jobs(reply) == [f"app{app.id}_1000"]


@pytest.mark.parametrize("obstacle", [{"memory": HARD["memory"]}, {"keywords": (9,)}])
async def test_a_targeted_job_is_found_behind_many_others(start, db, obstacle):
    app, site = await add_app(db), await start()
    host = await known_host(site, info=HOST, keywords_no=(9,))
    target = {"target": Target.USER, "target_id": host.user_id}
    await add_each(db, app, [target | obstacle] * 5000 + [target])
    assert jobs(await host.call(1)) == [f"app{app.id}_5000"]


def barely_too_much_disk(count):
    """The hardest case for a search. The job that can be run comes last in every index."""
    rng = random.Random(1)
    needs = [{"disk": 7001 * MB, "memory": rng.uniform(4100, 6900) * MB} for _ in range(count)]
    return [*needs, {"disk": 6990 * MB, "memory": 6990 * MB}]


async def test_a_need_that_otherwise_different_jobs_share_is_refused_at_once(start, db):
    app = await add_app(db)
    await add_each(db, app, barely_too_much_disk(5000))
    site = await start(SLOTS)
    reply, pages = await ask_counting_pages(site, await known_host(site, info=HOST))
    assert jobs(reply) == [f"app{app.id}_5000"] and pages < 400


async def test_a_long_search_goes_on_in_later_passes(start, db, one_line, monkeypatch):
    monkeypatch.setattr(refill_requests, "SEARCH_SECONDS", 0.0)
    monkeypatch.setattr(refill_requests, "PASS_SECONDS", 1e-3)
    app = await add_app(db)
    await add_each(db, app, barely_too_much_disk(3000))
    site = await start(SLOTS)
    host = await known_host(site, info=HOST)
    await site.feed()
    monkeypatch.setattr(site.feeder, "run_pass", partial(site.feeder.run_pass, thorough=False))
    assert not (await host.call(1)).results

    async def is_stocked():
        await site.feed()
        return site.feeder._refill_server.recently_cached

    monkeypatch.setattr(refill_requests, "PASS_SECONDS", 1.0)
    await eventually(is_stocked)
    assert jobs(await host.call(1)) == [f"app{app.id}_3000"]


async def test_jobs_that_each_have_their_own_needs_make_few_lines(db):
    rng = random.Random(1)
    needs = [{"memory": (4100 + n // 600) * MB, "disk": rng.uniform(4100, 8000) * MB} for n in range(20_000)]
    await add_each(db, await add_app(db), needs)
    assert await db.fetchval("SELECT count(*) FROM line") <= 17
