"""For random settings, queues, jobs and hosts, what `explain` and the jobs' comments say is what happens."""

import random

import pytest
from msgspec.structs import replace

from musterd.accounts import admin, bans
from musterd.accounts.users import erase_account
from musterd.boinc.request import NetStats
from musterd.boinc.request_parser import parse_request
from musterd.clock import HOUR
from musterd.diagnostics.job_reasons import explain_jobs
from musterd.jobs.queues import add_queue, set_held
from musterd.model.jobs import Target
from musterd.queues.model import Limits, Queue, Resources
from musterd.scheduler.explain import ask_as_if_idle, explain_host, explain_request
from musterd.scheduler.reads import read_hosts
from tests.support.catalog import PLATFORM, add_app, add_jobs
from tests.support.replies import jobs, known_host
from tests.support.requests import GB, nvidia

SYSTEMS = {PLATFORM: "Linux", "windows_x86_64": "Microsoft Windows 11"}
SECONDS = 3600
SETTINGS = {
    "maintenance=true": 0.08,
    "dont_send_jobs=true": 0.08,
    "min_sendwork_interval=100": 0.3,
    "min_core_client_version=80000": 0.2,
    "ban_os=Windows": 0.1,
    "nowork_skip=true": 0.2,
    "daily_result_quota=1": 0.25,
    "max_wus_to_send=1": 0.4,
    "max_wus_in_progress=1": 0.25,
    "one_result_per_user_per_wu=false": 0.3,
    "homogeneous_redundancy=2": 0.3,
    "reliable_on_priority=2": 0.2,
    "max_running=6": 0.2,
    "max_user_run=3": 0.2,
    "ignore_queue=q1": 0.15,
    "round_robin=true": 0.2,
    "policy=array": 0.3,
}
LIMITS = [
    *[Limits()] * 3,
    Limits(max_running=0),
    Limits(max_running=2),
    Limits(max_user_run=1),
    Limits(resources_max=Resources(mem=3 * GB)),
]


async def random_hosts(site, db, rng):
    keys = [(await site.account()).authenticator for _ in range(3)]
    hosts = []
    for _ in range(5):
        platform = rng.choice(list(SYSTEMS))
        info = {
            "os_name": SYSTEMS[platform],
            "p_ncpus": rng.choice((1, 2, 4)),
            "m_nbytes": rng.choice((3, 6, 12)) * GB,
            "d_free": rng.choice((4, 40, 400)) * GB,
        }
        fields = {
            "platform_name": platform,
            "major_version": rng.choice((7, 8, 8, 8)),
            "coprocs": rng.choice(((), (nvidia(),))),
            "net_stats": NetStats(bwdown=rng.choice((0, 1e4, 1e6))),
            "keywords_no": rng.choice(((), (1,))),
        }
        hosts.append(await known_host(site, rng.choice(keys), info, **fields))
    return hosts


async def random_work(db, rng, hosts):
    await db.execute("DELETE FROM queue WHERE name <> 'default'")
    for name in "q1", "q2":
        queue = Queue(
            name=name, started=rng.random() < 0.8, priority=rng.randint(0, 1), limits=rng.choice(LIMITS)
        )
        await add_queue(db, queue)
    kinds = [
        {"platform": platform, "plan_class": name} for platform in SYSTEMS for name in ("", "mt", "cuda")
    ]
    for number in range(2):
        app = await add_app(db, f"app{number}", rng.sample(kinds, rng.randint(2, 5)), beta=rng.random() < 0.1)
        for batch in range(4):
            host = rng.choice(hosts)
            target = rng.choice(
                [{}] * 5
                + [
                    {"target": Target.HOST, "target_id": host.id},
                    {"target": Target.USER, "target_id": host.user_id},
                ]
            )
            spec = {
                "queue": rng.choice(("default", "q1", "q2")),
                "owner": rng.choice(("ann", "bob")),
                "memory": rng.choice((1, 1, 4, 8, 64)) * GB,
                "disk": rng.choice((1, 1, 8)) * GB,
                "bandwidth": rng.choice((0, 0, 1e5)),
                "deadline": rng.choice((2, 200)) * HOUR,
                "quorum": 1 if target else rng.choice((1, 2, 4)),
                "keywords": rng.choice(((), (), (1,))),
            }
            name, count = f"{app.name}b{batch}", rng.choice((1, 2, 9))
            ids = await add_jobs(db, app, count, name=name, priority=rng.randint(0, 2), **spec, **target)
            if rng.random() < 0.15:
                await set_held(db, ids, True)


async def idle_request(db, host):
    """The fields of the request that `explain --host` supposes."""
    request = replace(host.request, coprocs=tuple(map(replace, host.request.coprocs)))
    ask_as_if_idle(request, (await read_hosts(db, [host.id])).hosts[host.id], SECONDS)
    return {
        name: getattr(request, name)
        for name in ("work_req_seconds", "cpu_req_secs", "cpu_req_instances", "coprocs")
    }


async def run_project(start, db, seed):
    rng = random.Random(seed)
    hosts = await random_hosts(await start(), db, rng)
    await random_work(db, rng, hosts)
    settings = [setting for setting, chance in SETTINGS.items() if rng.random() < chance]
    site = await start("version_select_random_factor=0", *settings)
    for host in hosts:
        host.post = site.post
    for turn in range(10):
        host, site.now = rng.choice(hosts), site.now + rng.choice((1, 60, 200))
        if (event := rng.random()) < 0.03:
            await erase_account(db, host.user_id, site.now)
        elif event < 0.06:
            await bans.ban_user(db, host.user_id, site.now)
        elif event < 0.09:
            await bans.ban_host(db, host.id, site.now)
        elif event < 0.2:
            await admin.save_preferences(
                db, host.user_id, "project", rng.choice(("<max_jobs>1</max_jobs>", "<no_cpu>1</no_cpu>"))
            )
        asking = await idle_request(db, host)
        ids = {row["name"]: row["id"] for row in await db.fetch("SELECT name, id FROM job")}
        comments = await explain_jobs(db, site.project, list(ids.values()), site.now)
        by_id = await explain_host(site.project, db, host.id, site.now, SECONDS)
        by_request = await explain_request(site.project, db, parse_request(host.body(**asking)), site.now)
        await site.feed()
        reply = await host.call(**asking)

        where = f"seed {seed}, turn {turn}, {settings}"
        for foretold in by_id, by_request:
            assert foretold.tasks == len(reply.results), where
            assert sorted(job for each in foretold.versions for job in each.jobs) == sorted(jobs(reply)), (
                where
            )
            if foretold.versions or foretold is by_request:  # an erased host's description is gone
                assert sorted(foretold.messages) == sorted(message.text for message in reply.messages), where
            assert all(each.jobs or each.reason for each in foretold.versions), where
            if not reply.results and not foretold.reason:
                assert not any("could run" in each.reason for each in foretold.versions), where
        for name in jobs(reply):  # no comment had named an obstacle
            text = comments[ids[name]].text
            assert "next task" not in text and text.startswith(("no server is running", "started on")), where

    # A job without an obstacle means that some host gets work, once any interval has passed.
    site.now += 200
    comments = await explain_jobs(db, site.project, list(ids.values()), site.now)
    await site.feed()
    sent = [await host.call(**await idle_request(db, host)) for host in hosts]
    if any(wait.label == "no server" for wait in comments.values()):
        assert any(reply.results for reply in sent), f"seed {seed}, {settings}"


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 100))]
)
async def test_explain_and_comments_agree_with_the_scheduler(start, db, seed):
    try:
        await run_project(start, db, seed)
    finally:
        await db.execute("DELETE FROM queue WHERE name <> 'default'")
