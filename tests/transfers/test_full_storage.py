"""While uploads cannot be stored, the operator is told, and no job with outputs is sent."""

import re
import shutil
import socket
import time
from contextlib import contextmanager

import pytest

from musterd.accounts.api_tokens import add_token
from musterd.model.jobs import OutputFile, Target
from tests.faults.disk import Disk
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import batches, known_host, said
from tests.support.scheduler import open_site
from tests.support.uploads import upload_body
from tests.support.web import eventually, fetch, new_host, scrape

OUTPUTS = (OutputFile(open_name="out", max_nbytes=10**12),)
WHY = "cannot store files"
FAULT = (
    "INSERT INTO storage_fault VALUES ('other', '1', 'No space left', 0, extract(epoch FROM now()) - $1::int)"
)


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path, 64) as disk:
        if not disk.is_mounted:
            pytest.skip("this user may not mount a file system")
        yield disk


@contextmanager
def blocked(folder):
    """Needs no mount, and stops root too."""
    (folder / "upload").touch()
    yield
    (folder / "upload").unlink()


async def faults_reach(server, token, count):
    async def check():
        return (await scrape(server, token))["storage_faults"] == count

    await eventually(check)


@pytest.mark.parametrize(("trouble", "words"), [("full", "No space left"), ("blocked", "Not a directory")])
async def test_work_with_outputs_stops_and_resumes(request, tmp_path, connection, serve, cli, trouble, words):
    disk = request.getfixturevalue("disk") if trouble == "full" else None
    folder = disk.path if disk else tmp_path
    token, app = await add_token(connection, "operator", None, 0), await add_app(connection)
    await add_jobs(connection, app, 300, name="with", outputs=OUTPUTS, now=time.time())
    await add_jobs(connection, app, 1, name="without", now=time.time())
    server = serve("--no-backend", storage=str(folder), shmem_work_items=50)
    host = await new_host(server, connection, "a@example.org")
    assert batches(await host.call(1)) == ["with"]
    with disk.filled() if disk else blocked(folder):
        await faults_reach(server, token, 1)
        assert batches(await host.call(3)) == ["without"]
        refused = await host.call(1)
        assert not refused.results and WHY in said(refused)
        assert (await scrape(server, token))["nothing_sent_total storage"] == 1
        for text in cli("status").stdout, (await fetch(f"{server.url}console/", token)).text:
            assert f"Cannot store uploads on {socket.gethostname()}" in text and words in text
        assert words in cli.json("status")["storage_faults"][0]["error"]
    await faults_reach(server, token, 0)
    assert batches(await host.call(1)) == ["with"]
    assert "Cannot store" not in cli("status").stdout


async def test_an_output_that_does_not_fit_counts_only_on_a_disk_that_is_nearly_full(disk, connection, serve):
    token = await add_token(connection, "operator", None, 0)
    await add_jobs(connection, await add_app(connection), 9, outputs=OUTPUTS, now=time.time())
    server = serve("--no-backend", storage=str(disk.path))
    host = await new_host(server, connection, "a@example.org")
    await host.call(1)
    name, certificate = upload_of(host.text.decode())

    async def is_put_off(nbytes):
        body = upload_body(name, certificate, 10**12, b"", nbytes=nbytes)
        return "cannot store" in (await fetch(f"{server.url}file_upload_handler", data=body)).text

    (disk.path / "ballast").write_bytes(bytes(shutil.disk_usage(disk.path).free - 3 * 2**20))
    assert (await host.call(1)).results
    assert await is_put_off(4 * 2**20)
    await faults_reach(server, token, 1)
    assert not (await host.call(1)).results
    assert await is_put_off(10**12)
    (disk.path / "ballast").unlink()
    await faults_reach(server, token, 0)
    assert (await host.call(1)).results


def upload_of(reply):
    info = next(part for part in reply.split("<file_info>") if "<xml_signature>" in part)
    return re.search("<name>(.*)</name>", info)[1], re.search(r"<xml_signature>\n([^<]*)", info)[1]


async def test_another_machines_fault_holds_back_new_work_but_not_lost_work(project, connection):
    app = await add_app(connection)
    await add_jobs(connection, app, 3, name="with", outputs=OUTPUTS)
    async with open_site(project) as site:
        host = await known_host(site)
        await host.call(1, lose_reply=True)
        await add_jobs(connection, app, outputs=OUTPUTS, target=Target.HOST, target_id=host.id)
        await connection.execute(FAULT, 0)
        assert "lost tasks again" in said(await host.call(1))
        refused = await host.call(1)
        assert not refused.results and WHY in said(refused)
        await connection.execute("DELETE FROM storage_fault")
        assert len((await host.call(3)).results) == 3


async def test_the_fault_of_a_machine_that_has_died_is_forgotten(connection, serve):
    await add_jobs(connection, await add_app(connection), outputs=OUTPUTS, now=time.time())
    await connection.execute(FAULT, 61)
    host = await new_host(serve("--no-backend"), connection, "a@example.org")
    await eventually(lambda: connection.fetchval("SELECT count(*) = 0 FROM storage_fault"))
    assert (await host.call(1)).results
