import io
import time

from musterd.accounts.users import find_account, password_matches
from musterd.boinc.accounts import login_hash
from musterd.clock import DAY
from musterd.files.open import open_files
from musterd.jobs.queues import add_queue
from musterd.jobs.submit import submit
from musterd.model.jobs import JobSpec, NewJob, Target
from musterd.queues.admission import UNPLACED
from musterd.queues.model import Queue
from musterd.results.cancel import cancel_jobs, fail_jobs
from musterd.retention.file_deletion import delete_job_files, delete_unused_inputs
from tests.support.catalog import add_app, add_jobs
from tests.support.scheduler import open_site, report


async def test_failed_jobs_are_retried_once_with_their_inputs(cli, project, connection):
    app, files, now = await add_app(connection, "app"), open_files(project), time.time()
    shared, own = (files.add_input(io.BytesIO(name.encode()), name) for name in ("shared", "own"))
    jobs = [NewJob(args="-x", inputs=(own,)), NewJob(), NewJob()]
    batch = await submit(connection, JobSpec(app_id=app.id, inputs=(shared,)), jobs, now=now, name="b")
    await fail_jobs(connection, {batch.first_job: "no", batch.first_job + 1: "no"}, now)
    await cancel_jobs(connection, [batch.last_job], now)
    await delete_job_files(connection, app.id, now, 10)
    assert await delete_unused_inputs(connection, files, now + 6 * DAY, 10) == 0

    assert cli.json("retry", "b_1", "b_2") == {"retried": 1}
    assert cli.json("retry", "--batch", "b") == {"retried": 1}
    rows = await connection.fetch("SELECT name, args, inputs IS NULL FROM job JOIN open_job USING (id)")
    assert set(map(tuple, rows)) == {("b_0", "-x", False), ("b_1", None, True)}
    cli("check")


async def test_a_retried_cluster_job_waits_for_any_node(cli, connection, tmp_path):
    (tmp_path / "app.sh").write_text("#!/bin/sh\n")
    cli("app", "add", "app", tmp_path / "app.sh", "--output", "out")
    await add_queue(connection, Queue(name="c", cluster=True))
    spec = JobSpec(app_id=1, queue="c", args="shared", walltime=60.0)
    batch = await submit(connection, spec, [NewJob(args="own")], now=0, name="b")
    await fail_jobs(connection, {batch.first_job: "no"}, 0)
    cli("retry", "b_0")
    [row] = await connection.fetch("SELECT args, target, target_id FROM job JOIN open_job USING (id)")
    assert row["args"].endswith("=60 own") and (row["target"], row["target_id"]) == (Target.HOST, UNPLACED)


async def test_a_new_password_replaces_the_old(cli, connection):
    email = "a@example.org"
    key = cli("user", "add", email, "--password", "the old one").stdout.strip()
    password = cli("user", "reset-password", email).stdout.strip()
    account = await find_account(connection, email)
    assert account.authenticator == key
    assert password_matches(account, login_hash(password, email))
    assert not password_matches(account, login_hash("the old one", email))


async def test_a_deleted_user_leaves_no_personal_data(cli, project, connection):
    key = cli("user", "add", "private@example.org", "--team", "Team").stdout.strip()
    await add_jobs(connection, await add_app(connection, "app"), 2)
    async with open_site(project) as site:
        host = await site.host(key, info={"domain_name": "private-pc"})
        first, _ = (await host.call(2)).results
        await host.call(reports=[report(first.name, stderr="/home/private")])
        assert "--yes" in cli.refused("user", "delete", "private@example.org")
        cli("user", "delete", "private@example.org", "--yes")
        await host.call(1)
        assert b"<userid>" not in host.text
    for (table,) in await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        assert await connection.fetch(f"SELECT * FROM {table} t WHERE t::text ~ $1", f"private|{key}") == []
    assert await connection.fetchval("SELECT count(*) FROM running_task") == 0
    cli("check")


def test_settings_are_shown_without_passwords(cli):
    shown = cli.json("settings", "--changed", "--set", "database=postgresql://me:s3cret@db/x?password=s3cret")
    assert shown == {"database": "postgresql://me:***@db/x?password=***", "long_name": "Test"}
    assert "max_wus_to_send = 10\n" in cli("settings").stdout
