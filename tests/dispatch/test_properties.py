"""Random fleets and queues, judged by a plain restatement of the rules."""

import asyncio
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import aiohttp
import pytest
from msgspec import Struct
from msgspec.structs import replace

from musterd.accounts import admin
from musterd.accounts.users import create_account
from musterd.boinc.request import HostVersion, NetStats, Preferences, QueuedTask
from musterd.boinc.request_parser import parse_request
from musterd.clock import HOUR
from musterd.dispatch.limits import quota_day
from musterd.synthetic.replies import parse_reply
from musterd.synthetic.writer import render_request
from tests.support.catalog import PLATFORM, add_app, add_jobs
from tests.support.replies import known_host, said, untagged
from tests.support.requests import GB, nvidia
from tests.support.scheduler import Host

SYSTEMS = {PLATFORM: "Linux", "windows_x86_64": "Microsoft Windows 11"}
PER_REQUEST, IN_PROGRESS, QUOTA = 2, 7, 4


@dataclass
class Job:
    app: object
    spec: dict
    users: list = field(default_factory=list)
    systems: set = field(default_factory=set)


async def random_queue(db, rng):
    """Jobs by name, and the (platform, plan class) pairs of each app."""
    jobs, versions = {}, {}
    kinds = [(platform, plan_class) for platform in SYSTEMS for plan_class in ("", "mt", "cuda")]
    for number in range(3):
        chosen = rng.sample(kinds, rng.randint(2, 5))
        fields = [{"platform": platform, "plan_class": plan_class} for platform, plan_class in chosen]
        app = await add_app(db, f"app{number}", fields, hr_type=rng.choice((0, 2)), beta=number == 2)
        versions[app.name] = chosen
        for batch in range(5):
            spec = {
                "memory": rng.uniform(1, 8) * GB,
                "disk": rng.uniform(1, 8) * GB,
                "bandwidth": rng.choice((0, 1e5)),
                "deadline": rng.choice((2, 6, 200)) * HOUR,
                "quorum": rng.randint(1, 3),
                "keywords": rng.choice(((), (1,), (2,))),
            }
            name, count = f"{app.name}b{batch}", rng.choice((1, 3, 25))
            await add_jobs(db, app, count, name=name, priority=rng.randint(0, 2), **spec)
            jobs |= {f"{name}_{index}": Job(app, spec) for index in range(count)}
    return jobs, versions


async def random_host(site, db, rng, key):
    platform = rng.choice(list(SYSTEMS))
    info = {
        "os_name": SYSTEMS[platform],
        "p_ncpus": rng.choice((1, 2, 4)),
        "m_nbytes": rng.uniform(1, 10) * GB,
        "d_free": rng.uniform(2, 30) * GB,
    }
    host = await known_host(
        site,
        key,
        info,
        platform_name=platform,
        coprocs=rng.choice(((), (nvidia(),))),
        net_stats=NetStats(bwdown=rng.choice((0, 1e4, 1e6))),
        keywords_no=rng.choice(((), (1,))),
    )
    host.tests = host.user_id % 2 == 0
    host.sent = Counter()
    await admin.save_preferences(
        db, host.user_id, "project", f"<allow_beta_work>{host.tests:d}</allow_beta_work>"
    )
    return host


def allows(host, job, plan_class, disk):
    """Every check and limit but the deadline."""
    request, info, spec = host.request, host.request.host_info, job.spec
    processors = len(request.coprocs) if plan_class == "cuda" else info.p_ncpus
    return (
        processors >= (2 if plan_class == "mt" else 1)
        and (host.tests or not job.app.beta)
        and spec["memory"] <= info.m_nbytes
        and spec["disk"] <= disk
        and not 0 < request.net_stats.bwdown < spec["bandwidth"]
        and not set(spec["keywords"]) & set(request.keywords_no)
        and len(job.users) < spec["quorum"]
        and host.user_id not in job.users
        and not (job.app.hr_type and job.systems - {info.os_name})
        and host.sent[job.app.name, plan_class] < QUOTA * processors
    )


def can_run_something(host, jobs, versions, delay):
    disk = host.request.host_info.d_free - GB
    return len(host.held) < IN_PROGRESS and any(
        platform == host.request.platform_name
        and allows(host, job, plan_class, disk)
        and delay + HOUR <= job.spec["deadline"]  # no version takes longer than an hour
        for job in jobs.values()
        for platform, plan_class in versions[job.app.name]
    )


def check_and_book(host, reply, jobs, delay):
    request, info = host.request, host.request.host_info
    disk, delays = info.d_free - GB, {False: delay, True: delay}
    programs = {(version.app_name, version.plan_class): version for version in reply.versions}
    assert len(reply.results) <= PER_REQUEST * info.p_ncpus and len(host.held) <= IN_PROGRESS
    for result in reply.results:
        job = jobs[untagged(result.wu_name)]
        program, on_gpu = programs[job.app.name, result.plan_class], result.plan_class == "cuda"
        duration = 3.6e12 / program.flops
        assert result.platform == request.platform_name
        assert allows(host, job, result.plan_class, disk), (result, job, request)
        assert delays[on_gpu] + duration <= job.spec["deadline"] + 1
        delays[on_gpu] += duration * (1 if on_gpu else program.avg_ncpus / info.p_ncpus)
        disk -= job.spec["disk"]
        job.users.append(host.user_id)
        job.systems.add(info.os_name)
        host.sent[job.app.name, result.plan_class] += 1


@pytest.mark.parametrize("seed", range(3))
async def test_only_allowed_tasks_are_sent_and_nobody_starves(start, db, policy, seed):
    rng = random.Random(f"{policy} {seed}")
    jobs, versions = await random_queue(db, rng)
    site = await start(
        policy,
        f"shmem_work_items={rng.choice((20, 60, 1000))}",
        f"mm_max_slots={rng.choice((0, 5))}",
        f"max_wus_to_send={PER_REQUEST}",
        f"max_jobs_in_progress=[{{jobs={IN_PROGRESS}}}]",
        f"daily_result_quota={QUOTA}",
    )
    keys = [(await site.account()).authenticator for _ in range(6)]
    hosts = [await random_host(site, db, rng, rng.choice(keys)) for _ in range(10)]
    served = Counter()
    for _ in range(40):
        host, delay = rng.choice(hosts), rng.choice((0, 0, 4 * HOUR))
        reports = [name for name in host.held if rng.random() < 0.5]
        for name in reports:
            del host.held[name]
        gpus = tuple(
            nvidia(req_secs=1.0, req_instances=2, estimated_delay=delay) for _ in host.request.coprocs
        )
        entitled, passes = can_run_something(host, jobs, versions, delay), site.feeder_passes
        reply = await host.call(rng.randint(1, 9), reports, estimated_delay=delay, coprocs=gpus)
        check_and_book(host, reply, jobs, delay)
        if entitled:
            assert reply.results, said(reply)
            assert site.feeder_passes - passes <= 2
        elif not reply.results:
            assert "No tasks" not in said(reply)
        served[bool(reply.results)] += 1
    assert served[True] >= 5 and served[False] >= 1


async def test_several_workers_keep_every_rule_under_concurrent_requests(project, connection, serve):
    await add_jobs(connection, await add_app(connection, hr_type=2), 150, quorum=3, disk=1e6)
    keys = [(await create_account(connection, f"{n}@example.org", now=0)).authenticator for n in range(6)]
    server = serve("--workers", 3, "--no-backend", max_wus_in_progress=1, daily_result_quota=3)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:

        async def post(body):
            async with session.post(f"{server.url}cgi", data=body) as response:
                return await response.read()

        async def work(host):
            await host.call()
            for turn in range(8):
                # Two at once, as from a client that gave up waiting for its first.
                reports = list(host.held)[: turn % 4]
                await asyncio.gather(*(host.call(9, reports, lose_reply=True) for _ in range(2)))
                await host.call(9, list(host.held)[: turn % 4])
                assert await running(host) <= 4

        async def running(host):
            async with reading:
                return await connection.fetchval(
                    "SELECT count(*) FROM running_task WHERE host_id = $1", host.id
                )

        reading = asyncio.Lock()
        hosts = [Host(post, key, {"os_name": system}) for key in keys for system in [*SYSTEMS.values()] * 2]
        await asyncio.gather(*map(work, hosts))

    columns = "job_id, host_id, user_id, sent_at"
    tasks = await connection.fetch(
        f"SELECT {columns} FROM running_task UNION ALL SELECT {columns} FROM ended_task"
    )
    assert await connection.fetchval("SELECT count(*) FROM host") == len(hosts)
    systems = "SELECT host_id, request -> 'host_info' ->> 'os_name' FROM host_description"
    system_of = dict(await connection.fetch(systems))
    by_job = defaultdict(list)
    for task in tasks:
        by_job[task["job_id"]].append(task)
    for replicas in by_job.values():
        assert len(replicas) == len({task["user_id"] for task in replicas}) <= 3
        assert len({system_of[task["host_id"]] for task in replicas}) == 1
    assert max(Counter((t["host_id"], quota_day(t["host_id"], t["sent_at"])) for t in tasks).values()) == 12
    assert sum(len(replicas) == 3 for replicas in by_job.values()) > 50


def scrambled(struct, rng):
    """With some of its numbers replaced by absurd ones."""
    changes = {}
    for name in struct.__struct_fields__:
        value = getattr(struct, name)
        if isinstance(value, Struct):
            changes[name] = scrambled(value, rng)
        elif isinstance(value, tuple):
            changes[name] = tuple(
                scrambled(each, rng) if isinstance(each, Struct) else each for each in value
            )
        elif type(value) in (int, float) and name not in ("hostid", "rpc_seqno") and rng.random() < 0.1:
            absurd = (0, -1, 2**31 - 1) if isinstance(value, int) else (0.0, -1.0, 1e-6, 1e30, 1e300, -1e300)
            changes[name] = rng.choice(absurd)
    return replace(struct, **changes)


async def test_absurd_numbers_get_an_ordinary_reply(start, db, caplog):
    versions = [{"plan_class": name} for name in ("", "mt", "cuda", "opencl_nvidia")]
    await add_jobs(db, await add_app(db, versions=versions), 2000, memory=1e6, disk=1e6)
    site, rng = (
        await start("workload_sim=true", "size_classes=3", "max_wus_to_send=1", "max_ncpus=2"),
        random.Random(0),
    )
    key = (await site.account()).authenticator
    own = HostVersion("app", 100, PLATFORM, "", 1.0, 1e9, "NVIDIA", 1.0)
    fields = {
        "coprocs": (nvidia(req_secs=1.0),),
        "working_preferences": Preferences(),
        "workload": (QueuedTask(site.now + HOUR, 60.0),),
        "app_versions": (own,),
    }
    hosts = [await known_host(site, key, platform_name=name, **fields) for name in (PLATFORM, "anonymous")]
    for turn in range(200):
        host, site.now = hosts[turn % 2], site.now + 1
        request = scrambled(parse_request(host.body(1, list(host.held))), rng)
        host.request.rpc_seqno += 1
        reply = parse_reply(await site.post(render_request(request)))
        assert reply.userid, (caplog.text, request)
        host.held = {result.name: result for result in reply.results}
