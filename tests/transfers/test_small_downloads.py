"""Downloads of the inputs that are stored in the database."""

import asyncio
from http import HTTPStatus

import pytest

from musterd.boinc.workunits import file_infos
from musterd.files.small_inputs import add_upload
from musterd.model.small_inputs import small_input
from musterd.transfers import input_cache

CONTENT = bytes(range(256)) * 4


@pytest.fixture
def store(connection):
    async def store(*contents):
        files = [small_input(content) for content in contents]
        for file in files:
            await add_upload(connection, file, 0)
        return files

    return store


@pytest.fixture
def reads(monkeypatch):
    """How many names each statement has asked for."""
    counts, read = [], input_cache.read_contents
    monkeypatch.setattr(
        input_cache,
        "read_contents",
        lambda connection, names: counts.append(len(names)) or read(connection, names),
    )
    return counts


async def test_ranges_conditions_and_head(either, store):
    [file] = await store(CONTENT)
    path, tag = f"/download/{file.name}", f'"{file.name}"'
    for headers, status, body in [
        ({}, 200, CONTENT),
        ({"Range": "bytes=1000-"}, 206, CONTENT[1000:]),
        ({"Range": "bytes=-5", "If-Range": tag}, 206, CONTENT[-5:]),
        ({"Range": "bytes=1-2", "If-Range": '"other"'}, 200, CONTENT),
        ({"Range": "bytes=1024-"}, 416, b""),
        ({"Range": "lines=1-"}, 416, b""),
        ({"If-None-Match": tag}, 304, b""),
        ({"If-None-Match": '"other"', "If-Match": tag}, 200, CONTENT),
        ({"If-Match": '"other"'}, 412, b""),
    ]:
        response = await either.get(path, headers=headers)
        assert (response.status, await response.read()) == (status, body), headers
    response = await either.head(path)
    assert (response.content_length, response.headers["ETag"], await response.read()) == (1024, tag, b"")
    assert (await either.get(path)).headers["X-Content-Type-Options"] == "nosniff"


async def test_only_a_missing_input_is_a_permanent_failure(either, store, connection, monkeypatch):
    [file] = await store(b"")
    monkeypatch.setattr(input_cache, "DATABASE_SECONDS", 0.2)
    async with connection.transaction():
        await connection.execute("LOCK small_input")
        response = await either.get(f"/download/{file.name}")
    assert (response.status, response.headers.get("Cache-Control")) == (503, None)
    monkeypatch.undo()
    response = await either.get(f"/download/{file.name}")
    assert (response.status, await response.read()) == (200, b"")
    assert (await either.get(f"/download/{small_input(b'absent').name}")).status == 404


async def test_one_bare_connection_serves_read_and_cached_inputs(front, store, reads):
    files = await store(b"", CONTENT, CONTENT * 64)
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    for file in files * 2:
        writer.write(b"GET /download/%b HTTP/1.1\r\nHost: x\r\n\r\n" % file.name.encode())
        assert b"Content-Length: %d\r\n" % file.nbytes in await reader.readuntil(b"\r\n\r\n")
        assert await reader.readexactly(file.nbytes) == file.content
    writer.close()
    assert (front.handed_over, reads) == ([], [1, 1, 1])


async def test_concurrent_downloads_share_a_statement(services, store, reads):
    files = await store(*(b"%d" % number for number in range(20)))
    names = [file.name for file in [*files, *files, small_input(b"absent")]]
    answers = await asyncio.gather(*map(services.input_cache.get, names))
    assert answers == [*[file.content for file in files] * 2, HTTPStatus.NOT_FOUND]
    assert reads == [21]


async def test_the_inputs_of_replies_are_read_ahead(services, store, reads):
    cache, files = services.input_cache, await store(b"one", b"two", b"three")
    for file in files:
        cache.read_ahead(file_infos([file]).replace(b"\0", b"http://project/"))
    await cache.get(files[0].name)
    assert ([cache.cached(file.name) for file in files], reads) == ([b"one", b"two", b"three"], [3])


async def test_the_cache_is_bounded_in_size_and_time(services, store, monkeypatch):
    monkeypatch.setattr(input_cache, "CACHE_BYTES", 5000)
    cache, files = services.input_cache, await store(*(bytes([number]) * 1000 for number in range(10)))
    for file in files[:6]:
        await cache.get(file.name)
    assert [bool(cache.cached(file.name)) for file in files[:6]] == [False] * 2 + [True] * 4
    monkeypatch.setattr(input_cache, "CACHE_SECONDS", 0.01)
    await cache.get(files[6].name)
    async with asyncio.timeout(30):
        while any(cache.cached(file.name) for file in files):
            await services.pool.execute("SELECT pg_sleep(0.01)")
