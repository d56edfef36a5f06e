import asyncio
from types import SimpleNamespace

import msgspec
import pytest
import typer.main
from aiohttp import web
from aiohttp.test_utils import TestServer

from musterd import Client, MusterdError
from musterd import cli as root
from musterd.accounts.api_tokens import add_token
from musterd.model.jobs import OutputFile
from musterd.project.keys import Keys
from musterd.web.routes import api
from musterd.web.services import SERVICES, Services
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


class Commands:
    """Runs commands in this process, each after the same first words."""

    def __init__(self, capsys, *first):
        self._capsys, self._first = capsys, first

    async def __call__(self, *arguments):
        self._capsys.readouterr()
        words = [*map(str, (*self._first, *arguments))]
        status = await asyncio.to_thread(typer.main.get_command(root._app).main, words, standalone_mode=False)
        out, err = self._capsys.readouterr()
        return SimpleNamespace(status=status or 0, out=out, err=err)

    async def json(self, *arguments):
        return msgspec.json.decode((await self(*arguments, "--json")).out)

    async def refused(self, *arguments):
        with pytest.raises(MusterdError) as refusal:
            await self(*arguments)
        return str(refusal.value)


@pytest.fixture
def local(project, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys, "-C", project.folder)


@pytest.fixture
def remote(server, capsys, tmp_path, monkeypatch):
    """With the operator's token, in a folder that is no project."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUSTERD_TOKEN", server.tokens["operator"])
    return Commands(capsys, "--server", server.url)


@pytest.fixture(params=["local", "remote"])
def run(request, local, remote):
    return local if request.param == "local" else remote
