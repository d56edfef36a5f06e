"""Apps that were added with an earlier launcher."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from musterd.apps.catalog import add_app, load_versions
from musterd.apps.programs import ProgramStore, add_versions
from musterd.boinc.version_folders import ProgramFile, this_platform
from musterd.files.open import open_files
from musterd.files.store import FileStore
from musterd.launcher import build
from musterd.model.apps import App, Launch
from musterd.model.launcher import API_VERSION, LAUNCHER_NAME, own_files
from musterd.project.keys import PRIVATE_KEY, Keys
from tests.support.commands import Server

HERE = this_platform()


@pytest.fixture
async def add_old(musterd, project, connection):
    """Adds a version as releases did whose launcher was a shell script."""
    programs = ProgramStore(open_files(project), Keys.load(project.keys_folder))
    app = await add_app(connection, App(name="sim"))

    async def add(number, platform=HERE, **attributes):
        names = (f"{LAUNCHER_NAME}.sh", "run", "table")
        for name in names:
            Path(name).write_text(f"#!/bin/sh\necho {name} {number}\n")
        script, *files = (programs.add(ProgramFile(path=Path(name), open_name=name)) for name in names)
        files = [replace(script, main_program=True), *files]
        attributes |= {"version_num": number, "api_version": API_VERSION}
        await add_versions(connection, app, files, [platform], now=0, **attributes)

    return add


@pytest.fixture
async def old_app(add_old, connection):
    """1.00 is outdated, 1.01 is current in two plan classes, and 1.02 is being tested."""
    await add_old(100)
    await add_old(101, launcher_revision=1, checkpoint="state")
    await add_old(101, plan_class="mt")
    await add_old(102, beta=True)
    return await load_versions(connection)


async def test_serve_adds_versions_with_the_current_launcher(old_app, musterd, project, connection):
    with Server(project.folder):
        versions = await load_versions(connection)
    assert versions[:4] == old_app
    kinds = [(one.version_num, one.plan_class, one.beta) for one in versions[4:]]
    assert kinds == [(103, "", False), (103, "mt", False), (104, "", True)]
    for old, new in zip(old_app[1:], versions[4:], strict=True):
        launcher = new.files[0]
        assert (launcher.open_name, launcher.main_program) == (LAUNCHER_NAME, True)
        assert own_files(new) == old.files[1:]
        launch = Launch(program="run", files=("table",), checkpoint=old.checkpoint, takes_nthreads=True)
        assert new.launch == launch
        assert FileStore(project.files_folder).path(launcher.name).read_bytes() == build.launcher_binary(HERE)
        assert all(Keys.load(project.keys_folder).verifies(file.md5, file.signature) for file in new.files)
    assert (await musterd("app", "upgrade")).out == "Every launcher is up to date.\n"


async def test_without_the_key_it_serves_and_names_the_step(old_app, musterd, project, connection):
    key = project.keys_folder / PRIVATE_KEY
    key.rename("key")
    with Server(project.folder) as server:
        assert "the earlier launcher stays until you run `musterd app upgrade`" in server.log
    assert await load_versions(connection) == old_app
    Path("key").rename(key)
    assert f"Added sim 1.03 for {HERE} (mt)." in (await musterd("app", "upgrade")).out


async def test_without_the_compiler_other_platforms_keep_their_script(
    add_old, musterd, connection, monkeypatch, tmp_path
):
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    monkeypatch.setattr(
        build,
        "_kept",
        lambda target, kept=build._kept: kept(target) if target == "native" else tmp_path / target,
    )
    for platform in (HERE, "riscv64-unknown-linux-gnu", "sparc-sun-solaris"):
        await add_old(100, platform)
    assert "pip install 'musterd[launchers]'" in await musterd.refused("app", "upgrade")
    assert [one.label for one in (await load_versions(connection))[3:]] == [f"1.01 for {HERE}"]
    assert "run `musterd app upgrade`" in await musterd.refused("submit", "sim", "--output", "out/")
    await musterd("submit", "sim", "--output", "out")
