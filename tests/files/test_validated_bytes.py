"""The bytes that were validated are the bytes delivered, from a folder and from a bucket."""

import base64
import hashlib
import time
from pathlib import Path

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from musterd.accounts.api_tokens import add_token
from musterd.files.outputs import OutputRecord
from musterd.files.store import OutputKey
from musterd.model.apps import Handling
from musterd.model.jobs import OutputFile
from musterd.model.tasks import Ending
from musterd.project.keys import Keys
from musterd.results.repository import JobRepository
from musterd.results.work_items import WorkItem, correct_outputs
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
from tests.support.backend import Backend
from tests.support.catalog import add_app, add_jobs
from tests.support.uploads import LARGE, staged_file, store_output

OUTPUTS = (OutputFile(open_name="out"), OutputFile(open_name="extra", optional=True))
ASSIMILATOR = """
from pathlib import Path

def take(result):
    Path("taken").write_bytes(b"+".join(Path(path).read_bytes() for path in result.files.values()))
"""


class UploadingBackend(Backend):
    streamed = False

    async def upload(self, task, number, content):
        key = OutputKey(task["job_id"], task["replica"], number)
        await store_output(self.pool, self.files, key, content, streamed=self.streamed)

    async def damage(self, content):
        """Changes or deletes the first job's first output."""
        if not self.streamed:
            await self.pool.execute("UPDATE upload SET content = $1", content)
            return
        [self.damaged] = self.files.versions(OutputKey(1, 0, 0)) or [self.damaged]
        self.plant(self.damaged, content) if content else self.files.delete_outputs([self.damaged])

    def plant(self, key, content):
        """Writes behind the server's back."""
        source = self.project.folder / "planted"
        source.write_bytes(content)
        self.files.import_output(key, source)


@pytest.fixture(params=["rows", "folder", "bucket"])
async def backend(request, stored_in, pool):
    stored_in.files_folder.mkdir(exist_ok=True)
    (stored_in.folder / "science.py").write_text(ASSIMILATOR)
    async with UploadingBackend(stored_in, pool) as backend:
        backend.now = time.time()  # the sweep goes by the files' times
        backend.streamed = request.param != "rows"
        backend.files.check()
        yield backend


@pytest.fixture
def stored_in(request, project):
    in_bucket = request.node.callspec.params["backend"] == "bucket"
    return request.getfixturevalue("in_bucket") if in_bucket else project


@pytest.fixture
async def http(backend, connection, pool):
    project, server = backend.project, web.Application()
    server[SERVICES] = Services(project, pool, time.time, backend.files, Keys.load(project.keys_folder))
    server.add_routes(api.routes)
    headers = {"Authorization": f"Bearer {await add_token(connection, 'operator', None, 0)}"}
    async with TestClient(TestServer(server), headers=headers) as http:
        yield http


async def one_task(backend, connection, **handling):
    app = await add_app(connection, outputs=OUTPUTS, handling=Handling(**handling))
    [job] = await add_jobs(connection, app, name="j")
    return await backend.send(job, *await backend.add_hosts(1))


async def assert_delivers(content, backend, http, cli, folder):
    assert await backend.violations() == []
    [result] = (await (await http.get("/api/v1/batches/1/results")).json())["results"]
    assert [(one["name"], base64.b64decode(one["content"])) for one in result["outputs"]] == [
        ("out", content)
    ]
    assert await (await http.get("/api/v1/jobs/1/outputs/out")).read() == content
    assert (await http.get("/api/v1/jobs/1/outputs/extra")).status == 404
    cli("fetch", folder)
    assert {path.name: path.read_bytes() for path in folder.glob("j_0/*")} == {"out": content}


async def test_writes_that_land_after_the_validation_change_nothing(backend, connection, http, cli, tmp_path):
    task = await one_task(backend, connection)
    stalled = [staged_file(backend.files, OutputKey(1, 0, number), b"forged") for number in (0, 1)]
    await backend.report(task, b"honest")
    await backend.settle()
    for upload in stalled:
        upload.publish()
        upload.close()
    await backend.upload(task, 0, b"forged")
    await assert_delivers(b"honest", backend, http, cli, tmp_path / "here")


@pytest.mark.parametrize("reported", [b"first", b"second", None])
async def test_the_report_picks_among_uploads(backend, connection, reported):
    task = await one_task(backend, connection, assimilator="science:take")
    for content in (b"first", b"second", b"last"):
        await backend.upload(task, 0, content)
    await backend.report(task, *[reported] if reported else [], upload=False)
    await backend.settle()
    assert (backend.project.folder / "taken").read_bytes() == (reported or b"last")


@pytest.mark.parametrize("uploads", [(b"small", LARGE), (LARGE, b"small")], ids=["growing", "shrinking"])
@pytest.mark.parametrize("reported", [0, 1, None])
async def test_the_report_picks_between_a_small_and_a_large_upload(backend, connection, uploads, reported):
    task = await one_task(backend, connection, assimilator="science:take")
    for content in uploads:
        await backend.upload(task, 0, content)
    await backend.report(task, *[] if reported is None else [uploads[reported]], upload=False)
    await backend.settle()
    assert (backend.project.folder / "taken").read_bytes() == uploads[-1 if reported is None else reported]


async def test_a_changed_answer_is_noticed_and_never_delivered(backend, connection, http, cli, tmp_path):
    task = await one_task(backend, connection)
    await backend.report(task, b"honest")
    await backend.settle()
    await backend.damage(b"forged")
    assert [(one.problem.endswith("changed"), one.examples) for one in await backend.violations()] == [
        (True, [1])
    ]
    [result] = (await (await http.get("/api/v1/batches/1/results")).json())["results"]
    md5 = hashlib.md5(b"honest").hexdigest()
    assert result["outputs"] == [{"name": "out", "nbytes": 6, "content": None, "md5": md5}]
    assert (await http.get("/api/v1/jobs/1/outputs/out")).status == 500
    assert "damaged in the project's storage, such as j_0/out" in cli.refused("fetch", tmp_path / "here")
    assert not any(map(Path.is_file, (tmp_path / "here").rglob("*")))
    assert await connection.fetchval("SELECT fetched FROM batch_progress") == 0


@pytest.mark.parametrize("damage", ["changed", "missing"])
async def test_an_assimilator_gets_no_damaged_answer(backend, connection, damage):
    task = await one_task(backend, connection, assimilator="later:take")
    await backend.report(task, b"honest")
    await backend.settle()
    await backend.damage(b"forged" if damage == "changed" else None)
    (backend.project.folder / "later.py").write_text(ASSIMILATOR)
    await backend.settle(10)
    assert "out is missing or damaged" in await connection.fetchval("SELECT error FROM chore")
    await backend.damage(b"honest")
    await backend.settle(10)
    assert (backend.project.folder / "taken").read_bytes() == b"honest"


@pytest.mark.parametrize("md5", [hashlib.md5(b"old").hexdigest().upper(), ""])
async def test_an_answer_stored_by_the_first_release_is_served(backend, connection, http, cli, tmp_path, md5):
    task = await one_task(backend, connection)
    backend.plant(OutputKey(1, 0, 0), b"old")
    await backend.report(task, b"old", upload=False)
    await backend.settle()
    assert await backend.ending(1) is Ending.DONE
    await connection.execute("UPDATE task SET outputs = $1", msgspec.msgpack.encode([("j_0_0_1_0", 3, md5)]))
    await assert_delivers(b"old", backend, http, cli, tmp_path / "here")


async def test_a_slow_backend_cannot_change_which_upload_is_the_answer(backend, connection):
    await backend.report(await one_task(backend, connection), b"honest")
    await backend.settle()
    before, repository = await backend.tasks(1), JobRepository(connection)
    await repository.load([1], lock=False)
    late = WorkItem(
        repository.jobs[1], "j_0", "", stored={0: [OutputRecord("j_0_0_1_0", 6, "0" * 32, "other")]}
    )
    assert await correct_outputs(connection, [late]) == {1}
    assert await backend.tasks(1) == before
