import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestClient, TestServer

from musterd.files.store import FileStore
from musterd.project.keys import Keys
from musterd.server.http.acceptor import Acceptor
from musterd.server.http.limits import ConnectionLimiter
from musterd.server.http.transfers import Transfers
from musterd.web.routes import accounts, downloads, master, uploads
from musterd.web.services import SERVICES, Services


@pytest.fixture
def clock():
    return SimpleNamespace(now=1_700_000_000.0)


@pytest.fixture
def services(project, pool, clock):
    files, keys = FileStore(project.files_folder), Keys.load(project.keys_folder)
    return Services(project, pool, lambda: clock.now, files, keys)


@pytest.fixture
async def http(services):
    """A client of the routes for hosts, served in this process."""
    app = web.Application()
    app[SERVICES] = services
    for module in accounts, downloads, master, uploads:
        app.add_routes(module.routes)
    async with TestClient(TestServer(app)) as client:
        yield client


@pytest.fixture
async def front(services, http):
    """The front of a worker in this process, with the routes of `http` behind it and no scheduler."""
    limiter, handed_over = ConnectionLimiter(), []
    fallback = limiter.transfers(http.server.runner.server)
    transfers = Transfers(services, limiter, ["", "/project"])
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    port, idle = listener.getsockname()[1], SimpleNamespace(lacks_room=lambda data: False)
    front = Acceptor(
        listener, idle, transfers, lambda: handed_over.append(1) or fallback(), services.master_url
    )
    serving = asyncio.create_task(front.serve())
    async with ClientSession(f"http://127.0.0.1:{port}") as client:
        yield SimpleNamespace(client=client, port=port, handed_over=handed_over)
    serving.cancel()
    await asyncio.wait([serving])
    await transfers.close(30)
    await front.drain(30)


@pytest.fixture(params=["aiohttp", "bare sockets"])
def either(request, http, front):
    """A client of each way to the files."""
    return http if request.param == "aiohttp" else front.client
