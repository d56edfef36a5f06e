"""The commands about jobs do the same on the project's machine and with --server."""

import asyncio
import json
from pathlib import Path

from msgspec.structs import replace

from musterd.files.store import OutputKey
from musterd.model.jobs import Target
from musterd.model.tasks import Outcome
from musterd.results.cancel import fail_jobs
from tests.support.catalog import PLATFORM, add_jobs

LARGE = bytes(range(256)) * 300


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


async def test_a_batch_is_steered_from_start_to_end(run, backend, connection, app):
    [host] = await backend.add_hosts(1)
    first, second, _ = await add_jobs(connection, app, 3, name="j", max_errors=0)
    assert (await run("hold", "--batch", "j")).err == "Held 3 jobs.\n"
    assert await backend.send(first, host) is None
    assert (await run("release", "j_0", second)).err == "Released 2 jobs.\n"
    assert await run.json("priority", "-5", "j_2") == {"changed": 1}
    assert await connection.fetchval("SELECT array_agg(-place ORDER BY id) FROM open_job") == [0, 0, -5]
    await backend.run(first, host, b"one")
    await backend.run(second, host, outcome=Outcome.ERROR)
    assert (await run("wait", "--batch", "j", "--timeout", "0")).status == 124
    assert await run.json("cancel", "j_2") == {"cancelled": 1}
    waited = await run("wait", "--batch", "j")
    assert (waited.status, waited.out) == (1, "Jobs: 0 waiting, 0 running, 1 done, 1 failed, 1 cancelled\n")
    assert await run.json("retry", "--batch", "j") == {"retried": 1}
    assert "--yes" in await run.refused("delete", "--batch", "j")
    assert await run.json("delete", "--batch", "j", "--yes") == {"deleted": 3}
    assert "there is no batch 'j'" in await run.refused("wait", "--batch", "j")


async def test_hold_and_release_give_their_counts_as_json(run, connection, app):
    await add_jobs(connection, app, 3, name="j")
    assert await run.json("hold", "j_0", "j_1") == {"changed": 2}
    assert await run.json("release", "j_0") == {"changed": 1}
    released = await run("release", "--batch", "j", "--json")
    assert (json.loads(released.out), released.err) == ({"changed": 1}, "")


async def test_wait_returns_once_its_batch_is_done(remote, backend, connection, app):
    [host], [job] = await backend.add_hosts(1), await add_jobs(connection, app, name="j")
    await add_jobs(connection, app, name="other")
    waiting = asyncio.create_task(remote("wait", "--batch", "j"))
    assert not (await asyncio.wait([waiting], timeout=0.3))[0]
    await backend.run(job, host, b"one")
    assert (await waiting).status == 0


async def test_both_print_the_same(local, remote, backend, connection, app):
    [host] = await backend.add_hosts(1)
    jobs = await add_jobs(connection, app, 3, name="null", owner="ann", max_errors=0)
    await backend.run(jobs[0], host, b"one")
    await backend.run(jobs[1], host, outcome=Outcome.ERROR)
    await local("hold", jobs[2])
    for words in (
        ["status"],
        ["status", "--batch", "null", "--limit", "0", "--json"],
        ["jobs", "--limit", "2"],
        ["jobs", "--state", "failed", "--app", "app", "--owner", "ann", "--json"],
        ["jobs", "null_0"],
        ["jobs", "id:2", "--json"],
    ):
        here, there = await local(*words), await remote(*words)
        assert here == there and "null" in here.out
    for words in (
        ["jobs", "é &?/#"],
        ["jobs", "--app", "nope"],
        ["status", "--batch", ""],
        ["cancel"],
        ["cancel", "null_2", "nope"],
        ["hold"],
        ["cancel", "caf\udce9"],
        ["jobs", "caf\udce9"],
        ["priority", 10**12, "null_2"],
        ["fetch", "here", "--batch", "null", "--owner", "bob"],
    ):
        assert await local.refused(*words) == await remote.refused(*words)
    done = await remote.json("jobs", "null_0")
    assert [done[field] for field in ("version", "platform", "host", "user")] == ["1.00", PLATFORM, host, 1]
    assert (await remote.json("jobs", "null_1"))["host"] is None
    assert (await remote.json("status"))["jobs"]["waiting"] == 1


async def test_an_owner_reaches_only_their_own(remote, server, connection, app, monkeypatch):
    [theirs] = await add_jobs(connection, app, name="j", owner="bob")
    await add_jobs(connection, app, name="j", owner="ann")
    monkeypatch.setenv("MUSTERD_TOKEN", server.tokens["ann"])
    for command in (
        ["cancel"],
        ["hold"],
        ["release"],
        ["retry"],
        ["priority", "-1"],
        ["jobs"],
        ["fetch", "x", "--replicas"],
    ):
        assert "there is no job" in await remote.refused(*command, theirs)
    for command in (
        ["cancel"],
        ["hold"],
        ["retry"],
        ["delete", "--yes"],
        ["wait"],
        ["status"],
        ["jobs"],
        ["fetch", "x"],
    ):
        assert "there is no batch" in await remote.refused(*command, "--batch", "1")
        assert "only the jobs of ann" in await remote.refused(*command, "--batch", "j", "--owner", "bob")
    assert "at most 0" in await remote.refused("priority", "1", "--batch", "j")
    assert [job["owner"] for job in await remote.json("jobs")] == ["ann"]
    assert [batch["owner"] for batch in (await remote.json("status"))["batches"]] == ["ann"]
    assert await remote.json("cancel", "j_0") == {"cancelled": 1}
    assert [tuple(row) for row in await connection.fetch("SELECT id, held, place FROM open_job")] == [
        (theirs, False, 0)
    ]


async def test_server_is_never_taken_for_the_local_project(remote, server, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for name in "queue", "user":
        assert "on the project's machine" in await remote.refused(name, "list")
    assert "not both" in await remote.refused("-C", project.folder, "status")
    monkeypatch.setenv("MUSTERD_TOKEN", "wrong")
    assert "unknown or has been revoked" in await remote.refused("status")
    monkeypatch.delenv("MUSTERD_TOKEN")
    assert "MUSTERD_TOKEN" in await remote.refused("status")


async def test_fetching(run, backend, connection, app):
    hosts = await backend.add_hosts(2)
    jobs = await add_jobs(connection, app, 3, name="j")
    [broadcast] = await add_jobs(connection, app, name="b", target=Target.EVERYONE, broadcast=True)
    for job, content in zip(jobs, (b"small", LARGE, LARGE[1:]), strict=True):
        await backend.run(job, hosts[0], content)
    await backend.run(broadcast, hosts[1], b"hello")
    stored = backend.files.path(next(iter(backend.files.versions(OutputKey(jobs[2], 0, 0)))))
    stored.rename("aside")
    assert "missing or damaged in the project's storage, such as j_2/out" in await run.refused("fetch", "a")
    assert tree("a") == {"j_0/out": b"small", "j_1/out": LARGE, f"b_0/host_{hosts[1]}/out": b"hello"}
    Path("aside").rename(stored)
    assert (await run.json("fetch", "b", "--new", "--batch", "j"))["copied"] == 1
    assert tree("b") == {"j_2/out": LARGE[1:]}
    assert await connection.fetchval("SELECT fetched FROM batch_progress WHERE batch_id = 1") == 3


async def test_replicas_that_disagree(run, backend, connection, app):
    hosts, [job] = await backend.add_hosts(3), await add_jobs(connection, app, name="j", quorum=2)
    right, wrong = (b"same\n" * 20_000 + b"energy %b\n" % value for value in (b"1.25", b"1.35"))
    assert "no task of j_0 has outputs" in await run.refused("fetch", "a", "--replicas", "j_0")
    await backend.run(job, hosts[0], wrong)
    await backend.run(job, hosts[1], right)
    assert (
        "out differs between replicas 0 and 1: line 20,001, byte 100,010\n"
        "  0: 'energy 1.35\\n'\n  1: 'energy 1.25\\n'\n"
    ) in (await run("jobs", "j_0")).out
    await backend.run(job, hosts[2], right)
    await backend.settle(86400)
    detail = await run.json("jobs", "j_0")
    assert (detail["state"], detail["host"]) == ("done", hosts[1])
    assert [each["replicas"] for each in detail["differences"]] == [[1, 0]]
    await run("fetch", "a", "--replicas", "j_0")
    assert tree("a") == {"j_0/replica_0/out": wrong, "j_0/replica_1/out": right}
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 0
    assert await backend.violations() == []


async def test_submitting_stores_the_same_jobs(local, remote, app, stored_jobs):
    Path("lists").mkdir()
    Path("shared.dat").write_bytes(LARGE)
    Path("lists/own.txt").write_text("own")
    Path("lists/jobs.csv").write_text("name,args,input:in,memory\na,1,own.txt,2GB\nb,2,own.txt,\n")
    for run, name in (local, "x"), (remote, "y"):
        flags = "--args", "-v", "--quorum", "2", "--deadline", "1h", "--sticky", "*.dat"
        submitted = await run.json(
            "submit", "app", "shared.dat", "--from", "lists/jobs.csv", "--name", name, *flags
        )
        assert submitted == {"id": submitted["id"], "name": name, "jobs": 2}
        assert "Submitted 2 jobs" in (await run("submit", "app", "--each", name, "--name", f"{name}2")).out
        assert (
            "Submitted 1 job "
            in (await run("submit", "app", "--after", f"{name}2", "--name", f"{name}3")).out
        )
    jobs = {
        name: replace(spec, inputs=[replace(file, name="") for file in spec.inputs])
        for name, spec in (await stored_jobs()).items()
    }
    assert [jobs[name] for name in ("x_a", "x_b")] == [jobs[name] for name in ("y_a", "y_b")]
    assert (jobs["y_a"].args, jobs["y_a"].memory, len(jobs["y_a"].inputs)) == ("-v 1", 2 * 2**30, 2)

    Path("bad.csv").write_text("name,args\n\nfine,1\nworse,a<b\n")
    for words in (
        ["app", "--from", "bad.csv"],
        ["nope"],
        ["app", "--after", "nope", "--owner", "ann"],
        ["app", "--count", "0"],
    ):
        assert await local.refused("submit", *words) == await remote.refused("submit", *words)
    assert "absent.dat" in await remote.refused("submit", "app", "absent.dat")
    assert "shared.dat" in await remote.refused("submit", "app", "shared.dat", "lists/../shared.dat")
    assert len(await stored_jobs()) == len(jobs)


async def test_a_bad_reference_is_no_outage(remote):
    for reference in "a\0b", "x" * 2000:
        assert "$.job" in await remote.refused("jobs", reference)
        assert "$.jobs[0]" in await remote.refused("cancel", reference)


async def test_only_the_operator_releases_the_operators_hold(
    local, remote, server, backend, connection, app, monkeypatch
):
    async def held():
        return await connection.fetchval("SELECT ARRAY(SELECT id FROM open_job WHERE held ORDER BY id)")

    monkeypatch.setenv("MUSTERD_TOKEN", server.tokens["ann"])
    await remote("submit", app.name, "--count", 3, "--name", "a")
    await remote("hold", "a_0", "a_1")
    await local("hold", "a_1", "a_2")
    await remote("hold", "--batch", "a")
    await fail_jobs(connection, dict.fromkeys([1, 2, 3], "a test"), backend.now)
    await remote("retry", "--batch", "a")
    assert "the operator holds 2 of these" in await remote.refused("release", "--batch", "a")
    assert await held() == [2, 3]
    await local("release", "--batch", "a")
    await remote("hold", "a_1")
    await remote("release", "a_1")
    assert await held() == []
