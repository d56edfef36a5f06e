"""One behaviour in a shared folder and in a bucket. `here` and `there` are two machines."""

import hashlib
import io
import random
import time
from contextlib import closing
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.files.store import MAX_VERSIONS, OutputKey, TooManyVersions, UploadGap
from musterd.project.folder import Project
from musterd.web.routes import downloads
from musterd.web.services import SERVICES, Services
from tests.support.seaweed import ACCESS_KEY, SECRET_KEY, free_ports

KEY = OutputKey(7, 1, 0)
CONTENT = random.Random(1).randbytes(11 * 2**20)  # three parts


@pytest.fixture(params=["folder", "bucket"])
def stores(request, project, configure, tmp_path):
    if request.param == "bucket":
        project = request.getfixturevalue("in_bucket")
    else:
        (tmp_path / "shared").mkdir()
        project = configure(project, storage=str(tmp_path / "shared"))
    return open_files(project), open_files(replace(project, folder=tmp_path / "there"))


def break_off(files, start, stop, content=CONTENT):
    with closing(files.start_upload(KEY, start, len(content))) as upload:
        upload.write(content[start:stop])


def finish(files, start, content=CONTENT, publish=True):
    with closing(files.start_upload(KEY, start, len(content))) as upload:
        md5 = upload.seal(content[start:])
        upload.stage()
        if publish:
            upload.publish()
    return md5


def serving(project, files):
    app = web.Application()
    app[SERVICES] = Services(project, None, time.time, files, None)
    app.add_routes(downloads.routes)
    return TestClient(TestServer(app))


def test_an_upload_goes_on_at_another_machine(stores):
    here, there = stores
    break_off(here, 0, 9000, bytes(len(CONTENT)))  # of an earlier run
    break_off(there, 0, 5000)
    assert here.held_bytes(KEY) == 5000
    break_off(here, 4000, 6_000_000)
    assert (there.held_bytes(KEY), there.versions(KEY)) == (6_000_000, {})
    with pytest.raises(UploadGap):
        there.start_upload(KEY, 6_000_001, len(CONTENT))
    assert finish(there, 6_000_000) == hashlib.md5(CONTENT).hexdigest()
    assert here.held_bytes(KEY) == len(CONTENT)
    with here.on_disk([KEY, OutputKey(8, 0, 0)]) as local:
        [path] = map(local.path, local.versions(KEY))
        assert path.read_bytes() == CONTENT
        assert not local.versions(OutputKey(8, 0, 0))
    assert path.exists() == here.is_local
    here.delete_outputs([KEY, OutputKey(8, 0, 0)])
    assert (there.held_bytes(KEY), there.versions(KEY)) == (0, {})


@pytest.mark.parametrize("nbytes", [0, 100, len(CONTENT)])
def test_an_upload_is_seen_only_once_published(stores, nbytes):
    here, there = stores
    finish(here, 0, CONTENT[:nbytes], publish=False)
    assert (there.held_bytes(KEY), there.versions(KEY)) == (0, {})
    finish(here, 0, CONTENT[:nbytes])
    [(key, stored)] = there.versions(KEY).items()
    assert (stored.nbytes, there.read(key, 0, nbytes)) == (nbytes, CONTENT[:nbytes])


def test_further_uploads_replace_nothing_and_are_bounded(stores):
    here, there = stores
    contents = []
    with pytest.raises(TooManyVersions):
        for size in range(1, MAX_VERSIONS + 3):
            for _ in range(2):  # a repeat adds nothing
                finish(here, 0, CONTENT[:size])
            contents.append(CONTENT[:size])
            assert there.held_bytes(KEY) == size
    assert [there.read(key, 0, stored.nbytes) for key, stored in there.versions(KEY).items()] == contents
    there.delete_outputs([KEY])
    assert here.versions(KEY) == {}


def test_only_what_is_old_is_deleted(stores):
    here, there = stores
    started = time.time() - 0.05
    name = here.add_input(io.BytesIO(b"input")).name
    break_off(here, 0, 5000)
    assert list(there.input_names()) == [name]
    there.sweep(started - 10)
    assert not there.delete_input(name, started)
    assert (here.held_bytes(KEY), here.stat(name).nbytes) == (5000, 5)
    there.sweep(started + 600)
    assert there.delete_input(name, started + 600)
    assert (here.held_bytes(KEY), here.stat(name)) == (0, None)


async def test_downloads_whole_and_in_ranges(project, stores):
    here, there = stores
    path = "/download/" + here.add_program(io.BytesIO(CONTENT), "program.exe").name
    async with serving(project, there) as http:
        assert await (await http.get(path)).read() == CONTENT
        assert (await http.head(path)).content_length == len(CONTENT)
        for asked, part in (("9000000-", CONTENT[9000000:]), ("5-9", CONTENT[5:10]), ("-3", CONTENT[-3:])):
            response = await http.get(path, headers={"Range": f"bytes={asked}"})
            assert (response.status, await response.read() == part) == (206, True)
        for asked in (f"bytes={len(CONTENT)}-", "pages=1"):
            assert (await http.get(path, headers={"Range": asked})).status == 416
        empty = await http.get("/download/" + here.add_input(io.BytesIO()).name)
        assert (empty.status, await empty.read()) == (200, b"")
        for name in ("in_" + "0" * 40, "..%2Fupload%2F000%2F7_1_0"):
            assert (await http.get("/download/" + name)).status == 404


async def test_a_bucket_that_is_gone_fails_no_task(in_bucket):
    gone = Project.open(in_bucket.folder, ["storage=s3://deleted-bucket"])
    async with serving(gone, open_files(gone)) as http:
        assert (await http.get("/download/in_" + "0" * 40)).status == 503


async def test_a_bucket_that_is_away_fails_no_task(in_bucket):
    away = Project.open(in_bucket.folder, [f"s3_endpoint=http://127.0.0.1:{free_ports(1)[0]}"])
    async with serving(away, open_files(away)) as http:
        assert (await http.get("/download/in_" + "0" * 40)).status == 503


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("s3_secret_access_key=wrong-secret", "SignatureDoesNotMatch"),
        ("s3_secret_access_key=", "needs credentials"),
        ("storage=/no/such/folder", "mount it"),
    ],
)
def test_serve_refuses_storage_that_it_cannot_use(in_bucket, cli, setting, cause):
    line = cli.refused("serve", "--port", "0", "--set", setting)
    assert cause in line
    assert not any(secret in line for secret in (ACCESS_KEY, SECRET_KEY, "wrong-secret"))


def test_credentials_come_from_the_environment_or_not_at_all(in_bucket, monkeypatch):
    bare = Project.open(in_bucket.folder, ["s3_access_key_id=", "s3_secret_access_key="])
    with pytest.raises(MusterdError, match="s3_instance_credentials"):
        open_files(bare)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    files = open_files(bare)
    assert files.stat(files.add_input(io.BytesIO(b"input")).name).nbytes == 5


@pytest.mark.parametrize("setting", ["storage=gs://x", "storage=s3://", "storage=S3://x", "s3_endpoint=x:9"])
def test_bad_settings_are_refused(project, setting):
    with pytest.raises(MusterdError, match="it must be"):
        Project.open(project.folder, [setting])
