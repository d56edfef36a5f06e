"""Every name that the manual of a release showed still exists."""

import inspect
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

import musterd
from docs.generate import all_commands
from musterd.accounts.api_tokens import add_token
from musterd.settings.loader import ALIASES, SETTINGS
from musterd.settings.server import ServerSettings
from musterd.web.routing import mount
from tests.support.catalog import add_app, add_jobs
from tests.support.web import eventually, fetch

NAMES = tomllib.loads(Path(__file__).with_name("names-0.1.0.toml").read_text())


def test_commands_and_flags():
    commands = dict(all_commands())
    for path, flags in NAMES["commands"].items():
        found = {flag for each in commands[path].params for flag in (*each.opts, *each.secondary_opts)}
        assert set(flags.split()) <= found, path


def test_settings():
    assert set(NAMES["settings"].split()) <= {*SETTINGS, *ALIASES}


async def test_routes():
    app = web.Application()
    mount(app, ServerSettings())
    for route in NAMES["routes"].split():
        match = await app.router.resolve(make_mocked_request(*route.split(":")))
        assert match.http_exception is None, route


async def test_metrics(project, connection, serve):
    token = await add_token(connection, "prometheus", None, 0)
    await add_jobs(connection, await add_app(connection), 1)
    server = serve("--workers", 1, "--no-backend")

    async def is_ready():
        return (await fetch(f"{server.url}readyz")).status == 200

    await eventually(is_ready)
    text = (await fetch(f"{server.url}metrics", token)).text
    assert [name for name in NAMES["metrics"].split() if f"# TYPE {name} " not in text] == []


@pytest.mark.parametrize("name", NAMES["python"])
def test_python_names(name):
    kind = getattr(musterd, name)
    set_by_init = kind.__init__.__code__.co_names if inspect.isfunction(kind.__init__) else ()
    assert set(NAMES["python"][name].split()) <= {*dir(kind), *set_by_init}


@pytest.mark.parametrize("name", NAMES["keywords"])
def test_python_keywords(name):
    assert set(NAMES["keywords"][name].split()) <= set(
        inspect.signature(attrgetter(name)(musterd)).parameters
    )
