"""A service that deletes only one object at a time, and takes a missing one for an error."""

import asyncio
import io

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from musterd.files.open import open_files
from musterd.files.store import OutputKey


async def test_files_are_stored_and_deleted(project, seaweed, configure, tmp_path):
    held = set()

    async def relay(request):
        if "delete" in request.query:
            return web.Response(status=501, text="<Error><Code>NotImplemented</Code></Error>")
        if request.method == "PUT":
            held.add(request.path)
        elif request.method == "DELETE":
            if request.path not in held:
                return web.Response(status=404, text="<Error><Code>NoSuchKey</Code></Error>")
            held.remove(request.path)
        url, body = URL(seaweed.endpoint + request.raw_path, encoded=True), await request.read()
        async with session.request(request.method, url, headers=request.headers, data=body) as answer:
            return web.Response(status=answer.status, headers=answer.headers, body=await answer.read())

    def use(files):
        files.check()
        name = files.add_input(io.BytesIO(b"input")).name
        (tmp_path / "output").write_text("output")
        keys = [OutputKey(job, 0, 0) for job in range(40)]
        for key in keys[1::2]:
            files.import_output(key, tmp_path / "output")
        assert len(held) == 21
        files.delete_outputs(keys)
        assert files.delete_input(name) and not any(map(files.stat, [name, *keys]))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", relay)
    async with aiohttp.ClientSession(auto_decompress=False) as session, TestServer(app) as server:
        settings = seaweed.settings() | {"s3_endpoint": f"http://127.0.0.1:{server.port}"}
        await asyncio.to_thread(use, open_files(configure(project, **settings)))
    assert not held
