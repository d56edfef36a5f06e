"""status, jobs, fetch and cancel."""

from pathlib import Path

import pytest

from musterd.model.jobs import OutputFile, Target
from musterd.model.tasks import Outcome
from tests.support.catalog import add_app, add_jobs

STDERR = "starting\n\x1b[2Jno such input\x07\n"


@pytest.fixture
async def app(connection):
    outputs = (OutputFile(open_name="out"), OutputFile(open_name="logs/extra", optional=True))
    return await add_app(connection, outputs=outputs)


@pytest.fixture
async def host(backend):
    return (await backend.add_hosts(1))[0]


async def fail(backend, job, host):
    await backend.report(await backend.send(job, host), outcome=Outcome.ERROR)
    await backend.pool.execute("UPDATE ended_task SET exit_status = 3, stderr = $1", STDERR)


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


async def test_status_and_jobs_agree_on_every_state(musterd, connection, backend, app, host):
    done, failed, cancelled, sent, reported, waiting = await add_jobs(
        connection, app, 6, name="a", max_errors=0
    )
    [other] = await add_jobs(connection, app, name="b", owner="ann")
    await backend.run(done, host, b"42")
    await fail(backend, failed, host)
    await backend.settle()
    assert await musterd.json("cancel", "a_2", done) == {"cancelled": 1}
    await backend.send(sent, host)
    await backend.report(await backend.send(reported, host), b"")

    status = await musterd.json("status")
    assert status["jobs"] == {"waiting": 2, "running": 2, "done": 1, "failed": 1, "cancelled": 1}
    assert [(batch["name"], batch["total"], batch["jobs"]["running"]) for batch in status["batches"]] == [
        ("b", 1, 0),
        ("a", 6, 2),
    ]
    assert "50%" in (await musterd("status", "--batch", "a")).out
    assert (await musterd.json("status", "--owner", "ann"))["jobs"]["waiting"] == 1
    expected = {"waiting": [waiting, other], "running": [sent, reported], "done": [done]}
    for state, ids in (expected | {"failed": [failed], "cancelled": [cancelled]}).items():
        listed = await musterd.json("jobs", "--state", state)
        assert [(job["id"], job["state"]) for job in listed] == [(job_id, state) for job_id in ids]
    assert [job["id"] for job in await musterd.json("jobs", "--owner", "ann", "--app", "app")] == [other]
    assert await musterd.json("jobs", "--owner", "nobody") == []

    assert await musterd.json("cancel", "--batch", "a") == {"cancelled": 3}
    assert (await musterd.json("status"))["jobs"]["waiting"] == 1


async def test_jobs_are_paged(musterd, connection, app):
    ids = await add_jobs(connection, app, 2001)
    assert [job["id"] for job in await musterd.json("jobs", "--limit", 0)] == ids
    assert f"--after {ids[2]}" in (await musterd("jobs", "--limit", 3)).err
    assert [job["id"] for job in await musterd.json("jobs", "--after", ids[2], "--limit", 2)] == ids[3:5]


async def test_a_failure_shows_harmlessly_from_its_report_to_the_end(musterd, connection, backend, app, host):
    [job] = await add_jobs(connection, app, name="j", max_errors=1)
    [second_host] = await backend.add_hosts(1)

    async def assert_shown(state):
        [listed] = await musterd.json("jobs")
        assert (listed["state"], listed["exit_status"], listed["stderr"]) == (state, 3, STDERR)
        table, detail = (await musterd("jobs")).out, (await musterd("jobs", "j_0")).out
        assert " 3 " in table and "exit status 3" in detail
        assert all(r"\x1b[2Jno such input\x07" in text for text in (table, detail))

    await fail(backend, job, host)
    await assert_shown("running")
    await backend.settle()
    await assert_shown("waiting")
    await fail(backend, job, second_host)
    await backend.settle()
    await assert_shown("failed")
    detail = await musterd.json("jobs", job)
    assert detail["comment"] == "too many errors"
    assert [(task["name"], task["host"]) for task in detail["history"]] == [
        ("j_0_0", host),
        ("j_0_1", second_host),
    ]


async def test_fetch_is_repeatable_and_marks_only_what_it_delivered(musterd, connection, backend, app, host):
    first, second, third, _ = await add_jobs(connection, app, 4, name="j")
    await backend.run(first, host, b"one", b"log")
    assert await musterd.json("fetch", "here") == {"jobs": 1, "copied": 2, "missing": 0, "conflicts": []}
    await backend.run(second, host, b"two")
    await backend.run(third, host, b"three")

    await connection.execute("UPDATE upload SET job_id = 99 WHERE job_id = $1", second)
    assert "such as j_1/out" in await musterd.refused("fetch", "here")
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 1
    await connection.execute("UPDATE upload SET job_id = $1 WHERE job_id = 99", second)

    assert await musterd.json("fetch", "here") == {"jobs": 3, "copied": 1, "missing": 0, "conflicts": []}
    assert tree("here") == {
        "j_0/out": b"one",
        "j_0/logs/extra": b"log",
        "j_1/out": b"two",
        "j_2/out": b"three",
    }
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 3
    assert (await musterd.json("fetch", "elsewhere", "--new"))["copied"] == 0
    await musterd("fetch", "elsewhere")
    assert tree("elsewhere") == tree("here")


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_broadcast_is_fetched_by_host(musterd, connection, backend, app, cancelled):
    [job] = await add_jobs(connection, app, name="all", broadcast=True, target=Target.EVERYONE)
    hosts = await backend.add_hosts(2)
    for host in hosts:
        await backend.run(job, host, b"%d" % host)
    if cancelled:
        await musterd("cancel", job)
    await musterd("fetch", "here")
    assert tree("here") == {f"all_0/host_{host}/out": b"%d" % host for host in hosts}


async def test_a_job_shows_its_newest_tasks_and_counts_all(musterd, connection, backend, app):
    [job] = await add_jobs(connection, app, broadcast=True, target=Target.EVERYONE, name="j")
    for host in await backend.add_hosts(103):
        await backend.send(job, host)
    detail = await musterd.json("jobs", job)
    assert (detail["tasks"], len(detail["history"]), detail["history"][0]["name"]) == (103, 100, "j_0_3")


async def test_an_unknown_name_is_refused_and_cancels_nothing(musterd, connection, app):
    await add_jobs(connection, app, name="j")
    assert "there is no job 'k'" in await musterd.refused("cancel", "j_0", "k")
    assert "there is no batch '7'" in await musterd.refused("cancel", "j_0", "--batch", 7)
    assert "name the jobs" in await musterd.refused("cancel")
    assert "there is no job" in await musterd.refused("jobs", 10**30)
    assert "is not UTF-8" in await musterd.refused("jobs", "caf\udce9")
    assert "is not UTF-8" in await musterd.refused("status", "--owner", "caf\udce9")
    assert (await musterd.json("status"))["jobs"]["waiting"] == 1
