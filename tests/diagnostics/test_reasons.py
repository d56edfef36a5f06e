"""The causes that `explain`, `jobs` and `queue list` give, and that volunteers read."""

import re
import time

import pytest

from musterd.accounts import admin, bans
from musterd.accounts.users import erase_account
from musterd.diagnostics import known_hosts
from musterd.model.jobs import Target
from musterd.model.tasks import Outcome
from musterd.scheduler.catalog_cache import read_plan_classes
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import host_preferring, known_host, said
from tests.support.requests import GB
from tests.support.scheduler import Host, open_site


@pytest.fixture
async def site(project):
    async with open_site(project) as site:
        site.now = time.time()
        yield site


def configure(project, line):
    with (project.folder / "musterd.toml").open("a") as file:
        file.write(line + "\n")


async def comment(musterd, job_id):
    return (await musterd.json("jobs", job_id))["comment"]


@pytest.mark.parametrize(
    ("cause", "for_host", "for_job", "for_queue"),
    [
        ("maintenance = true", "down for maintenance", "in maintenance", "in maintenance"),
        ("dont_send_jobs = true", "not sending tasks", "dont_send_jobs is set", "dont_send_jobs is set"),
        ("min_sendwork_interval = 9999", "the last request was too recent", "no server is running", ""),
        ("max_user_run = 0", *["user is at the server's limit (max_user_run = 0)"] * 3),
        ('ignore_queue = ["default"]', *["queue is named by ignore_queue"] * 3),
        ("queue stop default", *["queue is stopped"] * 3),
        ("queue set default --limit max_running=0", *["queue is at its job limit (max_running = 0)"] * 3),
        (
            "queue set default --limit resources_max.mem=1mb",
            *["the queue's resources_max.mem = 1 MB"] * 2,
            "",
        ),
        ("hold --batch 1", "held until released (3 jobs)", "held until it is released", ""),
    ],
)
async def test_each_command_names_the_cause(
    project, connection, site, musterd, cause, for_host, for_job, for_queue
):
    host = await known_host(site)
    [job_id, *_] = await add_jobs(connection, await add_app(connection), 3)
    if " = " in cause:
        configure(project, cause)
    else:
        await musterd(*cause.split())
    explained = await musterd.json("explain", "--host", host.id)
    assert explained["tasks"] == 0
    assert for_host in explained["versions"][0]["reason"]
    assert for_job in await comment(musterd, job_id)
    [queue] = await musterd.json("queue", "list")
    assert for_queue in queue["comment"] if for_queue else queue["comment"] is None


async def test_a_limit_that_running_tasks_have_reached(connection, site, musterd):
    host, ids = await known_host(site), await add_jobs(connection, await add_app(connection), 5)
    await musterd("queue", "set", "default", "--limit", "max_running=2")
    assert len((await host.call(9)).results) == 2
    assert await comment(musterd, ids[-1]) == "queue is at its job limit (max_running = 2)"
    assert "(max_running = 2) (3 jobs)" in (await musterd("explain", "--host", host.id)).out


async def test_a_stopped_queue_stops_targeted_jobs_too(connection, site, musterd):
    host, app = await known_host(site), await add_app(connection)
    [job_id] = await add_jobs(connection, app, target=Target.HOST, target_id=host.id)
    await musterd("queue", "stop", "default")
    assert await comment(musterd, job_id) == "its queue is stopped"
    assert "the queue is stopped" in (await musterd("explain", "--host", host.id)).out


async def test_erased_banned_and_merged_targets(connection, site, musterd, tmp_path):
    app, erased, banned, old = await add_app(connection), *[await known_host(site) for _ in range(3)]
    new = await known_host(site, old.request.authenticator)
    cases = [
        (Target.USER, erased.user_id, "has been erased"),
        (Target.HOST, erased.id, "belongs to a user who has been erased"),
        (Target.USER, banned.user_id, "is banned"),
        (Target.HOST, old.id, f"was merged into host {new.id}"),
    ]
    ids = [await add_jobs(connection, app, target=target, target_id=number) for target, number, _ in cases]
    await erase_account(connection, erased.user_id, site.now)
    await bans.ban_user(connection, banned.user_id, site.now)
    await admin.merge_hosts(connection, old.id, new.id)
    for [job_id], (target, target_id, state) in zip(ids, cases, strict=True):
        assert await comment(musterd, job_id) == f"its target, {target.name.lower()} {target_id}, {state}"
    assert "0 tasks: its user has been erased" in (await musterd("explain", "--host", erased.id)).out

    await add_jobs(connection, app)
    newcomer = Host(site.post, banned.request.authenticator)
    (tmp_path / "request.xml").write_bytes(newcomer.body(1))
    explained = await musterd.json("explain", "request.xml")
    assert (explained["tasks"], explained["messages"]) == (0, [said(await newcomer.call(1))])


async def test_a_job_that_no_host_can_run_says_what_each_lacks(connection, site, musterd):
    app = await add_app(connection)
    [job_id] = await add_jobs(connection, app, memory=32 * GB)
    assert await comment(musterd, job_id) == "no host has called in the last 24 hours"
    for _ in range(2):
        await known_host(site)
    await known_host(site, platform_name="windows_x86_64")
    assert await comment(musterd, job_id) == (
        "no known host can take it: it needs 32768 MB of memory, more than the host may use (2 hosts); "
        "its app has no version for windows_x86_64 (1 host)"
    )
    large = await host_preferring(site, connection, "<max_jobs>1</max_jobs>", info={"m_nbytes": 64 * GB})
    await connection.execute("INSERT INTO feeder VALUES ('one', 1e12)")
    assert (await comment(musterd, job_id)).startswith("waiting for its turn")
    await add_jobs(connection, app, priority=1)
    await large.call(1)
    assert "just now: the host is at its limit of tasks in progress (1 host)" in await comment(
        musterd, job_id
    )


async def test_a_job_that_has_failed_for_every_user_who_could_run_it(connection, site, backend, musterd):
    backend.now, hosts = site.now, [await known_host(site) for _ in range(2)]
    await known_host(site, info={"m_nbytes": GB})
    [job_id] = await add_jobs(connection, await add_app(connection), quorum=2, memory=2 * GB)
    for task in [await backend.send(job_id, host.id) for host in hosts]:
        await backend.report(task, outcome=Outcome.ERROR)
        await backend.settle()
    assert (await comment(musterd, job_id)).startswith(
        "no known host can take it: it has failed for the user (2 hosts); it needs"
    )


async def test_a_job_with_one_users_result_that_has_failed_for_the_other(connection, site, backend, musterd):
    backend.now, hosts = site.now, [await known_host(site) for _ in range(2)]
    [job_id] = await add_jobs(connection, await add_app(connection), quorum=2)
    await backend.run(job_id, hosts[0].id)
    while task := await backend.send(job_id, hosts[1].id):
        await backend.report(task, outcome=Outcome.ERROR)
        await backend.settle()
    text = await comment(musterd, job_id)
    assert text.startswith("no known host can take it: ") and "the user has had a task of it" in text
    assert "it has failed for the host (1 host)" in text


async def test_many_hosts_are_asked_and_a_sample_is_called_one(
    connection, site, backend, musterd, monkeypatch
):
    backend.now = site.now
    await backend.add_hosts(30)  # which have no free disk space
    [job_id] = await add_jobs(connection, await add_app(connection))
    assert re.fullmatch(r"no known host can take it: .* disk .* \(30 hosts\)", await comment(musterd, job_id))
    await known_host(site)
    assert "no server is running" in await comment(musterd, job_id)
    monkeypatch.setattr(known_hosts, "MAX_HOSTS", 28)
    assert re.fullmatch(r"none of a sample of 28 hosts can .* \(28 hosts\)", await comment(musterd, job_id))


async def test_a_job_that_waits_for_others(connection, site, musterd):
    host, _ = await known_host(site), await add_jobs(connection, await add_app(connection), name="first")
    await add_app(connection, "next")
    await musterd("submit", "next", "--name", "second", "--after", "first")
    assert (await comment(musterd, 2)).startswith("waiting for batch 1 (first)")
    assert "waiting for other jobs (1 job)" in (await musterd("explain", "--host", host.id)).out
    await musterd("hold", 2)
    assert await comment(musterd, 2) == "held until it is released"


async def test_a_mistake_in_the_plan_classes_gives_no_guess(project, connection, site, musterd, caplog):
    _, [job_id] = await known_host(site), await add_jobs(connection, await add_app(connection))
    file = project.folder / "plan_class_spec.xml"
    around = "<plan_classes><plan_class><name>x</name>{}</plan_class></plan_classes>".format
    for text in "<plan_class/>", around("<min_ncpus>few</min_ncpus>"):
        file.write_text(text)
        assert "plan_class_spec.xml has a mistake" in await comment(musterd, job_id)
    file.write_text(around("<colour>red</colour>"))
    assert read_plan_classes(project).warnings or read_plan_classes(project).notes
    assert "no server" in await comment(musterd, job_id)
    assert not caplog.records  # or each of the console's pages would log them


async def test_a_replica_that_needs_another_user(connection, site, musterd):
    host, [job_id] = await known_host(site), await add_jobs(connection, await add_app(connection), quorum=2)
    await host.call(1)
    assert "for its next task, no known host can take it: the user has had a task" in await comment(
        musterd, job_id
    )


async def test_commands_go_by_the_running_server_and_its_last_good_files(
    project, connection, site, serve, musterd
):
    host, [job_id] = await known_host(site), await add_jobs(connection, await add_app(connection))
    (project.folder / "sched_config").write_text("ignore_queue: default\n")
    server = serve("--no-backend", maintenance=True)
    assert await comment(musterd, job_id) == "the project is in maintenance"
    assert "0 tasks: the project is down for maintenance" in (await musterd("explain", "--host", host.id)).out
    (project.folder / "sched_config").write_text("no_such_option: 1\n")
    assert "ignore_queue" in (await musterd("explain", "--host", host.id, "--set", "maintenance=false")).out
    server.stop()
    assert "sched_config" in await musterd.refused("jobs", job_id)


async def test_apps_for_other_platforms_crowd_no_reason_out(connection, site):
    for number in range(9):
        await add_jobs(
            connection, await add_app(connection, f"win{number}", [{"platform": "windows_x86_64"}])
        )
    await add_jobs(connection, await add_app(connection, "gpu", [{"plan_class": "cuda"}]))
    first, second = (await (await site.host()).call(1)).messages
    assert "needs an NVIDIA GPU" in first.text
    assert second.text.endswith("has no version for x86_64-pc-linux-gnu; the same goes for 8 other apps.")


async def test_nor_do_the_many_versions_of_one_app(connection, site):
    versions = [{"version_num": 100 + n, "min_client_version": 90000 + 100 * n} for n in range(9)]
    await add_jobs(connection, await add_app(connection, "modern", versions))
    await add_jobs(connection, await add_app(connection, "trial", beta=True))
    assert "trial is a test app" in said(await (await site.host()).call(1))
