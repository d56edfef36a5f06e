from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from musterd.server.routes import accounts, downloads, master, uploads
from musterd.server.services import SERVICES, Services
from musterd.store.files import FileStore
from musterd.store.keys import Keys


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
