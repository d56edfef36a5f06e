"""A job goes only to a host that can run it, and the others are told why, with the numbers."""

import pytest

from musterd.boinc.request import DiskUsage, NetStats, Preferences, QueuedTask, TimeStats
from musterd.clock import DAY, HOUR
from musterd.model.jobs import Target
from musterd.model.tasks import Stage
from tests.support.catalog import PLATFORM, add_app, add_jobs
from tests.support.replies import batches, host_preferring, known_host, notices, said
from tests.support.requests import GB
from tests.support.scheduler import START, Host

WINDOWS = {"os_name": "Microsoft Windows 11"}
USED = DiskUsage(10 * GB)


@pytest.mark.parametrize(
    ("needs", "info", "fields", "words"),
    [
        ({"memory": 2 * GB}, {"m_nbytes": GB}, {}, "needs 2048 MB of memory, and may use 1024 MB"),
        (
            {"memory": 2 * GB},
            {"m_nbytes": 3 * GB},
            {"working_preferences": Preferences(ram_max_used_busy_pct=25, ram_max_used_idle_pct=50)},
            "may use 1536 MB",
        ),
        ({"disk": 2 * GB}, {"d_free": 2 * GB}, {}, "needs 2048 MB of disk space, and may use 1024 MB"),
        (
            {"disk": 2 * GB},
            {},
            {"working_preferences": Preferences(disk_max_used_gb=11), "disk_usage": USED},
            "may use 1024 MB",
        ),
        (
            {"disk": 2 * GB},
            {"d_total": 100 * GB},
            {"working_preferences": Preferences(disk_max_used_pct=10.5), "disk_usage": USED},
            "may use 512 MB",
        ),
        (
            {"bandwidth": 2048},
            {},
            {"net_stats": NetStats(bwdown=1024)},
            "2.0 KB/s, and this computer has 1.0",
        ),
    ],
)
async def test_a_shortage_is_a_notice(start, db, needs, info, fields, words):
    await add_jobs(db, await add_app(db), 3, **needs)
    site = await start()
    refused = await (await site.host(info=info, **fields)).call(1)
    assert not refused.results and words in notices(refused)
    assert "No tasks" not in said(refused)
    assert (await (await site.host()).call(1)).results


async def test_each_task_takes_its_disk_space(start, db):
    await add_jobs(db, await add_app(db), 9, disk=2 * GB)
    assert len((await (await (await start()).host(info={"d_free": 6 * GB})).call(4)).results) == 2


async def test_a_job_too_big_for_32_bits_gets_the_64_bit_version(start, db):
    narrow = "i686-pc-linux-gnu"
    await add_jobs(db, await add_app(db, versions=[{"platform": narrow}, {}]), 3, memory=3.5 * GB)
    site = await start()
    assert "may use 3072 MB" in said(await (await site.host(platform_name=narrow)).call(1))
    reply = await (await site.host(platform_name=narrow, alt_platforms=(PLATFORM,))).call(3)
    assert [result.platform for result in reply.results] == [PLATFORM] * 3


async def test_the_simple_deadline_check(start, db, policy):
    await add_jobs(db, await add_app(db), 40, fpops=3.6e12, deadline=2 * HOUR)
    site = await start(policy)
    late = await (await site.host()).call(1, estimated_delay=1.5 * HOUR)
    assert "takes 1.0 h here, behind 1.5 h of other work, and is due in 2.0 h" in said(late)
    assert len((await (await site.host()).call(20)).results) == 5  # each adds a quarter of an hour
    part_time = await site.host(time_stats=TimeStats(on_frac=0.5, active_frac=0.5))
    assert "takes 4.0 h" in said(await part_time.call(1, estimated_delay=1))
    careless = await start(policy, "ignore_delay_bound=true")
    assert (await (await careless.host()).call(1, estimated_delay=DAY)).results


@pytest.mark.parametrize("simulated", ["false", "true"])
async def test_an_idle_host_gets_one_job_however_slow(start, db, simulated):
    await add_jobs(db, await add_app(db), 5, fpops=3.6e15, fpops_bound=1e17, deadline=HOUR)
    host = await (await start(f"workload_sim={simulated}")).host(workload=())
    assert len((await host.call(4)).results) == 1


@pytest.mark.parametrize("spelling", [b"time_remaining", b"cpu_time_remaining"])
async def test_edf_protects_the_hosts_other_tasks(start, db, spelling):
    app = await add_app(db)
    await add_jobs(db, app, 5, name="urgent", deadline=2 * HOUR)
    site = await start("workload_sim=true")

    async def post(body):
        return await site.post(
            body.replace(b"cpu_time_remaining", b"time_remaining").replace(b"time_remaining", spelling)
        )

    host = Host(post, (await site.account()).authenticator, {"p_ncpus": 1})
    tight, loose = (QueuedTask(START + hours * HOUR, 4.5 * HOUR) for hours in (5, 50))
    refused = await host.call(1, workload=(tight,), estimated_delay=1)
    assert refused.send_full_workload and "deadline" in said(refused)
    buffered = Preferences(work_buf_min_days=45 / 24)
    assert not (
        await host.call(1, workload=(loose,), estimated_delay=1, working_preferences=buffered)
    ).results
    # The simple check would refuse all of these, and a simulation that forgot the tasks just sent none.
    assert len((await host.call(5, workload=(loose,), estimated_delay=4.5 * HOUR)).results) == 2


@pytest.mark.parametrize(
    ("hr_type", "first", "alike", "unlike"),
    [
        (1, {}, {"p_model": "Intel Xeon Gold"}, {"p_vendor": "AuthenticAMD", "p_model": "Ryzen"}),
        (2, {}, {"p_vendor": "AuthenticAMD"}, WINDOWS),
        (
            2,
            *[{"os_name": "Darwin", "p_vendor": "Apple", "p_model": m} for m in ("M2", "M3")],
            {"os_name": "Darwin"},
        ),
        (1, *[{"os_name": "Android", "p_vendor": "ARM"}] * 2, {"os_name": "Android"}),
        (2, {"p_vendor": "", "p_model": "BCM2835"}, {"p_vendor": "ARM"}, {"p_vendor": "HygonGenuine"}),
    ],
)
async def test_replicas_stay_in_one_hr_class(start, db, hr_type, first, alike, unlike):
    await add_jobs(db, await add_app(db, hr_type=hr_type), quorum=2)
    site = await start()
    assert (await (await site.host(info=first)).call(1)).results
    assert "another kind of processor" in said(await (await site.host(info=unlike)).call(1))
    assert (await (await site.host(info=alike)).call(1)).results


async def test_hr_for_the_whole_project(start, db):
    await add_jobs(db, await add_app(db), quorum=2)
    await (await (await start("homogeneous_redundancy=2")).host(info=WINDOWS)).call(1)
    assert await db.fetchval("SELECT hr_class FROM open_job") == 386


async def test_one_replica_per_host(start, db):
    await add_jobs(db, await add_app(db), quorum=3)
    site = await start("one_result_per_user_per_wu=false")
    host = await site.host()
    assert len((await host.call(3)).results) == 1 and not (await host.call(3)).results
    assert (await (await site.host(host.request.authenticator)).call(1)).results


async def test_any_number_of_replicas_per_host(start, db):
    await add_jobs(db, await add_app(db), quorum=3)
    host = await (await start("one_result_per_user_per_wu=false", "one_result_per_host_per_wu=false")).host()
    assert [len((await host.call(1)).results) for _ in range(4)] == [1, 1, 1, 0]


async def test_keywords(start, db, policy):
    app = await add_app(db)
    for name, keywords in ("disliked", (9, 2)), ("plain", ()), ("liked", (2,)):
        await add_jobs(db, app, name=name, keywords=keywords)
    site = await start(policy)
    host = await site.host(keywords_yes=(2,), keywords_no=(9,))
    assert batches(await host.call(3)) == ["liked", "plain"]
    stored = await host_preferring(site, db, "<user_keywords><no>9</no></user_keywords>")
    assert "keyword" in said(await stored.call(1))
    host.post = (await start(policy, "keyword_sched=false")).post
    assert batches(await host.call(1)) == ["disliked"]


@pytest.mark.parametrize("obstacle", ["gpu", "hr", "memory"])
async def test_a_full_cache_of_unrunnable_jobs_starves_nobody(start, db, policy, obstacle):
    app = await add_app(db, hr_type=2)
    other = await add_app(db, "gpu", versions=[{"plan_class": "cuda"}]) if obstacle == "gpu" else app
    await add_jobs(db, other, 3000, memory=32e9 if obstacle == "memory" else 1e9)
    if obstacle == "hr":
        await db.execute("UPDATE open_job SET hr_class = 386, stage = $1", Stage.RETRY)
    await add_jobs(db, app, 5, name="runnable", memory=1e9)
    site = await start(policy, "shmem_work_items=100")
    await site.feed()
    assert batches(await (await site.host()).call(1)) == ["runnable"]


async def test_only_an_empty_queue_is_called_empty(start, db):
    app = await add_app(db)
    host = await known_host(await start())
    assert said(await host.call(1)) == "No tasks are waiting."
    await add_jobs(db, app, memory=64 * GB, target=Target.HOST, target_id=host.id)
    assert "needs 65536 MB of memory" in said(await host.call(1))
    await add_jobs(db, app, memory=32 * GB)
    assert "needs 32768 MB of memory" in said(await host.call(1))
