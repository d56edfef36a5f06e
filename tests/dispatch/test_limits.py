"""Limits per request, in progress and per day."""

import pytest

from musterd.boinc.request import Preferences
from musterd.clock import DAY, HOUR
from musterd.db.connections import open_pool
from tests.support.backend import Backend
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import batches, host_preferring, known_host, notices, said, set_record
from tests.support.requests import nvidia
from tests.support.scheduler import report

BOTH = [{}, {"plan_class": "cuda"}]


def gpus(count=2, asked=100):
    return (nvidia(count=count, req_secs=1.0, req_instances=asked),)


def by_resource(reply):
    classes = [result.plan_class for result in reply.results]
    return classes.count(""), classes.count("cuda")


@pytest.fixture
async def app(db):
    app = await add_app(db, versions=BOTH)
    await add_jobs(db, app, 200, disk=1e6, deadline=100 * DAY)
    return app


async def test_a_request_is_filled_by_seconds_and_by_idle_instances(start, app):
    host = await (await start()).host()
    assert len((await host.call(cpu_req_secs=2.5 * HOUR)).results) == 3
    assert len((await host.call(4)).results) == 4
    assert len((await host.call(work_req_seconds=1.5 * HOUR)).results) == 2  # as clients up to 6.4 ask
    assert not (await host.call()).results


@pytest.mark.parametrize(
    ("settings", "expected"), [((), 8), (("cuda_multiplier=3",), 20), (("max_ncpus=1",), 2)]
)
async def test_per_request(start, app, settings, expected):
    host = await (await start("max_wus_to_send=2", *settings)).host(coprocs=gpus())
    assert len((await host.call(100)).results) == expected


async def test_preferences_lower_the_usable_cpus_and_the_tasks_in_progress(start, db, app):
    site = await start("max_wus_to_send=1")
    half = await site.host(working_preferences=Preferences(max_ncpus_pct=50))
    assert len((await half.call(9)).results) == 2
    assert len((await (await host_preferring(site, db, "<max_cpus>3</max_cpus>")).call(9)).results) == 3
    modest = await host_preferring(site, db, "<max_jobs>1</max_jobs>")
    assert len((await modest.call(9)).results) == 1 and "may have 1" in said(await modest.call(9))


async def test_in_progress_per_resource(start, app, policy):
    host = await (await start(policy, "max_wus_in_progress=1", "max_wus_in_progress_gpu=3")).host(
        coprocs=gpus()
    )
    assert by_resource(await host.call(100)) == (4, 6)
    full = await host.call(100)
    assert "has 4 CPU tasks, and may have 4" in said(full) and "has 6 GPU tasks" in said(full)
    on_gpu = next(name for name, result in host.held.items() if result.plan_class)
    assert by_resource(await host.call(100, [on_gpu])) == (0, 1)


async def test_in_progress_per_app_and_project(start, db, app):
    await add_jobs(db, await add_app(db, "other"), 20, name="other")
    host = await (await start('max_jobs_in_progress=[{jobs=5}, {jobs=2, app="app"}]')).host()
    assert batches(await host.call(20)).count("other") == 3 and len(host.held) == 5


async def test_the_daily_quota_is_per_processor_and_renews(start, app):
    site = await start("daily_result_quota=2", "gpu_multiplier=3")
    host = await site.host(coprocs=gpus())
    assert by_resource(await host.call(100)) == (8, 12)
    spent = await host.call(100, list(host.held))
    assert not spent.results and "daily quota of 8 tasks" in notices(spent)
    site.now += DAY
    assert by_resource(await host.call(100)) == (8, 12)


async def test_a_quota_of_0_is_no_limit(start, db, app):
    host = await known_host(await start("daily_result_quota=0"))
    await set_record(db, host, quota=1)
    assert len((await host.call(9)).results) == 9


@pytest.mark.parametrize("fault", ["error", "silence"])
async def test_the_quota_falls_with_failures_and_rises_with_valid_work(start, db, fault):
    await add_jobs(db, await add_app(db), 40, deadline=20 * HOUR)
    site = await start("daily_result_quota=8")
    async with open_pool(site.project, 2) as pool, Backend(site.project, pool) as backend:

        async def next_day():
            site.now += DAY
            await backend.settle(DAY)

        host = await site.host(info={"p_ncpus": 1})
        assert len((await host.call(20)).results) == 8
        if fault == "error":
            await host.call(0, [report(name, 1) for name in host.held])
        await next_day()
        host.held.clear()
        assert len((await host.call(20)).results) == 1
        await host.call(0, list(host.held))
        await next_day()
        assert 1 < len((await host.call(20)).results) < 8
