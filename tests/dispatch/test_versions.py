"""Which version a host gets, on which resource, and at what estimated speed."""

import pytest

from musterd.boinc.request import HostVersion
from musterd.clock import DAY, HOUR
from musterd.db.connections import open_pool
from musterd.model.apps import anonymous_version_id
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE
from tests.support.backend import Backend
from tests.support.catalog import PLATFORM, add_app, add_jobs, add_version, input_file
from tests.support.replies import (
    batches,
    host_preferring,
    jobs,
    known_host,
    notices,
    said,
    set_record,
    untagged,
)
from tests.support.requests import GB, coproc, nvidia
from tests.support.scheduler import open_site, report

OWN = {"platform_name": "anonymous"}


def asking(device, instances=1, seconds=1.0, delay=0.0):
    device.req_secs, device.req_instances, device.estimated_delay = seconds, instances, delay
    return device


def classes(reply):
    return sorted(result.plan_class for result in reply.results)


def own(app_name="app", version_num=100, **fields):
    return HostVersion(app_name, version_num, PLATFORM, **fields)


def write_classes(project, body):
    (project.folder / PLAN_CLASS_FILE).write_text(f"<plan_classes>\n{body}\n</plan_classes>\n")


async def test_one_reply_fills_every_resource_from_one_app(start, db, policy):
    names = ["", "coproc_asic", "coproc_fpga", "cuda", "opencl_amd", "opencl_apple_gpu", "opencl_intel_gpu"]
    await add_jobs(db, await add_app(db, versions=[{"plan_class": name} for name in names]), 30)
    types = ["ATI", "apple_gpu", "asic", "fpga", "intel_gpu"]
    devices = (asking(nvidia(count=2), 2), *(asking(coproc(name)) for name in types))
    reply = await (await (await start(policy)).host(coprocs=devices)).call(1)
    assert classes(reply) == sorted([*names, "cuda"])
    assert sorted(version.coproc.type for version in reply.versions if version.coproc) == sorted(
        [*types, "NVIDIA"]
    )
    assert len(reply.apps) == 1 and not reply.no_rsc_apps


async def test_each_resource_has_its_own_seconds_and_delay(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"plan_class": "cuda"}]), 60, deadline=2 * HOUR)
    site = await start()
    gpu_only = await (await site.host(coprocs=(asking(nvidia(), 0, 300),))).call()
    duration = 3.6e12 / gpu_only.versions[0].flops
    assert classes(gpu_only) == ["cuda"] * int(300 / duration + 1)
    assert classes(await (await site.host(coprocs=(asking(nvidia(), delay=DAY),))).call(1)) == [""]
    assert classes(await (await site.host(coprocs=(asking(nvidia()),))).call(1, estimated_delay=DAY)) == [
        "cuda"
    ]
    follows_the_cpu = await site.host(coprocs=(asking(nvidia(), delay=-1),))
    assert "deadline" in said(await follows_the_cpu.call(estimated_delay=DAY))


async def test_resources_without_apps_are_named_but_never_all(start, db):
    await add_app(db, versions=[{"plan_class": "cuda"}])
    site = await start()
    assert (await (await site.host(coprocs=(nvidia(), coproc("ATI")))).call(1)).no_rsc_apps == ["CPU", "ATI"]
    assert not (await (await site.host(coprocs=(coproc("ATI"),))).call(1)).no_rsc_apps


async def test_a_user_can_refuse_a_resource(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"plan_class": "cuda"}]), 9)
    site = await start()
    for tag, expected in ("no_cpu", ["cuda"]), ("no_cuda", [""]), ("no_gpus", [""]):
        host = await host_preferring(site, db, f"<{tag}>1</{tag}>", coprocs=(nvidia(),))
        assert classes(await host.call(1, coprocs=(asking(nvidia()),))) == expected


async def test_threads_count_against_the_request(start, db):
    await add_jobs(db, await add_app(db, versions=[{"plan_class": "mt"}]), 9, fpops=8 * 3.6e12)
    site = await start()
    reply = await (await site.host(info={"p_ncpus": 8})).call(8, cpu_req_secs=28_800)
    assert len(reply.results) == 1
    assert (reply.versions[0].avg_ncpus, reply.versions[0].cmdline) == (8, "--nthreads 8")
    assert "needs 2 CPUs" in notices(await (await site.host(info={"p_ncpus": 1})).call(1))
    assert "newer BOINC" in said(await (await site.host(client_cap_plan_class=False)).call(1))


async def test_the_fastest_version_wins_and_reports_can_change_which(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"plan_class": "mt"}]), 9)
    host = await known_host(await start("version_select_random_factor=0"))
    assert classes(await host.call(1)) == ["mt"]
    await set_record(db, host, speed_samples=50, seconds_per_fpop=1e-9)
    await db.execute(
        "UPDATE host_version SET seconds_per_fpop = 1e-8 WHERE version_id = (SELECT max(id) FROM app_version)"
    )
    assert classes(await host.call(1)) == [""]


async def test_a_version_for_pinned_jobs_takes_no_other_and_displaces_none(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"version_num": 900, "pinned_only": True}]), 9)
    site = await start()
    tester = await host_preferring(site, db, "<allow_beta_work>1</allow_beta_work>")
    for host in tester, await site.host():
        assert [version.version_num for version in (await host.call(1)).versions] == [100]


async def test_an_unmeasured_slower_version_is_tried_now_and_then(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"plan_class": "mt"}]), 30)
    host = await (await start()).host()
    chosen = [classes(await host.call(1))[0] for _ in range(30)]
    assert 0 < chosen.count("") < 15


async def test_prefer_primary_platform(start, db):
    narrow = "i686-pc-linux-gnu"
    await add_jobs(db, await add_app(db, versions=[{}, {"platform": narrow, "plan_class": "mt"}]), 9)
    for preferred, expected in ("false", narrow), ("true", PLATFORM):
        site = await start("version_select_random_factor=0", f"prefer_primary_platform={preferred}")
        assert (await (await site.host(alt_platforms=(narrow,))).call(1)).results[0].platform == expected


async def test_the_newest_allowed_version_is_sent(start, db):
    versions = [
        {},
        {"version_num": 200},
        {"version_num": 300, "beta": True},
        {"version_num": 400, "deprecated": True},
    ]
    await add_jobs(db, await add_app(db, versions=versions), 20)
    site = await start()
    assert (await (await site.host()).call(1)).results[0].version_num == 200
    tester = await host_preferring(site, db, "<allow_beta_work>1</allow_beta_work>")
    assert {(await tester.call(1)).results[0].version_num for _ in range(10)} == {300}


async def test_a_versions_bounds_on_the_client(start, db):
    await add_jobs(
        db, await add_app(db, versions=[{"min_client_version": 70600, "max_client_version": 80000}])
    )
    site = await start()
    assert "7.6.0 or later" in said(await (await site.host(major_version=7)).call(1))
    assert "8.0.0 or earlier" in said(await (await site.host()).call(1))


async def test_a_job_pinned_to_an_old_version_gets_it(start, db):
    app = await add_app(db, versions=[{}, {"version_num": 200}])
    await add_jobs(db, app, name="old", version_num=100)
    await add_jobs(db, app, name="any")
    site = await start()
    assert "1.00 for x86_64-pc-linux-gnu needs 477 MB" in said(
        await (await site.host(info={"m_nbytes": 1e8})).call(1)
    )
    reply = await (await site.host()).call(2)
    assert {untagged(result.wu_name): result.version_num for result in reply.results} == {
        "old_0": 100,
        "any_0": 200,
    }


async def test_a_homogeneous_app_keeps_the_version_of_the_first_task(start, db):
    app = await add_app(db, versions=[{}, {"platform": "windows_x86_64"}], homogeneous_app_version=True)
    await add_jobs(db, app, quorum=2)
    site = await start()
    await (await site.host()).call(1)
    await add_version(db, app, version_num=200)
    assert "another version" in said(await (await site.host(platform_name="windows_x86_64")).call(1))
    assert "own programs" in said(await (await site.host(**OWN, app_versions=(own(),))).call(1))
    assert (await (await site.host()).call(1)).results[0].version_num == 100


async def test_an_anonymous_host_gets_its_own_apps_within_the_limits(start, db, policy):
    await add_jobs(db, await add_app(db, "b"), 9, name="b")
    await add_jobs(db, await add_app(db, "a", min_version=100), 9, name="a")
    site = await start(policy, "max_wus_in_progress=1")
    host = await site.host(**OWN, app_versions=(own("gone"), own("a", 123, plan_class="mine")))
    reply = await host.call(9)
    assert batches(reply) == ["a"] * 4
    assert {(r.platform, r.version_num, r.plan_class) for r in reply.results} == {(PLATFORM, 123, "mine")}
    assert not (reply.apps or reply.versions or reply.files)
    assert "b is not in this computer's app_info.xml" in said(await host.call(9))
    assert "older than 1.00" in said(await (await site.host(**OWN, app_versions=(own("a", 99),))).call(1))


async def test_an_anonymous_gpu_version_is_booked_on_the_gpu(start, db):
    await add_jobs(db, await add_app(db), 9)
    versions = (own(plan_class="gpu", coproc_type="CUDA", coproc_count=0.5, flops=1e11),)
    host = await (await start()).host(**OWN, app_versions=versions, coprocs=(nvidia(),))
    assert "no work was requested" in said(await host.call(4))
    assert classes(await host.call(coprocs=(asking(nvidia()),), work_req_seconds=1)) == ["gpu", "gpu"]


async def test_an_anonymous_hosts_estimate_follows_its_record(start, db):
    app = await add_app(db)
    await add_jobs(db, app, 9)
    host = await known_host(await start(), **OWN, app_versions=(own(flops=1e10),))
    record = (
        "INSERT INTO host_version (host_id, version_id, speed_samples, seconds_per_fpop)"
        " VALUES ($1, $2, 20, 1e-9)"
    )
    await db.execute(record, host.id, anonymous_version_id(app.id, 0))
    (job,) = (await host.call(1)).workunits
    assert (job.rsc_fpops_est, job.rsc_fpops_bound) == pytest.approx((3.6e13, 8.64e14))


async def test_estimates_learn_from_reports_but_the_time_limit_never_shrinks(start, db):
    await add_jobs(db, await add_app(db), 30, fpops=3.6e12, fpops_bound=7.2e12)
    site = await start()
    host = await site.host()
    assert (await host.call(20)).versions[0].flops == 1e9
    site.now += 60
    await host.call(0, [report(name, final_elapsed_time=1.0, final_cpu_time=1.0) for name in host.held])
    async with open_pool(site.project, 2) as pool, Backend(site.project, pool) as backend:
        await backend.settle(60)
    reply = await host.call(1)
    assert reply.versions[0].flops == 250e9
    assert reply.workunits[0].rsc_fpops_bound / reply.versions[0].flops == pytest.approx(2 * HOUR)


async def test_other_hosts_reports_inform_a_new_one(start, db):
    await add_jobs(db, await add_app(db))
    await db.execute("INSERT INTO version_record SELECT id, 101, 4 FROM app_version")
    assert (await (await (await start()).host()).call(1)).versions[0].flops == 0.25e9


async def test_absurd_speeds_are_not_believed(start, db):
    await add_jobs(db, await add_app(db, versions=[{}, {"plan_class": "cuda"}]), 2, fpops_bound=3.6e14)
    host = await (await start()).host(info={"p_fpops": 1e21}, coprocs=(asking(nvidia(peak_flops=1e21)),))
    reply = await host.call(1)
    assert len(reply.versions) == 2
    assert all(reply.workunits[0].rsc_fpops_bound / version.flops > HOUR for version in reply.versions)


async def test_classes_from_a_file(start, db, shared_project):
    write_classes(
        shared_project,
        "<plan_class><name>wide</name><cpu_feature>avx512f</cpu_feature>"
        "<mem_usage_per_cpu_mb>99</mem_usage_per_cpu_mb></plan_class>\n"
        "<plan_class><name>metal</name><gpu_type>apple</gpu_type></plan_class>\n"
        "<plan_class><name>boxed</name><docker/></plan_class>\n"
        "<plan_class><name>vm</name><virtualbox/><is64bit/></plan_class>\n"
        "<plan_class><name>odd</name><min_qubits>1</min_qubits></plan_class>",
    )
    versions = [{"plan_class": name} for name in ("wide", "metal", "boxed", "vm", "odd")]
    await add_jobs(db, await add_app(db, versions=versions), 9, memory=64 * GB)
    site = await start()
    features = " ".join(f"flag{number:03}" for number in range(375)) + " avx512f"
    wide = await (await site.host(info={"p_features": features})).call(1)
    assert classes(wide) == ["wide"] and wide.workunits[0].rsc_memory_bound == 99 * 2**20
    mac = await (await site.host(info={"m_nbytes": 99 * GB}, coprocs=(asking(coproc("apple_gpu")),))).call()
    assert mac.versions[0].coproc.type == "apple_gpu"
    refused = await (await site.host(info={"virtualbox_version": "7.0.1 unusable"})).call(1)
    assert not refused.results
    assert all(
        words in notices(refused) for words in ("avx512f", "Apple GPU", "Docker", "not usable", "min_qubits")
    )


async def test_a_class_can_be_limited_to_a_range_of_jobs(start, db, shared_project):
    ids = await add_jobs(db, await add_app(db, versions=[{"plan_class": "late"}]), 500, name="job")
    write_classes(
        shared_project, f"<plan_class><name>late</name><min_wu_id>{ids[-1]}</min_wu_id></plan_class>"
    )
    host = await (await start("shmem_work_items=50")).host()
    assert jobs(await host.call(4)) == ["job_499"]


async def test_a_running_server_follows_the_file_and_keeps_the_last_good_one(
    start, db, shared_project, caplog
):
    await add_jobs(db, await add_app(db, versions=[{"plan_class": "some"}]), 9)
    site = await start()
    host = await site.host()

    async def threads_after(body):
        write_classes(shared_project, f"<plan_class><name>some</name>\n{body}</plan_class>")
        site.now += 2
        return (await host.call(1)).versions[0].avg_ncpus

    assert "does not define" in said(await host.call(1))
    assert await threads_after("<max_threads>2</max_threads>") == 2
    assert await threads_after("<max_threads>three</max_threads>") == 2
    assert await threads_after("<max_threads>three</max_threads>") == 2
    assert caplog.text.count("plan_class_spec.xml, line 3") == 1
    assert await threads_after("<max_threads>3</max_threads>") == 3


async def test_a_long_version_and_a_long_job_are_sent_whole(start, db):
    files = [
        input_file(f"{'part' * 20}_{n}", main_program=n == 0, signature="ab" * 128 + "\n.\n")
        for n in range(200)
    ]
    inputs = tuple(input_file(f"{'input' * 20}_{n}") for n in range(200))
    await add_jobs(db, await add_app(db, versions=[{"files": tuple(files)}]), inputs=inputs)
    reply = await (await (await start()).host()).call(1)
    assert (len(reply.versions[0].files), len(reply.workunits[0].files), len(reply.files)) == (200, 200, 400)


@pytest.mark.parametrize("first_id", [2**31 - 2, 2**32 - 2])
async def test_large_job_ids(project, connection, first_id):
    for table in "job", "batch", "job_spec", "line", "app_version":
        await connection.execute("SELECT setval(pg_get_serial_sequence($1, 'id'), $2)", table, first_id)
    ids = await add_jobs(connection, await add_app(connection), 4)
    async with open_site(project) as site:
        host = await site.host()
        await host.call(4)
        await host.call(0, list(host.held))
    assert await connection.fetchval("SELECT array_agg(job_id ORDER BY job_id) FROM ended_task") == ids


async def test_a_crowd_that_claims_to_be_slow_slows_nobody_else(start, db):
    await add_jobs(db, await add_app(db))
    site = await start()
    for _ in range(12):
        await (await site.host(info={"p_fpops": 1.0})).call()
    site.now += 60
    reply = await (await site.host(info={"p_fpops": 3e9})).call(1)
    assert reply.versions[0].flops == 3e9
