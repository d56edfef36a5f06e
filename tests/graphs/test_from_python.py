import io
import tarfile
from asyncio import to_thread

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from musterd import Client, Job, JobOutput, MusterdError
from musterd.accounts.api_tokens import add_token
from musterd.graphs import collect, dependency_writer
from musterd.graphs.archive import GATHERED, NAMED
from musterd.project.keys import Keys
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
from tests.graphs.conftest import LARGE
from tests.support.catalog import add_jobs


@pytest.fixture
async def submit(project, pool, backend, connection, campaign):
    """`Client.submit`, with ann's token. A batch is named after its app."""
    app = web.Application()
    keys = Keys.load(project.keys_folder)
    app[SERVICES] = Services(project, pool, lambda: backend.now, backend.files, keys)
    app.add_routes(api.routes)
    async with TestServer(app) as server:
        with Client(str(server.make_url("/")), await add_token(connection, "ann", "ann", 0)) as client:
            yield lambda app, *jobs, **options: to_thread(client.submit, app, *jobs, name=app, **options)


def unpacked(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def packed(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, data in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return content.getvalue()


async def test_any_output_is_an_input_of_a_later_job(submit, campaign):
    first = await submit("a", 2)
    await campaign.finish("a_0", LARGE)
    done = await to_thread(next, first.results())
    both = Job(inputs={"right": JobOutput("a_1", "a.out"), "own": b"own"})
    await submit("b", [both, Job()], shared=Job(inputs={"left": done.output("a.out")}))
    await submit("c", each="b", after=[first.id])
    assert await campaign.sendable() == ["a_1", "b_1"]
    await campaign.finish("b_1")
    assert await campaign.sendable() == ["a_1"]
    await campaign.finish("a_1")
    assert await campaign.sendable() == ["b_0", "c_1"]
    assert await campaign.inputs("b_0") == {"left": LARGE, "right": b"a_1", "own": b"own"}


async def test_results_go_on_until_a_retried_job_has_ended_again(submit, campaign):
    batch = await submit("a", 2, shared=Job(max_errors=0))
    await campaign.fail("a_0")
    await campaign.finish("a_1")
    await campaign.retry("a_0")
    with pytest.raises(TimeoutError):
        await to_thread(list, batch.results(timeout=0))
    await campaign.finish("a_0")
    assert [(one.name, one.state) for one in await to_thread(list, batch.results())] == [
        ("a_1", "done"),
        ("a_0", "done"),
    ]


async def test_an_optional_output_that_is_named_must_be_written(submit, campaign):
    first = await submit("a")
    await submit("b", [Job(inputs={"in": JobOutput("a_0", "a.out")})])
    await submit("c", each=first)
    await campaign.backend.run(await campaign.id("a_0"), campaign.host)
    assert await campaign.failures() == {"b_0": "depends on a_0, which did not write a.out"}
    assert await campaign.sendable() == ["c_0"]


async def test_an_ordinary_program_gets_many_outputs_as_one_archive(
    submit, campaign, musterd, tmp_path, monkeypatch
):
    for module in collect, dependency_writer:
        monkeypatch.setattr(module, "MAX_SEPARATE", 1)
    monkeypatch.setattr(collect, "_PAGE", 1)
    (tmp_path / "app.sh").write_text("#!/bin/sh\n")
    await musterd("app", "add", "plain", "app.sh", "--output", "out", "--output", "frames/")
    first = await submit("plain", 2)
    await submit("plain", gather=first)
    named = {"one": JobOutput("plain_0", "out"), "film": JobOutput("plain_1", "frames/")}
    await submit("plain", [Job(inputs=named)])
    await campaign.finish("plain_0", b"small", packed({"frames/1": b"1"}))
    await campaign.finish("plain_1", LARGE, packed({f"frames/{'x' * 150}": LARGE}))
    assert unpacked((await campaign.inputs("plain_2"))[GATHERED]) == {
        "plain_0/out": b"small",
        "plain_0/frames/1": b"1",
        "plain_1/out": LARGE,
        f"plain_1/frames/{'x' * 150}": LARGE,
    }
    assert unpacked((await campaign.inputs("plain_3"))[NAMED]) == {
        "one": b"small",
        f"film/frames/{'x' * 150}": LARGE,
    }


async def test_what_could_never_run_is_refused(submit, campaign, connection):
    first = await submit("a")
    [others] = await add_jobs(connection, campaign.apps["a"], owner="bob")

    def taking(job, output="a.out", name="in"):
        return {"jobs": [Job(name="self", inputs={name: JobOutput(job, output)})]}

    for options, problem in (
        (taking(others), "line 2: ann has no job 2 in an earlier batch"),
        (taking("b_self"), "no job 'b_self' in an earlier batch"),
        (taking("a\0"), "no job"),
        (taking(2**70), "job"),
        (taking("a_0", "b.out"), "a_0 has no output 'b.out'; it has a.out"),
        (taking("a_0", name="../in"), "cannot open a file as"),
        ({"gather": 2}, "ann has no batch 2"),
        ({"after": "nowhere"}, "there is no batch"),
        ({"jobs": ["--seed 1"]}, "is not a Job"),
        ({"jobs": Job(args=5)}, "a list of words"),
        ({"jobs": [Job(inputs=["a.txt"])]}, "maps the names"),
        ({"after": [1.5]}, "neither a Batch nor"),
        ({"each": first, "jobs": 2}, "give no count"),
        ({"each": first, "shared": Job(priority=1)}, "at most 0"),
        ({"gather": first, "jobs": []}, "no jobs to submit"),
    ):
        with pytest.raises(MusterdError, match=problem):
            await submit("b", **options)
    assert await connection.fetchval("SELECT count(*) FROM batch") == 2
