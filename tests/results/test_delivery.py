"""Only what was delivered counts as fetched, and delivering destroys no file."""

import errno
import os
import resource
import sys
from asyncio import to_thread
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from musterd import Client, MusterdError, saving
from musterd.accounts.api_tokens import add_token
from musterd.clock import DAY
from musterd.files.store import OutputKey
from musterd.model.jobs import OutputFile, Target
from musterd.model.result_options import Handling
from musterd.project.keys import Keys
from musterd.results.cancel import cancel_jobs
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
from tests.support.catalog import add_app, add_jobs

OUTPUTS = (OutputFile(open_name="score"), OutputFile(open_name="model"))
MODEL = bytes(range(256)) * 300  # too large to come with its page


@pytest.fixture
async def app(connection):
    return await add_app(connection, outputs=OUTPUTS)


@pytest.fixture
async def http(project, pool, connection, backend):
    server = web.Application()
    keys = Keys.load(project.keys_folder)
    server[SERVICES] = Services(project, pool, lambda: backend.now, backend.files, keys)
    server.add_routes(api.routes)
    token = await add_token(connection, "operator", None, 0)
    async with TestClient(TestServer(server), headers={"Authorization": f"Bearer {token}"}) as http:
        http.token = token
        yield http


@pytest.fixture
def client(http):
    with Client(str(http.make_url("/")), http.token, patience=1) as client:
        yield client


@pytest.fixture
async def batch(client, backend, connection, app):
    """j_0 to j_2 are done."""
    [host] = await backend.add_hosts(1)
    for job in await add_jobs(connection, app, 3, name="j"):
        await backend.report(await backend.send(job, host), b"%d" % job, MODEL)
        await backend.settle()
    return await to_thread(client.batch, 1)


@pytest.fixture
def fetched(connection):
    return lambda: connection.fetchval("SELECT sum(fetched)::integer FROM batch_progress")


@pytest.fixture
def synced(monkeypatch):
    """Inodes."""
    inodes, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), inodes.add(os.fstat(fd).st_ino)))
    return inodes


def read_all(result):
    return [result.read(name) for name in result.outputs]


async def loop(batch, body, **options):
    return await to_thread(lambda: [body(result) for result in batch.results(**options)])


async def test_an_output_that_was_not_read_is_kept(batch, backend, fetched):
    assert await loop(batch, lambda result: result.read("score")) == [b"1", b"2", b"3"]
    assert await fetched() == 0
    await backend.settle(100 * DAY)
    assert await loop(batch, read_all) == [[b"%d" % job, MODEL] for job in (1, 2, 3)]
    assert await fetched() == 3


async def test_resuming_vouches_for_nothing_before(batch, client, fetched):
    await loop(batch, read_all, after=1)
    assert await fetched() == 0
    await to_thread(batch.mark_fetched, 1)
    await loop(await to_thread(client.batch, 1), read_all, after=1)
    assert await fetched() == 3


async def test_one_program_may_stop_and_resume(batch, fetched):
    def read_first():
        for result in batch.results():
            read_all(result)
            break
        return result.position

    await loop(batch, read_all, after=await to_thread(read_first))
    assert await fetched() == 3


@pytest.mark.parametrize(("way", "counted"), [("read", 0), ("save", 1)])
async def test_a_reader_that_dies_midway_has_only_what_it_saved(
    client, backend, connection, app, fetched, tmp_path, way, counted
):
    done, _ = await add_jobs(connection, app, 2)
    await backend.run(done, *await backend.add_hosts(1), b"1", MODEL)
    with pytest.raises(TimeoutError):
        body = read_all if way == "read" else lambda result: result.save(tmp_path)
        await loop(await to_thread(client.batch, 1), body, timeout=0)
    assert await fetched() == counted


@pytest.mark.parametrize("content", [None, MODEL[::-1]], ids=["missing", "changed"])
async def test_a_damaged_output_is_an_error_and_not_delivered(batch, backend, fetched, tmp_path, content):
    path = backend.files.path(OutputKey(1, 0, 1))
    path.write_bytes(content) if content else path.unlink()
    for body in (read_all, lambda result: result.save(tmp_path)):
        with pytest.raises(MusterdError, match="model of job 1 is missing or damaged"):
            await loop(batch, body)
    assert await fetched() == 0


async def test_nobody_holds_a_result_that_has_not_ended(batch, http, fetched):
    assert (await http.post("/api/v1/batches/1/fetched", json={"position": 4})).status == 400
    assert await fetched() == 0


@pytest.mark.parametrize("way", ["fetch", "save"])
async def test_copies_are_synced_with_their_folders(batch, musterd, fetched, synced, tmp_path, way):
    destination = tmp_path / "new" / "deep"
    if way == "fetch":
        await musterd("fetch", destination)
    else:
        await loop(batch, lambda result: result.save(destination))
    assert await fetched() == 3
    assert {path.stat().st_ino for path in (tmp_path, *(tmp_path / "new").glob("**/*"))} <= synced


@pytest.mark.parametrize("assimilator", ["keep", "builtins:repr"])
async def test_a_broadcast_is_kept_until_its_outputs_are_collected(
    client, backend, connection, fetched, tmp_path, assimilator
):
    app = await add_app(connection, outputs=OUTPUTS[:1], handling=Handling(assimilator=assimilator))
    [job] = await add_jobs(connection, app, name="all", broadcast=True, target=Target.EVERYONE)
    [host] = await backend.add_hosts(1)
    await backend.run(job, host, b"42")
    await cancel_jobs(connection, [job], backend.now)
    batch = await to_thread(client.batch, 1)
    await loop(batch, repr)
    for _ in range(2):
        await backend.settle(100 * DAY)
    await loop(batch, lambda result: result.save(tmp_path))
    assert ((tmp_path / f"all_0/host_{host}/score").read_bytes(), await fetched()) == (b"42", 1)


async def test_an_assimilators_call_is_on_record_only_after_a_sync(backend, connection, project, monkeypatch):
    (project.folder / "science.py").write_text("def take(result):\n    open('taken', 'w').close()\n")
    [job] = await add_jobs(
        connection, await add_app(connection, handling=Handling(assimilator="science:take"))
    )
    was_taken = []
    monkeypatch.setattr(os, "sync", lambda: was_taken.append((project.folder / "taken").exists()))
    await backend.run(job, *await backend.add_hosts(1))
    assert (was_taken, await connection.fetchval("SELECT count(*) FROM chore")) == ([True], 0)


async def test_fetch_replaces_a_file_only_when_told_to(batch, backend, musterd, fetched):
    mine = Path("here/j_1/score")
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"x")
    assert f"such as {mine}" in await musterd.refused("fetch", "here")
    assert (mine.read_bytes(), Path("here/j_2/score").read_bytes(), await fetched()) == (b"x", b"3", 1)
    assert (await musterd.json("fetch", "here", "--overwrite"))["copied"] == 1
    assert (mine.read_bytes(), await fetched()) == (b"2", 3)
    mine.write_bytes(b"edited")
    assert f"such as {mine}" in await musterd.refused("fetch", "here")
    assert mine.read_bytes() == b"edited"


@pytest.mark.parametrize("obstacle", ["file", "folder", "link"])
async def test_fetch_names_whatever_is_in_its_way(batch, musterd, fetched, obstacle):
    path = Path("here/j_0" if obstacle == "file" else "here/j_0/score")
    path.parent.mkdir(parents=True)
    {"file": path.touch, "folder": path.mkdir, "link": lambda: path.symlink_to("unmounted")}[obstacle]()
    before = path.lstat().st_ino
    assert f"such as {path}:" in await musterd.refused("fetch", "here")
    assert (path.lstat().st_ino, await fetched()) == (before, 0)


async def test_two_jobs_of_one_name_do_not_overwrite_each_other(
    backend, connection, app, musterd, fetched, monkeypatch
):
    monkeypatch.setattr("musterd.steering.reads.refuse_shared_names", AsyncMock())  # as if one ended after it
    [host] = await backend.add_hosts(1)
    for owner in ("ann", "bob"):
        [job] = await add_jobs(connection, app, name="j", owner=owner)
        await backend.run(job, host, owner.encode(), MODEL)
    assert "such as here/j_0/score" in await musterd.refused("fetch", "here", "--overwrite")
    assert (Path("here/j_0/score").read_bytes(), await fetched()) == (b"ann", 1)


async def test_save_replaces_a_file_only_when_told_to(batch, fetched, tmp_path):
    mine = tmp_path / "j_0/model"
    mine.parent.mkdir()
    mine.write_bytes(b"mine")
    with pytest.raises(MusterdError, match=f"{mine} exists"):
        await loop(batch, lambda result: result.save(tmp_path))
    assert (mine.read_bytes(), await fetched()) == (b"mine", 0)
    await loop(batch, lambda result: result.save(tmp_path, overwrite=True))
    await loop(batch, lambda result: result.save(tmp_path))  # equal files are no conflict
    assert (mine.read_bytes(), await fetched()) == (MODEL, 3)


@pytest.fixture
async def many(client, backend, connection, app):
    """Enough to be saved as a group. The last job is cancelled, and one has a large output."""
    [host] = await backend.add_hosts(1)
    *jobs, last = await add_jobs(connection, app, 21, name="j", quorum=1)
    for job in jobs:
        await backend.report(await backend.send(job, host), b"%d" % job, MODEL if job == 5 else b"model")
    await backend.settle()
    await cancel_jobs(connection, [last], backend.now)
    return await to_thread(client.batch, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="others sync each file")
@pytest.mark.parametrize("way", ["fetch", "save"])
async def test_a_group_shares_one_sync_before_it_gets_its_names(
    many, musterd, fetched, synced, tmp_path, monkeypatch, way
):
    folder, at_syncs, sync = tmp_path / "here", [], saving.sync_file_system

    def record(path):
        at_syncs.append((list(folder.glob("j_*")), {each.stat().st_ino for each in folder.rglob("*")}))
        sync(path)

    monkeypatch.setattr(saving, "sync_file_system", record)
    if way == "fetch":
        assert (await musterd.json("fetch", folder))["copied"] == 40
    else:
        assert [(one.name, one.state) for one in await to_thread(many.save, folder)] == [
            ("j_20", "cancelled")
        ]
    expected = {f"j_{n}/score": b"%d" % (n + 1) for n in range(20)}
    expected |= {f"j_{n}/model": MODEL if n == 4 else b"model" for n in range(20)}
    assert {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("*/*")} == expected
    [(named, together)] = at_syncs
    assert not named and await fetched() == 21 and len(synced) < 8
    assert {path.stat().st_ino for path in (tmp_path, folder, *folder.rglob("*"))} <= together | synced


async def test_a_group_replaces_no_file_and_saves_no_damaged_one(many, connection, fetched, tmp_path):
    mine = tmp_path / "here/j_3/score"
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"mine")
    await connection.execute("UPDATE upload SET content = 'xx' WHERE job_id = 12 AND number = 0")
    with pytest.raises(MusterdError, match=f"{mine} exists"):
        await to_thread(many.save, tmp_path / "here")
    assert mine.read_bytes() == b"mine"
    with pytest.raises(MusterdError, match="score of job 12 is missing or damaged"):
        await to_thread(many.save, tmp_path / "here", overwrite=True)
    assert (mine.read_bytes(), (tmp_path / "here/j_11/score").exists(), await fetched()) == (b"4", False, 0)


async def test_a_page_ends_where_its_small_outputs_fill_it(many, http, monkeypatch):
    monkeypatch.setattr("musterd.web.api.following._INLINE_BYTES_PER_PAGE", 20)
    page = await (await http.get("/api/v1/batches/1/results")).json()
    assert (len(page["results"]), page["next"]) == (3, 3)
    assert all(output["content"] for result in page["results"] for output in result["outputs"])


async def test_a_local_error_is_no_outage(batch, client, fetched, tmp_path, monkeypatch):
    result = await to_thread(next, batch.results())
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("it tried again"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(MODEL) // 4, limits[1]))  # writes fail as on a full disk
    try:
        failure = await to_thread(pytest.raises, OSError, result.save, tmp_path / "here")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(tmp_path / "here/j_0/model"))
    assert [path.name for path in (tmp_path / "here/j_0").iterdir()] == ["score"]
    assert (await to_thread(result.read, "model"), await fetched()) == (MODEL, 0)
