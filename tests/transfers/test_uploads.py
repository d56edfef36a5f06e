import asyncio
import errno
import io
import os
import random
import re
import shutil
import tracemalloc
from itertools import starmap
from pathlib import Path
from types import SimpleNamespace

import pytest

from musterd.boinc.signing import upload_certificate
from musterd.boinc.uploads import MAX_HEADER_BYTES, parse_header, parse_whole_upload, split_header
from musterd.files.store import MAX_VERSIONS, FolderUpload, OutputKey
from musterd.fsync import WriteBack
from musterd.model.jobs import upload_name
from musterd.server.http import transfers
from musterd.transfers import commit_uploads
from musterd.transfers.add_uploads import NewUpload
from tests.support.uploads import size_query, stored_uploads, upload_body
from tests.support.web import eventually

JOB = 2**32 + 5
KEY = OutputKey(JOB, 1, 0)
NAME = upload_name("my_job_1", JOB, 0)
LIMIT = 10**8
CONTENT = b"<data>\n</file_upload>\0" + random.Random(1).randbytes(600_000)
DONE, TRANSIENT, PERMANENT = 0, 1, -1
IS_WAITING = "SELECT true FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
HOLD_COMMITS = """
CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON upload INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();
SELECT pg_advisory_lock(1)
"""

of_both_sizes = pytest.mark.parametrize("content", [b"small", CONTENT], ids=["small", "streamed"])


class Host:
    def __init__(self, http, services):
        self.http, self.services = http, services
        self.path = services.files.path(KEY)

    def certificate(self, name=NAME, limit=LIMIT):
        return upload_certificate(self.services.keys.upload_secret, name.encode(), limit).decode()

    def body(self, content=CONTENT, name=NAME, limit=LIMIT, **fields):
        return upload_body(name, self.certificate(name, limit), limit, content, **fields)

    async def ask(self, body, tag, **options):
        response = await self.http.post("/file_upload_handler", data=body, **options)
        assert response.status == 200
        return int(re.search(f"<{tag}>(.*)</{tag}>", await response.text())[1])

    async def post(self, body, **options):
        return await self.ask(body, "status", **options)

    async def held(self):
        return await self.ask(size_query(NAME), "file_size")

    async def start_and_stall(self, body, sent):
        """Returns the upload's task, once its first bytes are stored, and the event that lets it go on."""
        go_on = asyncio.Event()

        async def parts():
            yield body[:sent]
            await go_on.wait()
            yield body[sent:]

        task = asyncio.create_task(self.post(parts(), headers={"Content-Length": str(len(body))}))
        while not await self.held():
            await asyncio.sleep(0.01)
        return task, go_on

    def stored(self):
        return [path for path in self.services.project.files_folder.rglob("*") if path.is_file()]

    async def uploads(self):
        return await stored_uploads(self.services.pool, self.services.files, JOB, 1)

    async def report(self):
        await self.services.pool.execute("DELETE FROM running_task")


@pytest.fixture
async def running(pool):
    await pool.execute(
        """
        INSERT INTO running_task (job_id, replica, name, host_id, user_id, line_id, version_id,
                                  sent_at, deadline, peak_flops, estimate)
        VALUES ($1, 1, 'my_job_1', 1, 1, 1, 1, 0, 0, 0, 0)
        """,
        JOB,
    )


@pytest.fixture
def host(either, services, running):
    return Host(either, services)


async def test_stores_a_file_and_its_corrections_until_the_report(host):
    assert await host.held() == 0
    for content in b"", CONTENT, b"again":
        assert await host.post(host.body(content), expect100=True) == DONE
        assert await host.held() == len(content)
    await host.report()
    assert await host.post(host.body()) == PERMANENT
    assert await host.post(host.body(b"small")) == PERMANENT
    assert await host.held() == 0
    assert await host.uploads() == [b"", b"again", CONTENT]
    assert host.stored() == [host.path]


@of_both_sizes
async def test_a_repeated_upload_is_stored_once(host, content):
    assert [await host.post(host.body(content)) for _ in range(MAX_VERSIONS + 2)] == [DONE] * (
        MAX_VERSIONS + 2
    )
    assert await host.uploads() == [content]


async def test_a_host_that_resumes_after_a_small_upload_starts_over(host):
    assert await host.post(host.body(CONTENT[:10_000])) == DONE
    assert await host.post(host.body(offset=await host.held())) == TRANSIENT
    assert await host.held() == 0


@of_both_sizes
async def test_a_host_cannot_fill_the_storage_with_corrections(host, content):
    answers = [await host.post(host.body(content + b"%d" % number)) for number in range(MAX_VERSIONS + 2)]
    assert answers == [DONE] * (MAX_VERSIONS + 1) + [PERMANENT]
    assert len(await host.uploads()) == MAX_VERSIONS + 1


async def test_file_and_folder_are_synced_before_the_answer(host, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.append(os.fstat(fd).st_ino)))
    assert await host.post(host.body()) == DONE
    assert host.path.parent.stat().st_ino in synced[synced.index(host.path.stat().st_ino) :]


async def test_resumes_a_cut_upload(host):
    assert await host.post(host.body()[:-1000]) == TRANSIENT
    assert not host.path.exists()
    offset = await host.held()
    assert offset == len(CONTENT) - 1000
    assert await host.post(host.body(offset=offset + 1)) == TRANSIENT
    assert await host.post(host.body(offset=offset)) == DONE
    assert host.path.read_bytes() == CONTENT


async def test_a_resumption_of_other_bytes_starts_over(host):
    await host.post(host.body(bytes(len(CONTENT)))[:-1000])
    assert await host.post(host.body(offset=await host.held())) == TRANSIENT
    assert await host.held() == 0


async def test_refusals_store_nothing(host):
    refused = {
        "forged certificate": upload_body(NAME, "0" * 32, LIMIT, CONTENT),
        "no certificate": upload_body(NAME, "", LIMIT, CONTENT),
        "another file's certificate": upload_body(NAME, host.certificate(NAME[:-1] + "1"), LIMIT, CONTENT),
        "raised limit": upload_body(NAME, host.certificate(limit=10), LIMIT, CONTENT),
        "wrong MD5": host.body(md5_cksum="0" * 32),
        "wrong MD5 of a small file": host.body(b"small", md5_cksum="0" * 32),
        "a small file's forged certificate": upload_body(NAME, "0" * 32, LIMIT, b"small"),
        "a small file over its limit": host.body(b"small", limit=4),
        "a small file of another task": host.body(b"small", name=f"x{NAME}"),
        "over its limit": host.body(limit=len(CONTENT) - 1),
        "longer than it says": host.body(b"12345", limit=5) + b"6",
        "negative size": host.body(nbytes=-1),
        "offset past the end": host.body(b"1", offset=2),
        "path upwards": host.body(name=f"../../{NAME}"),
        "absolute path": host.body(name=f"{host.path.parent}/{NAME}"),
        "another task's name": host.body(name=f"x{NAME}"),
        "long header": b" " * MAX_HEADER_BYTES + host.body(),
        "path in a size query": size_query("../keys/upload_secret"),
    }
    for case, body in refused.items():
        assert await host.post(body) == PERMANENT, case
        assert not any(path.stat().st_size for path in host.stored()), case
    assert await host.uploads() == []
    assert await host.post(b"\xff garbage") == TRANSIENT


async def test_concurrent_uploads_of_one_file_are_kept_apart(host):
    first, go_on = await host.start_and_stall(host.body(), 100_000)
    assert await host.post(host.body(CONTENT[::-1])) == TRANSIENT
    go_on.set()
    assert await first == DONE
    assert host.path.read_bytes() == CONTENT


async def test_an_upload_that_outlasts_its_report_changes_nothing(host):
    upload, go_on = await host.start_and_stall(host.body(), 100_000)
    await host.report()
    go_on.set()
    assert await upload == PERMANENT
    assert host.stored() == []


async def test_a_small_upload_is_answered_after_its_commit_and_before_its_report(host, connection):
    await connection.execute(HOLD_COMMITS)
    upload = asyncio.create_task(host.post(host.body(b"small")))
    await eventually(lambda: connection.fetchval(IS_WAITING))
    assert not upload.done()
    assert not await connection.fetchval("SELECT true FROM running_task FOR UPDATE SKIP LOCKED")
    await connection.execute("SELECT pg_advisory_unlock(1)")
    assert (await upload, await host.uploads()) == (DONE, [b"small"])


async def test_publishing_holds_no_connection(host, monkeypatch):
    pool, publish, in_use = host.services.pool, FolderUpload.publish, []
    monkeypatch.setattr(
        FolderUpload,
        "publish",
        lambda upload: (in_use.append(pool.get_size() - pool.get_idle_size()), publish(upload)),
    )
    assert (await host.post(host.body()), in_use) == (DONE, [0])


async def test_small_uploads_leave_room_on_the_databases_disk(host, monkeypatch):
    host.services.project.database_folder.mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=2**40, free=2**20))
        assert (await host.post(host.body(b"small")), await host.uploads()) == (TRANSIENT, [])
    assert await host.post(host.body(b"small")) == DONE


async def test_disk_trouble_is_transient_and_never_looks_like_a_whole_file(host, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "broken")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        assert await host.post(host.body()) == TRANSIENT
    assert await host.held() < len(CONTENT)
    too_big = shutil.disk_usage(host.services.project.folder).total
    assert await host.post(host.body(b"", limit=too_big, nbytes=too_big)) == TRANSIENT
    assert host.stored() == []
    assert await host.post(host.body()) == DONE


async def test_a_write_that_fails_midway_is_transient(host, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "broken")

    monkeypatch.setattr(WriteBack, "written_to", fail)
    assert (await host.post(host.body()), await host.uploads()) == (TRANSIENT, [])


async def test_a_database_outage_is_transient(host):
    await host.services.pool.close()
    assert await host.post(host.body()) == TRANSIENT
    assert await host.post(host.body(b"small")) == TRANSIENT
    assert await host.post(size_query(NAME)) == TRANSIENT
    assert host.stored() == []


async def test_uploads_share_a_commit_and_each_has_its_own_fate(services, pool, running, monkeypatch):
    def commit(task, number, content):
        return services.upload_committer.commit(NewUpload(JOB, 1, number, task, "md5", content, content))

    monkeypatch.setattr(commit_uploads, "LARGEST_GROUP", 4)
    uploads = [("my_job_1", number, b"first") for number in (3, 0, 2)]
    uploads += [("ended_1", 1, b"late"), ("my_job_1", 4, b"first"), ("my_job_1", 4, b"second")]
    assert await asyncio.gather(*starmap(commit, uploads)) == [True, True, True, False, True, True]
    commits = "SELECT array_agg(number ORDER BY number) FROM upload GROUP BY xmin::text ORDER BY 1"
    assert [row[0] for row in await pool.fetch(commits)] == [[0, 2, 3], [4], [4]]
    assert sorted(await stored_uploads(pool, services.files, JOB, 1, 4)) == [b"first", b"second"]


@pytest.mark.parametrize(("ending", "status"), [("COMMIT", PERMANENT), ("ROLLBACK", DONE)])
async def test_an_upload_waits_for_a_report_that_is_under_way(host, connection, ending, status):
    await connection.execute("BEGIN; DELETE FROM running_task")
    upload = asyncio.create_task(host.post(host.body(b"small")))
    while not (upload.done() or await connection.fetchval(IS_WAITING)):
        await asyncio.sleep(0.01)
    await connection.execute(ending)
    assert await upload == status
    assert await host.uploads() == [b"small"] * (status == DONE)


async def test_plain_uploads_never_reach_aiohttp(front, services, running):
    host = Host(front.client, services)
    for content in b"small", CONTENT:
        assert await host.post(host.body(content), expect100=True) == DONE
        assert await host.held() == len(content)
    assert not front.handed_over


@pytest.mark.parametrize("apart", [False, True], ids=["in one segment", "in several"])
async def test_a_small_upload_needs_no_task(front, services, running, monkeypatch, apart):
    monkeypatch.setattr(transfers, "answer_upload", None)
    host = Host(front.client, services)
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    for content in b"small", b"again":  # on one connection
        body = host.body(content)
        head = b"POST /file_upload_handler HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
        for part in [head, body[:50], body[50:]] if apart else [head + body]:
            writer.write(part)
            await host.uploads()  # lets the server read this part
        assert b"<status>0<" in await reader.readuntil(b"</data_server_reply>\n")
    writer.close()
    assert await host.uploads() == [b"small", b"again"]


def test_the_quick_parser_agrees_with_the_plain_one():
    stock, rng = (Path(__file__).parents[1] / "recordings/upload.txt").read_bytes(), random.Random(1)
    assert parse_whole_upload(stock)
    taken = 0
    for _ in range(5000):
        at = rng.randrange(len(stock))
        body = (
            stock[:at]
            + bytes(rng.choices(b"09a <>/\r\n\0", k=rng.randrange(3)))
            + stock[at + rng.randrange(3) :]
        )
        if quick := parse_whole_upload(body):
            text, content = split_header(body)
            assert quick == (parse_header(text), content) and quick[0].nbytes == len(content)
            taken += 1
    assert taken > 500


async def test_a_host_that_is_still_sending_hears_its_refusal(front, monkeypatch):
    monkeypatch.setattr(transfers, "LINGER_SECONDS", 600)
    body = upload_body(NAME, "forged", LIMIT, bytes(20 * 2**20))
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    writer.write(b"POST /project/file_upload_handler HTTP/1.1\r\nHost: x\r\n")
    writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    assert b"<status>-1</status>" in await reader.read()
    writer.close()


async def test_memory_does_not_grow_with_the_file(host):
    body = io.BytesIO(host.body(bytes(40 * 2**20)))
    headers = {"Content-Length": str(len(body.getvalue()))}

    async def parts():
        while part := body.read(2**16):
            yield part

    tracemalloc.start()
    try:
        assert await host.post(parts(), headers=headers) == DONE
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


async def test_an_output_cannot_be_downloaded(host):
    await host.post(host.body())
    relative = f"../upload/{host.path.parent.name}/{host.path.name}"
    for name in NAME, host.path.name, relative.replace("/", "%2F"), f"../{relative}".replace("/", "%2F"):
        assert (await host.http.get(f"/download/{name}")).status == 404


async def test_a_served_project_answers_expect_and_survives_a_dropped_upload(http, services, running, serve):
    host = Host(http, services)
    server, body = serve("--no-backend"), host.body()
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /file_upload_handler HTTP/1.1\r\nHost: a.b\r\nExpect: 100-continue\r\n")
    writer.write(b"Content-Length: %d\r\n\r\n" % len(body))
    assert await reader.readline() == b"HTTP/1.1 100 Continue\r\n"
    writer.write(body[:-1000])
    while await host.held() < len(CONTENT) - 1000:
        await asyncio.sleep(0.01)
    writer.transport.abort()
    while await host.post(host.body(offset=len(CONTENT) - 1000)) != DONE:  # until the worker has let go
        await asyncio.sleep(0.01)
    assert host.path.read_bytes() == CONTENT
    server.stop()
    assert "Traceback" not in server.log
