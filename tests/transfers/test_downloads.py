import asyncio
import errno
import hashlib
import io
import os
import time
from pathlib import Path

from musterd.files.store import FileStore, OutputKey

CONTENT = bytes(range(256)) * 4000


def request_for(name):
    return b"GET /download/%b HTTP/1.1\r\nHost: x\r\n\r\n" % name.encode()


async def test_serves_a_file_whole_and_from_an_offset(either, services):
    stored = services.files.add_program(io.BytesIO(CONTENT), "data.gz")
    response = await either.get(f"/download/{stored.name}")
    assert (await response.read(), response.headers.get("Content-Encoding")) == (CONTENT, None)
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    response = await either.get(f"/download/{stored.name}", headers={"Range": "bytes=1000-"})
    assert (response.status, await response.read()) == (206, CONTENT[1000:])


async def test_only_a_missing_file_is_a_permanent_failure(either, services, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EMFILE, "too many open files")

    stored = services.files.add_input(io.BytesIO(CONTENT))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", fail)
        patch.setattr(os, "open", fail)
        assert (await either.get(f"/download/{stored.name}")).status == 503
    services.files.delete_input(stored.name)
    assert (await either.get(f"/download/{stored.name}")).status == 404


async def test_one_bare_connection_serves_files_of_any_size(front, services):
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    for content in b"", b"small", CONTENT * 20, b"small again":
        writer.write(request_for(services.files.add_input(io.BytesIO(content)).name))
        assert b"Content-Length: %d\r\n" % len(content) in await reader.readuntil(b"\r\n\r\n")
        assert await reader.readexactly(len(content)) == content
    writer.close()
    assert not front.handed_over


async def test_pipelined_downloads_are_both_answered(front, services):
    names = [services.files.add_input(io.BytesIO(content)).name for content in (b"first!", b"second!")]
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    writer.write(b"".join(map(request_for, names)))
    assert b"first!" in await reader.readuntil(b"second!")
    writer.close()


async def test_a_file_that_shrinks_ends_its_connection(front, services):
    stored = services.files.add_input(io.BytesIO(CONTENT * 60))  # more than the kernel buffers
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    writer.write(request_for(stored.name))
    await reader.readuntil(b"\r\n\r\n")
    os.truncate(services.files.path(stored.name), 0)
    assert len(await reader.read()) < stored.nbytes
    writer.close()


def test_inputs_are_stored_by_content_and_apart_from_programs(tmp_path):
    files = FileStore(tmp_path)
    one, same = files.add_input(io.BytesIO(CONTENT), "a"), files.add_input(io.BytesIO(CONTENT), "b")
    other, program = files.add_input(io.BytesIO(b"other"), "a"), files.add_program(io.BytesIO(CONTENT), "a")
    assert (one.nbytes, one.md5) == (len(CONTENT), hashlib.md5(CONTENT).hexdigest())
    assert one.name == same.name
    assert len({one.name, other.name, program.name}) == 3
    assert not files.delete_input(one.name, added_before=time.time() - 1000)
    assert files.delete_input(one.name)
    assert not files.path(one.name).exists()
    assert files.path(program.name).read_bytes() == CONTENT


def test_a_sweep_removes_only_old_partial_files(tmp_path):
    files, key = FileStore(tmp_path), OutputKey(1, 0, 0)
    upload = files.start_upload(key, 0, 10)
    upload.write(b"12345")
    upload.close()
    files.sweep(written_before=time.time() - 1000)
    assert files.held_bytes(key) == 5
    files.sweep(written_before=time.time() + 1000)
    assert files.held_bytes(key) == 0
