import asyncio
import base64
import json
import re
import subprocess
import sys
from asyncio import to_thread
from contextlib import AsyncExitStack
from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from musterd import Client, Job, MusterdError
from musterd.accounts.api_tokens import add_token
from musterd.client.submitting import Submitter
from musterd.files.store import SMALL_BYTES
from musterd.model.jobs import OutputFile
from musterd.model.submission import MAX_INLINE_BYTES
from musterd.project.keys import Keys
from musterd.results.cancel import cancel_jobs
from musterd.web import services
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
from tests.support.catalog import add_app, add_jobs, small_contents

LARGE = bytes(range(256)) * 100


@pytest.fixture
async def app(connection):
    return await add_app(connection, outputs=(OutputFile(open_name="out"),))


@pytest.fixture
async def tokens(connection):
    owners = {"operator": None, "ann": "ann", "bob": "bob"}
    return {name: await add_token(connection, name, owner, 0) for name, owner in owners.items()}


@pytest.fixture
def lost_answers():
    """Calls whose answers are cut off, once each, after they have been carried out."""
    return set()


@pytest.fixture
async def http(project, pool, backend, app, lost_answers):
    @web.middleware
    async def lose_answers(request, handler):
        response = await handler(request)
        if request.path in lost_answers and "before" not in request.query:
            lost_answers.remove(request.path)
            request.transport.abort()
        return response

    server = web.Application(middlewares=[lose_answers])
    server[SERVICES] = Services(
        project, pool, lambda: backend.now, backend.files, Keys.load(project.keys_folder)
    )
    server.add_routes(api.routes)
    async with TestClient(TestServer(server)) as client:
        yield client


@pytest.fixture
def call(http, tokens):
    async def call(who, method, path, headers=(), **request):
        authorization = {"Authorization": f"Bearer {tokens.get(who, who)}"} if who else {}
        async with http.request(
            method, f"/api/v1{path}", headers=authorization | dict(headers), **request
        ) as reply:
            is_json = reply.content_type == "application/json"
            return reply.status, await (reply.json() if is_json else reply.read())

    return call


@pytest.fixture
def client(http, tokens):
    with Client(str(http.make_url("/")), tokens["ann"]) as client:
        yield client


@pytest.mark.parametrize("path", ["/batches", "/batches/1/cancel"])
async def test_long_calls_have_time_limits(call, http, connection, app, monkeypatch, path):
    await add_jobs(connection, app)
    attempt = partial(call, "operator", "POST", path, json={"app": "app", "count": 1})
    with monkeypatch.context() as patch:
        patch.setattr(services, "LONG_CALL_WAIT_SECONDS", 0.1)
        async with AsyncExitStack() as others:
            for _ in range(services.LONG_CALLS):
                await others.enter_async_context(http.app[SERVICES]._long_calls)
            assert (await attempt())[0] == 503
    with monkeypatch.context() as patch:
        patch.setattr(services, "LONG_CALL_SECONDS", 0.1)
        async with connection.transaction():
            await connection.execute("LOCK batch")
            assert (await attempt())[0] == 503
    assert await connection.fetchval("SELECT count(*) FROM open_job") == 1
    assert (await attempt())[0] == 200


async def test_a_body_that_falls_silent_is_dropped(call, monkeypatch):
    async def unfinished():
        yield b"{"
        await asyncio.Future()

    monkeypatch.setattr("musterd.web.api.calls._SILENCE_SECONDS", 0.1)
    answer = await call("ann", "POST", "/batches", data=unfinished())
    assert answer == (400, {"error": "the body did not arrive whole"})


async def test_every_route_refuses_a_bad_token_and_another_owners_jobs(
    call, musterd, connection, backend, app
):
    done, waiting = await add_jobs(connection, app, 2, owner="ann")
    await backend.run(done, (await backend.add_hosts(1))[0], b"secret")
    revoked = (await musterd("token", "add", "old")).out.strip()
    assert (await call(revoked, "GET", "/status"))[0] == 200
    await musterd("token", "revoke", "old")

    _, description = await call(None, "GET", "/openapi.json")
    operations = [
        (method.upper(), path) for path, methods in description["paths"].items() for method in methods
    ]
    assert len(operations) == len(api.routes) - 1
    bodies = {"/batches": {"app": "app", "count": 1, "owner": "ann"}, "/batches/1/fetched": {"position": 1}}
    bodies |= {f"/{verb}": {"batch": "1"} for verb in ("cancel", "hold", "release", "retry")}
    bodies |= {"/priority": {"batch": "1", "priority": -1}, "/delete": {"batch": "spare", "force": True}}
    queries = {f"/{noun}": {"batch": "1"} for noun in ("status", "counts", "batch", "jobs", "results")}
    bodies["/work"], queries["/template"] = {"words": ["--appname", "app"]}, {"name": "templates/app_in"}
    queries["/job"] = {"job": str(done)}
    await add_jobs(connection, app, owner="ann", name="spare")
    attempts = []
    for method, template in operations:
        path = template.removeprefix("/api/v1").format(
            batch=1, job=waiting if method == "POST" else done, name="out", replica=0, host=1, transfer=1
        )
        attempt = partial(
            call,
            method=method,
            path=path,
            params=queries.get(path),
            json=bodies.get(path) if method == "POST" else None,
        )
        for token in (None, "", "wrong", "é", revoked):
            assert (await attempt(token))[0] == 401, path
        if path.startswith(("/hosts", "/transfers")):  # these are the operator's alone
            assert (await attempt("ann"))[0] == 403, path
            continue
        attempts.append(attempt)
        if path not in ("/inputs", "/batches", "/work", "/template"):
            assert (await attempt("bob"))[0] == 404, path
    assert (await call("bob", "POST", "/batches", json=bodies["/batches"]))[0] == 403
    assert (await call("bob", "POST", "/batches", json={"app": "app", "jobs": [{"broadcast": True}]}))[
        0
    ] == 403
    assert (await call("bob", "GET", "/batches"))[1]["batches"] == []
    assert not any((await call("bob", "GET", "/status"))[1]["jobs"].values())
    assert await connection.fetchval("SELECT cancelled + fetched FROM batch_progress") == 0
    for who in ("ann", "operator"):
        assert [(await attempt(who))[0] for attempt in attempts] == [200] * len(attempts)
        await add_jobs(connection, app, owner="ann", name="spare")


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"queue": "urgent"}, "--queue default --queue urgent"),
        ({"priority": 1}, "--max-priority 1"),
        ({"fpops": 1e20}, "--max-fpops 1e20"),
        ({"fpops_bound": 1e20}, "--max-fpops 1e18"),
        ({"credit": 5}, "--max-credit 5"),
        ({"quorum": 4}, "--max-replicas 4"),
        ({"replicas": 4}, "--max-replicas 4"),
        ({"max_tasks": 21}, "--max-tasks 21"),
        ({"target": "host:1"}, "--targets"),
        ({"broadcast": True}, "--broadcast"),
    ],
)
async def test_an_owner_gets_only_what_the_operator_allows(
    call, musterd, connection, backend, options, flags
):
    await backend.add_hosts(1)
    await musterd("queue", "add", "urgent")
    bodies = [{"shared": options, "count": 1}, {"shared": options, "jobs": [{}]}, {"jobs": [{}, options]}]

    async def submit(who):
        return [await call(who, "POST", "/batches", json={"app": "app", **body}) for body in bodies]

    for status, problem in await submit("ann"):
        assert status == 403 and f"`musterd owner set ann {flags.split()[0]}`" in problem["error"]
    assert await connection.fetchval("SELECT count(*) FROM job") == 0
    await musterd("owner", "set", "ann", *flags.split())
    for who, expected in ("ann", 200), ("bob", 403), ("operator", 200):
        assert [status for status, _ in await submit(who)] == [expected] * 3
    await musterd("owner", "reset", "ann")
    assert [status for status, _ in await submit("ann")] == [403] * 3


async def test_an_owners_limits_change_one_at_a_time(call, musterd):
    await musterd("queue", "add", "lab", "--cluster")
    await musterd("owner", "set", "ann", "--queue", "lab")
    await musterd("owner", "set", "ann", "--max-priority", 7)
    assert "no queue 'lub'" in await musterd.refused("owner", "set", "ann", "--queue", "lub")
    assert "--max-fpops must be" in await musterd.refused("owner", "set", "ann", "--max-fpops", "nan")
    listed = [
        (one["owner"], one["queues"], one["max_priority"]) for one in await musterd.json("owner", "list")
    ]
    assert listed == [("ann", ["lab"], 7), ("bob", ["default"], 0)]
    for job, expected in ({}, 403), ({"queue": "lab", "node": "n1"}, 403), ({"queue": "lab"}, 200):
        assert (await call("ann", "POST", "/batches", json={"app": "app", "jobs": [job]}))[0] == expected


async def test_owners_have_names_and_numbers_of_their_own(call):
    async def submit(who, **body):
        status, batch = await call(who, "POST", "/batches", json={"app": "app", **body})
        if status != 200:
            return batch["error"]
        return [job["name"] for job in (await call(who, "GET", f"/batches/{batch['id']}/jobs"))[1]["jobs"]]

    for who in "ann", "bob", "operator":
        assert await submit(who, name="sweep", count=2) == ["sweep_0", "sweep_1"]
        assert await submit(who, jobs=[{"name": "secret"}]) == ["secret"]
    assert await submit("ann", name="sweep", count=1) == ["sweep_2"]
    assert "a job named 'secret' already" in await submit("ann", jobs=[{"name": "secret"}, {"name": "more"}])


async def test_tokens_are_stored_hashed_and_listed(musterd, connection):
    secret = (await musterd("token", "add", "lab", "--owner", "ann")).out.strip()
    row = await connection.fetchrow("SELECT *, api_token::text FROM api_token")
    assert secret not in row["api_token"] and secret.encode() not in row["digest"]
    assert [(one["name"], one["owner"]) for one in await musterd.json("token", "list")] == [("lab", "ann")]
    assert "already" in await musterd.refused("token", "add", "lab")


async def test_the_description_defines_all_that_it_refers_to(call):
    _, description = await call(None, "GET", "/openapi.json")
    schemas = description["components"]["schemas"]
    assert set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(description))) == {
        f"#/components/schemas/{name}" for name in schemas
    }
    assert "quorum" in schemas["JobEntry"]["properties"]


async def test_a_submission_repeated_under_its_key_is_stored_once(call, connection):
    def submit(who, count):
        return call(who, "POST", "/batches", {"Idempotency-Key": "k"}, json={"app": "app", "count": count})

    replies = await asyncio.gather(*(submit("ann", 500) for _ in range(4)))
    assert {(status, batch["id"]) for status, batch in replies} == {(200, 1)}
    assert (await submit("ann", 501))[0] == 409
    assert (await submit("bob", 1))[1]["id"] == 2
    assert await connection.fetchval("SELECT count(*) FROM job") == 501
    pages = [(await call("operator", "GET", f"/batches?limit=1&before={before}"))[1] for before in (9, 2)]
    assert [(page["batches"][0]["owner"], page["next"]) for page in pages] == [("bob", 2), ("ann", None)]
    pages = [(await call("ann", "GET", f"/batches/1/jobs?limit=300&after={after}"))[1] for after in (0, 300)]
    assert [(len(page["jobs"]), page["next"]) for page in pages] == [(300, 300), (200, None)]


async def test_a_bad_request_is_refused_with_its_place_and_stores_nothing(call, connection):
    _, upload = await call("ann", "POST", "/inputs", data=b"abc")
    forged = json.dumps({"inputs": {"in": upload["id"].replace("-3-", "-4-")}})
    for rest, message in [
        ('{"quorum": "two"}', "line 3: Expected `int | null`, got `str` - at `$.quorum`"),
        ('{"args": "cut', "line 3: Input data was truncated"),
        ('{"args": "\\u0000"}', "line 3: a client cannot keep"),
        ('{"queue": "none"}', "line 3: there is no queue 'none'"),
        ('{"replicas": 99999999999999999999}', "line 3: "),
        (forged, "is not the id of an upload"),
    ]:
        headers = {"Content-Type": "application/x-ndjson"}
        status, problem = await call(
            "operator", "POST", "/batches", headers, data=f'{{"app": "app"}}\n{{}}\n{rest}'
        )
        assert status == 400 and message in problem["error"]
    for body, message in [
        ({}, "no jobs"),
        ({"count": 10**9}, "between 1"),
        ({"count": 1, "jobs": [{}]}, "not both"),
    ]:
        assert message in (await call("ann", "POST", "/batches", json={"app": "app"} | body))[1]["error"]
    assert (await call("ann", "POST", "/batches", data=b" " * 1_000_001))[0] == 413
    assert (await call("ann", "GET", "/batches?limit=0"))[0] == 400
    assert (await call("ann", "GET", f"/batches/{10**30}"))[0] == 404
    assert await connection.fetchval("SELECT count(*) FROM batch") == 0


async def test_an_upload_that_fails_once_stored_is_left_to_retention(call, backend, monkeypatch):
    def store_then_fail(source, store=backend.files.add_input):
        store(source)
        raise OSError

    monkeypatch.setattr(backend.files, "add_input", store_then_fail)
    assert (await call("ann", "POST", "/inputs", data=bytes(SMALL_BYTES + 1)))[0] == 503
    assert (len(list(backend.files.input_names())), await backend.violations()) == (1, [])
    for _ in range(2):
        await backend.settle(86400)
    assert list(backend.files.input_names()) == []


async def test_a_small_upload_is_a_row_that_waits_a_day(call, backend, connection, stored_jobs):
    used, unused = [(await call("ann", "POST", "/inputs", data=data))[1]["id"] for data in (b"used", b"")]
    await backend.settle(86399)
    inputs = {"a": used, "b": {"base64": "aGk="}}
    assert (await call("ann", "POST", "/batches", json={"app": "app", "jobs": [{"inputs": inputs}]}))[
        0
    ] == 200
    assert await connection.fetchval("SELECT count(*) FROM small_input") == 3
    await backend.settle(1)
    [job] = (await stored_jobs()).values()
    assert await small_contents(connection, job.inputs) == [b"used", b"hi"]
    _, problem = await call(
        "ann", "POST", "/batches", json={"app": "app", "jobs": [{"inputs": {"a": unused}}]}
    )
    assert "no longer stored" in problem["error"]
    assert (list(backend.files.input_names()), await backend.violations()) == ([], [])


async def test_a_bad_inline_input_names_its_job_and_stores_nothing(call, connection):
    too_large = base64.b64encode(bytes(MAX_INLINE_BYTES + 1)).decode()
    for source, message in [
        ({"base64": too_large}, "line 3: the input 'a' has 65537 bytes"),
        ({"base64": "not base64"}, "line 3: Invalid base64"),
        ({"text": "hi"}, "line 3: Object contains unknown field `text`"),
    ]:
        lines = [{"app": "app"}, {"inputs": {"a": {"base64": "aGk="}}}, {"inputs": {"a": source}}]
        headers = {"Content-Type": "application/x-ndjson"}
        status, problem = await call(
            "ann", "POST", "/batches", headers, data="\n".join(map(json.dumps, lines))
        )
        assert status == 400 and message in problem["error"]
    assert await connection.fetchval("SELECT count(*) FROM small_input") == 0


async def test_the_client_uploads_only_what_would_not_fit_or_is_repeated(
    client, backend, connection, stored_jobs, monkeypatch
):
    uploads, upload = [], Submitter._upload
    monkeypatch.setattr(Submitter, "_upload", lambda *arguments: uploads.append(1) or upload(*arguments))
    distinct = [{"in": b"%d" % number} for number in range(300)]
    repeated = [{"in": bytes(50_000)}] * 10
    many = {str(number): bytes([number]) * MAX_INLINE_BYTES for number in range(20)}
    given = [*distinct, *repeated, many, {"in": bytes(MAX_INLINE_BYTES + 1)}]
    submit = partial(client.submit, "app", [Job(inputs=inputs) for inputs in given], key="once")
    batch = await to_thread(submit)
    assert len(uploads) == 1 + 14 + 1
    assert (await to_thread(submit)).id == batch.id
    *small, large = (await stored_jobs()).values()
    for job, inputs in zip(small, given[:-1], strict=True):
        assert await small_contents(connection, job.inputs) == list(inputs.values())
    assert (list(backend.files.input_names()), await backend.violations()) == ([large.inputs[0].name], [])


async def test_the_client_submits_and_collects(client, backend, connection, stored_jobs, tmp_path):
    (tmp_path / "table").write_text("shared")
    jobs = (Job(name=name, args=name, inputs={"seed": name.encode()}) for name in ("small", "large", "late"))
    shared = Job(args="-v", inputs={"table": tmp_path / "table"}, fpops=1e9, quorum=1)
    batch = await to_thread(client.submit, "app", jobs, shared=shared, name="n")
    job = (await stored_jobs())["n_large"]
    assert (job.owner, job.args, job.fpops) == ("ann", "-v large", 1e9)
    assert [file.open_name for file in job.inputs] == ["table", "seed"]
    assert await small_contents(connection, job.inputs) == [b"shared", b"large"]

    [host] = await backend.add_hosts(1)
    await backend.run(2, host, LARGE)
    await backend.run(1, host, b"42")
    results = batch.results(timeout=60)
    large = await to_thread(next, results)
    await to_thread(large.save, tmp_path)
    assert (tmp_path / "n_large/out").read_bytes() == await to_thread(large.read, "out") == LARGE
    small = await to_thread(next, results)
    with pytest.raises(TimeoutError):
        await to_thread(next, batch.results(after=small.position, timeout=0))
    assert (await to_thread(batch.status)).waiting == await to_thread(batch.cancel) == 1
    assert [(one.name, one.state, one.outputs) for one in await to_thread(list, results)] == [
        ("n_late", "cancelled", [])
    ]
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 1  # the second was not read
    assert (small.args, await to_thread(small.read, "out")) == ("-v small", b"42")


async def test_results_come_exactly_once_whatever_order_jobs_end_in(client, connection, lost_answers):
    lost_answers |= {"/api/v1/batches/1/results", "/api/v1/batches/1/fetched"}
    batch = await to_thread(client.submit, "app", 2500)
    collected = asyncio.create_task(to_thread(lambda: [result.id for result in batch.results(timeout=60)]))
    for ids in (range(2001, 2501), range(1, 2001, 2), range(2, 2001, 2)):
        await cancel_jobs(connection, ids, 0)
    assert sorted(await collected) == list(range(1, 2501))
    assert not lost_answers
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 2500


async def test_a_submission_whose_answer_is_lost_is_not_doubled(client, connection, lost_answers):
    lost_answers.add("/api/v1/batches")
    batch = await to_thread(client.submit, "app", [Job(inputs={"in": b"1"})])
    assert (batch.id, lost_answers) == (1, set())
    assert await connection.fetchval("SELECT count(*) FROM job") == 1


async def test_what_would_not_take_effect_is_refused(client, connection):
    with pytest.raises(MusterdError, match="empty argument"):
        await to_thread(client.submit, "app", [Job(args="'' x")])
    with pytest.raises(MusterdError, match="sticky table matches no input of the batch"):
        await to_thread(client.submit, "app", 2, shared=Job(sticky=("table",)))
    assert await connection.fetchval("SELECT count(*) FROM job") == 0


async def test_the_client_names_what_is_wrong(http, client):
    with pytest.raises(MusterdError, match="there is no app 'other'"):
        await to_thread(client.submit, "other", 1)
    with (
        Client(str(http.make_url("/")), "wrong") as stranger,
        pytest.raises(MusterdError, match="token is unknown"),
    ):
        await to_thread(stranger.submit, "app", [Job(inputs={"in": LARGE * 400})])


def test_importing_the_package_loads_no_library():
    check = "import sys, musterd; assert not {'msgspec', 'http.client'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
