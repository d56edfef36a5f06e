"""Which of the jobs that a host can run it gets first."""

import asyncio

import pytest

from musterd.accounts.users import create_account
from musterd.boinc.request import ReportedFile
from musterd.clock import DAY, HOUR
from musterd.model.jobs import Target
from musterd.model.tasks import Stage
from tests.support.catalog import add_app, add_jobs, input_file
from tests.support.replies import batches, host_preferring, known_host, said, set_record
from tests.support.requests import nvidia
from tests.support.scheduler import START

TESTER = "<allow_beta_work>1</allow_beta_work>"


async def set_stage(db, ids, stage):
    await db.execute("UPDATE open_job SET stage = $2 WHERE id = ANY ($1::bigint[])", ids, stage)


def sticky(name):
    return (input_file(name, sticky=True),)


async def test_priority_and_then_age(start, db, policy):
    app = await add_app(db)
    for name, priority in ("low", -1), ("old", 0), ("young", 0), ("high", 5):
        await add_jobs(db, app, name=name, priority=priority)
    assert batches(await (await (await start(policy)).host()).call(4)) == ["high", "old", "young", "low"]


async def test_the_array_scan_goes_pass_by_pass_whatever_the_priority(start, db):
    app, beta, other = await add_app(db), await add_app(db, "beta", beta=True), await add_app(db, "other")
    await add_jobs(db, other, name="other", priority=60)
    await add_jobs(db, app, name="rest", priority=50)
    await add_jobs(db, app, name="local", priority=40, inputs=sticky("grid"))
    await set_stage(db, await add_jobs(db, app, name="started", priority=30), Stage.STARTED)
    await add_jobs(db, beta, name="beta", priority=20)
    await set_stage(db, await add_jobs(db, app, name="retry", priority=10), Stage.RETRY)
    choice = f"{TESTER}<app_id>{app.id}</app_id><allow_non_preferred_apps/>"
    host = await host_preferring(
        await start("policy=array"), db, choice, sticky_files=(ReportedFile("grid"),)
    )
    await set_record(db, host, streak=10)
    assert batches(await host.call(9)) == ["retry", "beta", "started", "local", "rest"]
    last = await host.call(9)
    assert batches(last) == ["other"] and "did not select" in said(last)


async def test_the_score_adds_its_terms_to_the_priority(start, db):
    app, beta, other = await add_app(db), await add_app(db, "beta", beta=True), await add_app(db, "other")
    await add_jobs(db, other, name="other")
    await add_jobs(db, app, name="plain")
    await add_jobs(db, beta, name="beta")
    await add_jobs(db, app, name="nine", priority=9)
    await add_jobs(db, app, name="local", inputs=sticky("grid"))
    await add_jobs(db, app, name="eleven", priority=11)
    choice = f"{TESTER}<app_id>{app.id}</app_id><allow_non_preferred_apps/>"
    host = await host_preferring(await start(), db, choice, sticky_files=(ReportedFile("grid"),))
    assert batches(await host.call(9)) == ["eleven", "local", "nine", "beta", "plain", "other"]


async def test_the_score_gives_the_last_job_to_the_gpu(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"plan_class": "cuda"}]))
    slow = nvidia(peak_flops=1e8, req_secs=1.0)
    assert (await (await (await start()).host(coprocs=(slow,))).call(1)).results[0].plan_class == "cuda"


async def test_the_matchmaker_prefers_the_app_that_runs_fastest(start, db):
    await add_jobs(db, await add_app(db, "slow"), name="slow")
    await add_jobs(db, await add_app(db, "fast", versions=[{"plan_class": "mt"}]), name="fast")
    assert batches(await (await (await start("policy=matchmaker")).host()).call(9)) == ["fast", "slow"]


@pytest.mark.parametrize("bound", ["mm_min_slots=1", "mm_max_slots=1"])
async def test_the_matchmaker_settles_for_what_its_slots_held(start, db, bound):
    await add_jobs(db, await add_app(db, "slow"), name="slow")
    await add_jobs(db, await add_app(db, "fast", versions=[{"plan_class": "mt"}]), name="fast")
    assert batches(await (await (await start("policy=matchmaker", bound)).host()).call(1)) == ["slow"]


async def test_the_matchmakers_slot_limit_starves_nobody(start, db):
    app = await add_app(db)
    await add_jobs(db, app, 500, memory=1.0e9)
    await add_jobs(db, app, name="small", memory=0.6e9)
    host = await (await start("policy=matchmaker", "mm_max_slots=10")).host(info={"m_nbytes": 0.8e9})
    assert batches(await host.call(1)) == ["small"]


async def test_beta_apps_and_the_users_selection(start, db, policy):
    apps = [await add_app(db, name, beta=name == "beta") for name in ("chosen", "other", "beta")]
    for app in apps:
        await add_jobs(db, app, name=app.name)
    site, strict = await start(policy), await start(policy, "distinct_beta_apps=true")
    choice = f"<app_id>{apps[0].id}</app_id>"
    host = await host_preferring(site, db, choice)
    assert batches(await host.call(9)) == ["chosen"]
    refused = said(await host.call(9))
    assert "other is not selected" in refused and "beta is a test app" in refused
    assert not (await (await host_preferring(strict, db, choice + TESTER)).call(9)).results
    assert batches(await (await host_preferring(site, db, choice + TESTER)).call(9)) == ["beta"]


async def test_reliable_hosts_get_retries_first(start, db, policy):
    app = await add_app(db)
    await add_jobs(db, app, 2, name="urgent", priority=9)
    await set_stage(db, await add_jobs(db, app, 2, name="started", priority=9), Stage.STARTED)
    await set_stage(db, await add_jobs(db, app, name="retry"), Stage.RETRY)
    site = await start(policy)
    assert batches(await (await site.host()).call(1)) == ["started"]
    reliable = await known_host(site)
    await set_record(db, reliable, streak=10)
    assert batches(await reliable.call(1)) == ["retry"]


@pytest.mark.parametrize(
    ("record", "is_reliable"),
    [
        ({"streak": 10, "turnaround_samples": 11, "turnaround": 900}, True),
        ({"streak": 9}, False),
        ({"streak": 10, "quota": 499}, False),
        ({"streak": 10, "turnaround_samples": 11, "turnaround": 1100}, False),
    ],
)
async def test_a_high_priority_can_reserve_a_job_and_shorten_its_deadline(start, db, record, is_reliable):
    await add_jobs(db, await add_app(db), priority=5, deadline=10 * HOUR)
    settings = (
        "reliable_on_priority=5",
        "reliable_max_avg_turnaround=1000",
        "reliable_reduced_delay_bound=0.5",
    )
    host = await known_host(await start(*settings))
    await set_record(db, host, **record)
    reply = await host.call(1)
    if is_reliable:
        assert reply.results[0].report_deadline == START + 5 * HOUR
    else:
        assert "reserved" in said(reply)


async def test_size_classes(start, db, policy):
    app = await add_app(db)
    for size in 1, 0, 2:
        await add_jobs(db, app, 3, name=f"size{size}", size_class=size)
    site = await start(policy, "size_classes=3")
    hosts = [await known_host(site, info={"p_fpops": speed}) for speed in (1e9, 4e9, 40e9)]
    site.now += 60
    assert [batches(await host.call(1)) for host in hosts] == [["size0"], ["size1"], ["size2"]]
    assert batches(await hosts[1].call(4)) == ["size1", "size1", "size0", "size0"]


async def test_a_non_cpu_intensive_app_has_one_task_whatever_was_asked(start, db, policy):
    await add_jobs(db, await add_app(db, "sensor", non_cpu_intensive=True), 5, name="sensor", deadline=1)
    await add_jobs(db, await add_app(db), 5, name="job")
    site = await start(policy)
    await site.feed()
    host = await site.host()
    first = await host.call(estimated_delay=DAY)
    assert batches(first) == ["sensor"] and first.apps[0].non_cpu_intensive
    assert batches(await host.call(2)) == ["job", "job"]
    assert sorted(batches(await host.call(1, ["sensor_0_0"]))) == ["job", "sensor"]


async def test_locality_finds_jobs_however_deep_they_lie(start, db, policy):
    app = await add_app(db)
    await add_jobs(db, app, 2000, name="far", inputs=sticky("other"))
    await add_jobs(db, app, 2, name="near", inputs=sticky("grid"))
    files = (ReportedFile("grid"),)
    off = await start(policy, "shmem_work_items=50", "locality_scheduling=false")
    assert batches(await (await off.host(sticky_files=files)).call(1)) == ["far"]
    site = await start(policy, "shmem_work_items=50")
    await site.feed()
    assert batches(await (await site.host(sticky_files=(ReportedFile("grid", status=-1),))).call(1)) == [
        "far"
    ]
    assert batches(await (await site.host(sticky_files=files)).call(3)) == ["near", "near", "far"]


async def test_targeted_jobs_reach_their_target_alone_and_first(start, db, policy):
    app = await add_app(db)
    site = await start(policy)
    account = await create_account(db, "member@example.org", now=0, team="crew")
    host, stranger = await known_host(site, account.authenticator), await site.host()
    await add_jobs(db, app, 2, name="public", priority=9)
    team_id = await db.fetchval("SELECT id FROM team")
    for target, target_id in (Target.HOST, host.id), (Target.USER, account.id), (Target.TEAM, team_id):
        await add_jobs(db, app, name=target.name, target=target, target_id=target_id)
    assert batches(await stranger.call(1)) == ["public"]
    assert sorted(batches(await host.call(2))) == ["HOST", "USER"]
    assert batches(await stranger.call(9)) == ["public"]
    assert batches(await (await site.host(account.authenticator)).call(9)) == ["TEAM"]


async def test_a_broadcast_goes_once_to_every_host_of_its_target(start, db):
    app = await add_app(db)
    site = await start()
    first = await known_host(site)
    sibling, stranger = await site.host(first.request.authenticator), await site.host()
    await add_jobs(db, app, name="all", target=Target.EVERYONE, broadcast=True)
    await add_jobs(db, app, name="ours", target=Target.USER, target_id=first.user_id, broadcast=True)
    replies = await asyncio.gather(*(host.call(9) for host in (first, sibling, stranger)))
    assert [sorted(batches(reply)) for reply in replies] == [["all", "ours"], ["all", "ours"], ["all"]]
    assert len({result.name for reply in replies for result in reply.results}) == 5
    assert not (await first.call(9, list(first.held))).results
