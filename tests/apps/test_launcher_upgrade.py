"""Apps that were added with an earlier launcher."""

from pathlib import Path

import pytest

from musterd.apps import programs
from musterd.apps.catalog import load_versions
from musterd.files.store import FileStore
from musterd.model.launcher import LAUNCHER_NAME, launcher_script
from musterd.project.keys import PRIVATE_KEY, Keys
from tests.support.commands import Server


@pytest.fixture
async def old_app(musterd, connection, monkeypatch):
    """1.00 is outdated, 1.01 is current on two platforms, and 1.02 is being tested."""
    with monkeypatch.context() as patch:
        patch.setattr(programs, "launcher_script", lambda *_: b"#!/bin/sh\n./run\n")
        for number, platforms in enumerate((["a"], ["a", "b"], ["a"])):
            Path("run").write_text(f"#!/bin/sh\necho {number}\n")
            await musterd("app", "add", "sim", "run", *(f"--platform={name}" for name in platforms))
    await musterd("app", "set-version", "sim", "1.02", "--beta")
    await connection.execute(
        "UPDATE app_version SET definition = definition::jsonb - 'launcher_revision' - 'checkpoint'"
    )
    return await load_versions(connection)


async def test_serve_adds_versions_with_the_current_launcher(old_app, musterd, project, connection):
    with Server(project.folder):
        versions = await load_versions(connection)
    assert versions[:4] == old_app
    labels = [(one.label, one.beta) for one in versions[4:]]
    assert labels == [("1.03 for a", False), ("1.03 for b", False), ("1.04 for a", True)]
    for old, new in zip(old_app[1:], versions[4:], strict=True):
        launcher, *files = new.files
        assert (launcher.open_name, launcher.main_program) == (LAUNCHER_NAME, True)
        assert (tuple(files), new.api_version) == (old.files[1:], old.api_version)
        assert FileStore(project.files_folder).path(launcher.name).read_bytes() == launcher_script("run")
        assert Keys.load(project.keys_folder).verifies(launcher.md5, launcher.signature)
    assert (await musterd("app", "upgrade")).out == "Every launcher is up to date.\n"


async def test_without_the_key_it_serves_and_names_the_step(old_app, musterd, project, connection):
    key = project.keys_folder / PRIVATE_KEY
    key.rename("key")
    with Server(project.folder) as server:
        assert "of sim do not start in a clean folder until you run `musterd app upgrade`" in server.log
    assert await load_versions(connection) == old_app
    Path("key").rename(key)
    assert "Added sim 1.03 for b." in (await musterd("app", "upgrade")).out
