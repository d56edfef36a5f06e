"""Reported, lost and needless tasks."""

import asyncio

import pytest

from musterd.accounts import admin
from musterd.boinc.request import Preferences
from musterd.clock import HOUR
from musterd.model.tasks import Outcome
from musterd.results.cancel import cancel_jobs
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import jobs, known_host, said, short
from tests.support.scheduler import START, report


@pytest.fixture
async def app(db):
    app = await add_app(db)
    await add_jobs(db, app, 30, name="job", deadline=10 * HOUR)
    return app


async def outcomes(db):
    return [row[0] for row in await db.fetch("SELECT outcome FROM ended_task ORDER BY job_id, id")]


async def test_repeated_and_unknown_reports_are_acknowledged_and_count_once(start, db, app):
    host = await (await start()).host()
    await host.call(1)
    assert short((await host.call(0, ["job_0_0", "job_0_0", "nonsense"])).acked) == ["job_0_0", "nonsense"]
    assert short((await host.call(0, [report("job_0_0", 1)])).acked) == ["job_0_0"]
    assert await outcomes(db) == [Outcome.SUCCESS]


async def test_outcomes(start, db, app):
    host = await (await start()).host()
    await host.call(4)
    ends = [report("job_0_0", 1), report("job_1_0", state=3), report("job_2_0", 202), report("job_3_0", 203)]
    await host.call(0, ends)
    assert await outcomes(db) == [Outcome.ERROR, Outcome.ERROR, Outcome.PROJECT_ABORT, Outcome.USER_ABORT]


@pytest.mark.parametrize(
    ("elapsed", "cpu_time", "stored"),
    [(50, 40, (50, 40)), (0, 40, (40, 40)), (-5, -5, (0, 0)), (1e9, 1e9, (100, 400)), (1, 80, (20, 80))],
)
async def test_times_are_made_plausible(start, db, app, elapsed, cpu_time, stored):
    site = await start()
    host = await site.host()
    await host.call(1)
    site.now += 100
    await host.call(0, [report("job_0_0", final_elapsed_time=elapsed, final_cpu_time=cpu_time)])
    assert tuple(await db.fetchrow("SELECT elapsed, cpu_time FROM ended_task")) == stored


async def test_reports_past_the_limit_come_again_and_are_not_lost(start, db, app):
    host = await (await start("max_results_accepted=2", "dont_store_success_stderr=true")).host()
    await host.call(3)
    reply = await host.call(0, [report(name, stderr="chatter") for name in host.held])
    assert len(reply.acked) == 2 and not reply.results
    await host.call(0, [report(name, 1, stderr="trouble") for name in host.held])
    assert [row[0].strip() for row in await db.fetch("SELECT stderr FROM ended_task ORDER BY job_id")] == [
        "",
        "",
        "trouble",
    ]


async def test_another_host_of_the_same_user_may_report_a_task(start, db, app):
    site = await start()
    host = await site.host()
    await host.call(1)
    sibling = await known_host(site, host.request.authenticator)
    await sibling.call(0, list(host.held))
    assert await db.fetchval("SELECT host_id FROM ended_task") == sibling.id


async def test_long_and_hostile_stderr_is_kept_for_200_reports(start, db):
    await add_jobs(db, await add_app(db), 200)
    host = await (await start("max_wus_to_send=0")).host()
    await host.call(200)
    body = host.body(0, [report(name, stderr=f"{'x' * 63_000}HOSTILE end of {name}") for name in host.held])
    reply = await host.post(body.replace(b"HOSTILE", b"\xff ]]> </result>"))
    assert reply.count(b"<result_ack>") == 200
    tails = await db.fetch("SELECT stderr FROM ended_task")
    assert {row[0].split()[-1] for row in tails} == set(host.held)
    assert all("]]> </result>" in row[0] and len(row[0]) > 63_000 for row in tails)


async def test_lost_tasks_come_again_instead_of_new_ones(start, db, app):
    site = await start("daily_result_quota=1")
    host = await known_host(site)
    (first,) = (await host.call(1, lose_reply=True)).results
    site.now += HOUR
    again = await host.call(3)
    assert [(result.name, result.report_deadline) for result in again.results] == [
        (first.name, START + 10 * HOUR)
    ]
    assert "lost" in said(again) and again.versions and again.workunits


async def test_a_lost_task_that_cannot_meet_its_deadline_gets_a_new_one(start, db, app):
    site = await start("report_grace_period=500")
    host = await known_host(site)
    (lost,) = (await host.call(1, lose_reply=True)).results
    site.now += 9.5 * HOUR
    (result,) = (await host.call(1)).results
    assert (result.name, result.report_deadline) == (lost.name, site.now + 10 * HOUR)
    assert await db.fetchval("SELECT deadline FROM running_task") == result.report_deadline + 500


async def test_lost_tasks_come_back_a_few_at_a_time(start, app):
    host = await known_host(await start("max_wus_to_send=2"))
    lost = jobs(await host.call(4, lose_reply=True))
    assert sorted(jobs(await host.call(4)) + jobs(await host.call(4))) == lost


@pytest.mark.parametrize(
    "change", [{"dont_send_work": True}, {"working_preferences": Preferences(disk_min_free_gb=1e9)}]
)
async def test_a_lost_task_that_cannot_be_sent_again_is_let_go(start, db, app, change):
    host = await known_host(await start())
    await host.call(1, lose_reply=True)
    assert not (await host.call(1, **change)).results
    assert await outcomes(db) == [Outcome.LOST]


async def test_a_client_that_lists_no_tasks_loses_none(start, db, app):
    host = await (await start()).host()
    await host.call(1)
    assert jobs(await host.call(1, held=None)) == ["job_1"]
    assert await outcomes(db) == []


async def test_needless_tasks_are_aborted(start, db, app):
    site = await start()
    host = await site.host()
    await host.call(3)
    cancelled, late, _ = [row[0] for row in await db.fetch("SELECT job_id FROM running_task ORDER BY 1")]
    await cancel_jobs(db, [cancelled], site.now)
    await db.execute("UPDATE running_task SET overdue = true WHERE job_id = $1", late)
    host.held["stranger_0"] = None
    reply = await host.call()
    assert short(task.name for task in reply.aborts) == ["job_0_0", "stranger_0"]
    assert short(task.name for task in reply.aborts_if_not_started) == ["job_1_0"]
    host.post = (await start("send_result_abort=false")).post
    assert not (await host.call()).aborts


async def test_a_lost_task_of_a_cancelled_job_is_not_sent_again(start, db, app):
    site = await start()
    host = await known_host(site)
    await host.call(1, lose_reply=True)
    await cancel_jobs(db, [await db.fetchval("SELECT job_id FROM running_task")], site.now)
    assert jobs(await host.call(1)) == ["job_1"]


async def test_an_outage_says_nothing_of_the_host_and_the_retry_counts_once(start, db, app):
    host = await (await start()).host()
    await host.call(1)
    await admin.set_host_venue(db, host.id, "work")
    cut = (
        "SELECT pg_terminate_backend(pid) FROM pg_locks"
        " WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
    )
    async with db.transaction():
        await db.execute("LOCK TABLE host")
        call = asyncio.create_task(host.call(1, ["job_0_0"]))
        while not call.done():
            await db.execute(cut)
    down = await call
    assert down.project_is_down and down.request_delay and not down.acked
    assert b"<host" not in host.text and b"<user" not in host.text
    retry = await host.call(1, ["job_0_0"])
    assert (short(retry.acked), retry.host_venue, await outcomes(db)) == (
        ["job_0_0"],
        "work",
        [Outcome.SUCCESS],
    )
