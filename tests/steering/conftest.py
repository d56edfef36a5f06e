from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from musterd import Client
from musterd.accounts.api_tokens import add_token
from musterd.model.jobs import OutputFile
from musterd.project.keys import Keys
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
from tests.fixtures.commands import QuickCli
from tests.support.catalog import add_app


@pytest.fixture
async def app(connection):
    return await add_app(connection, outputs=(OutputFile(open_name="out"),))


@pytest.fixture
async def server(project, pool, connection, backend):
    """The API in this process. `tokens` has the operator's, ann's and bob's."""
    site, keys = web.Application(), Keys.load(project.keys_folder)
    site[SERVICES] = Services(project, pool, lambda: backend.now, backend.files, keys)
    site.add_routes(api.routes)
    owners = {"operator": None, "ann": "ann", "bob": "bob"}
    tokens = {name: await add_token(connection, name, owner, 0) for name, owner in owners.items()}
    async with TestServer(site) as running:
        yield SimpleNamespace(url=str(running.make_url("/")), tokens=tokens)


@pytest.fixture
def client(server):
    with Client(server.url, server.tokens["ann"], patience=1) as client:
        yield client


@pytest.fixture
def local(project, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return QuickCli(capsys, "-C", project.folder)


@pytest.fixture
def remote(server, capsys, tmp_path, monkeypatch):
    """With the operator's token, in a folder that is no project."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTERD_TOKEN", server.tokens["operator"])
    return QuickCli(capsys, "--server", server.url)


@pytest.fixture(params=["local", "remote"])
def run(request, local, remote):
    return local if request.param == "local" else remote
