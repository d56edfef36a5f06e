"""Fixtures that every test may use. Those named `module_...` are shared by the tests of one file."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from musterd.db.connections import connect, open_pool
from musterd.db.embedded import EmbeddedPostgres
from musterd.project.folder import Project
from tests.support.commands import Cli, Server
from tests.support.postgres import Databases

pytest_plugins = [f"tests.fixtures.{name}" for name in ("commands", "dispatch", "routes", "storage")]

# These mostly wait for a stock client or a lease, so they start first and run beside all the others.
LONG_FILES = (
    "test_live.py",
    "test_files_on_stock_clients.py",
    "test_stock_client.py",
    "test_several_servers.py",
    "test_stock_client_roles.py",
    "test_ordinary_programs.py",
    "test_random_faults.py",
    "test_example.py",
    "test_first_project.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG_FILES)


@pytest.fixture(scope="session")
def databases(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    if dsn := os.environ.get("MUSTERD_TEST_DATABASE"):  # a superuser's, to try another PostgreSQL
        yield Databases(dsn, folder)
    else:
        with EmbeddedPostgres(folder / "postgres") as server:
            yield Databases(server.dsn, folder)


@pytest.fixture(scope="session")
def new_project(databases, tmp_path_factory):
    """`with new_project() as project` gives a project on a database of its own."""

    @contextmanager
    def make():
        with databases.fresh() as dsn:
            yield Project.create(tmp_path_factory.mktemp("project"), name="Test", database=dsn)

    return make


@contextmanager
def _servers(project):
    with ExitStack() as stack:
        yield lambda *flags, **settings: stack.enter_context(Server(project.folder, *flags, **settings))


@pytest.fixture
def project(new_project):
    with new_project() as project:
        yield project


@pytest.fixture
async def connection(project):
    async with connect(project) as connection:
        yield connection


@pytest.fixture
async def pool(project):
    async with open_pool(project, 4) as pool:
        yield pool


@pytest.fixture
def cli(project):
    return Cli(project.folder)


@pytest.fixture
def serve(project):
    """`serve("--no-backend", daily_result_quota=5)` starts a `Server`, which stops with the test."""
    with _servers(project) as start:
        yield start


@pytest.fixture(scope="module")
def module_project(new_project):
    with new_project() as project:
        yield project


@pytest.fixture(scope="module")
def module_cli(module_project):
    return Cli(module_project.folder)


@pytest.fixture(scope="module")
def module_serve(module_project):
    with _servers(module_project) as start:
        yield start
