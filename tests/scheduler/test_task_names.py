"""No task, workunit or upload gets a name that a host has seen before."""

import pytest

from musterd.accounts.trickles import send_trickle
from musterd.boinc.uploads import parse_header
from musterd.diagnostics.job_reasons import job_explainer
from musterd.errors import MusterdError
from musterd.jobs import listing
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Outcome
from musterd.transfers.add_uploads import is_running
from musterd.web.console.queries import search
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import known_host
from tests.support.uploads import size_query

WORK = ("batch", "batch_name", "job_spec", "job", "open_job", "running_task")
SEQUENCES = ("batch_id_seq", "job_id_seq")


@pytest.fixture
async def app(db):
    return await add_app(db, outputs=(OutputFile(open_name="out"),))


async def back_up(db):
    """Returns what turns the work back to this instant, ids and all, as PostgreSQL's own tools would."""
    for table in WORK:
        await db.execute(f"CREATE TEMPORARY TABLE old_{table} AS TABLE {table}")
    ids = [(name, await db.fetchval("SELECT nextval($1::text)", name)) for name in SEQUENCES]

    async def restore():
        for table in WORK:
            await db.execute(f"DELETE FROM {table}; INSERT INTO {table} TABLE old_{table}")
        await db.executemany("SELECT setval($1::text, $2)", ids)

    return restore


def names(reply):
    outputs = [file for file in reply.files if file.upload_url]
    return [
        *(name for result in reply.results for name in (result.name, result.wu_name)),
        *(text for file in outputs for text in (file.name, file.xml_signature)),
    ]


@pytest.mark.parametrize("in_backup", [True, False])
async def test_a_task_from_before_a_restore_settles_nothing_after_it(start, db, app, in_backup):
    key = (await (await start()).account()).authenticator
    if in_backup:
        await add_jobs(db, app, name="job")
    restore, replies, hosts = await back_up(db), [], []
    for _ in range(3):
        await restore()
        if not in_backup:
            await add_jobs(db, app, name="job")
        hosts.append(await (await start()).host(key))
        replies.append(await hosts[-1].call(1))
    for host in hosts[:2]:
        await host.call(0, list(host.held))
    assert await db.fetchval("SELECT count(*) FROM ended_task") == 0
    uploads = [parse_header(size_query(reply.results[0].files[0].file_name)).name for reply in replies]
    assert [await is_running(db, upload) for upload in uploads] == [False, False, True]
    assert len({name for reply in replies for name in names(reply)}) == 12


async def test_two_owners_jobs_of_one_name_stay_apart_on_one_host(start, db, app, shared_project):
    [anns], [bobs] = [await add_jobs(db, app, name="job", owner=who, args=who) for who in ("ann", "bob")]
    host = await (await start()).host()
    reply = await host.call(2)
    assert len(set(names(reply))) == 8 and len({workunit.name for workunit in reply.workunits}) == 2
    [task] = (await listing.describe_job(db, bobs, job_explainer(shared_project, 0))).history
    assert task.name in host.held and task.name.startswith("job_0-")

    with pytest.raises(MusterdError, match=f"{task.name} of bob"):
        await send_trickle(db, "job_0_0", "stop", 0)
    assert await send_trickle(db, task.name, "stop", 0) == host.id
    assert (f"jobs/{bobs}", "Job", "job_0") in await search(db, task.name, None)

    await host.call(0, [task.name])
    assert tuple(await db.fetchrow("SELECT job_id, name FROM ended_task")) == (bobs, task.name)
    assert await db.fetchval("SELECT job_id FROM running_task") == anns
    await send_trickle(db, "job_0_0", "go on", 0)
    assert [await db.fetchval("SELECT task FROM trickle_down")] == list(host.held)


async def test_a_task_without_a_tag_is_sent_again_and_reported_under_its_name(start, db, app):
    await add_jobs(db, app, name="job")
    site = await start()
    host = await known_host(site)
    await host.call(1, lose_reply=True)
    await db.execute("UPDATE running_task SET name = 'job_0_0'")
    reply = await host.call(1)
    [result], [workunit] = reply.results, reply.workunits
    assert (result.name, result.wu_name, workunit.name) == ("job_0_0", "job_0", "job_0")
    assert await is_running(db, parse_header(size_query(result.files[0].file_name)).name)
    await (await known_host(site, host.request.authenticator)).call(0, ["job_0_0"])
    assert await db.fetchval("SELECT outcome FROM ended_task") == Outcome.SUCCESS
