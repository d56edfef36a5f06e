"""The tests of dispatch share one database, which is emptied for each: making one takes longer than most."""

from contextlib import AsyncExitStack

import pytest

from musterd.db.connections import connect
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE
from tests.support.scheduler import open_site

POLICIES = ("score", "array", "matchmaker")

_EMPTY = """
DO $$ DECLARE name text; BEGIN
    SET LOCAL session_replication_role = replica;
    FOR name IN SELECT tablename FROM pg_tables
        WHERE schemaname = current_schema() AND tablename <> ALL ('{%s}')
    LOOP EXECUTE format('DELETE FROM %%I', name); END LOOP;
END $$
"""
_KEPT = []
"""The tables in which migrations leave rows."""


@pytest.fixture(scope="session")
def shared_project(new_project):
    with new_project() as project:
        yield project


@pytest.fixture
async def db(shared_project):
    async with connect(shared_project) as connection:
        if not _KEPT:
            for (name,) in await connection.fetch(
                "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
            ):
                if await connection.fetchval(f"SELECT EXISTS (SELECT FROM {name})"):
                    _KEPT.append(name)
        await connection.execute(_EMPTY % ",".join(_KEPT))
        (shared_project.folder / PLAN_CLASS_FILE).unlink(missing_ok=True)
        yield connection


@pytest.fixture
async def start(shared_project, db):
    """`site = await start("setting=value", ...)`."""
    async with AsyncExitStack() as stack:
        yield lambda *overrides, **options: stack.enter_async_context(
            open_site(shared_project, *overrides, **options)
        )


@pytest.fixture(params=POLICIES)
def policy(request):
    return f"policy={request.param}"
