from pathlib import Path

import pytest

from musterd.apps.catalog import load_apps, load_versions
from musterd.boinc.version_folders import this_platform
from musterd.files.store import FileStore
from musterd.model.launcher import LAUNCHER_NAME, SETTINGS_NAME
from musterd.project.keys import Keys

NEW = "--new-platform"
VERSION_XML = """\ufeff<?xml version="1.0"?>
<version>
  <file><physical_name>wrapper_3</physical_name><main_program/></file>
  <file><physical_name>job_3.xml</physical_name><logical_name>job.xml</logical_name></file>
  <file>
    <physical_name>lib/table</physical_name><logical_name>table</logical_name><copy_file>1</copy_file>
    <url>https://mirror.example/table</url>
  </file>
  <is_wrapper/><beta>0</beta>
</version>
"""


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


@pytest.fixture
def script(musterd):
    return write("run.sh", "#!/bin/sh\necho hello\n")


@pytest.fixture
def folder(musterd):
    folder = Path("apps/sim/1.5/windows_x86_64__mt")
    files = {"wrapper_3": "API_VERSION_7.17.0\0", "job_3.xml": "<job/>", "lib/table": "t", "z.dll": "z"}
    for name, content in (files | {"version.xml": VERSION_XML, ".hidden": ""}).items():
        write(folder / name, content)
    return folder


async def test_a_script_gets_the_launcher_and_signatures(musterd, project, connection):
    write("run.sh", "\ufeff#!/bin/sh\r\necho hello\r\n")
    await musterd("app", "add", "hello", "run.sh", "--output", "out.txt", "--file", write("data", "1"))
    [version] = await load_versions(connection)
    assert (version.platform, version.version_num) == (this_platform(), 100)
    files = [(file.open_name, file.main_program, file.executable) for file in version.files]
    assert files == [
        (LAUNCHER_NAME, True, True),
        (SETTINGS_NAME, False, False),
        ("run.sh", False, True),
        ("data", False, False),
    ]
    assert all(Keys.load(project.keys_folder).verifies(file.md5, file.signature) for file in version.files)
    stored = FileStore(project.files_folder).path(version.files[2].name)
    assert stored.read_bytes() == b"#!/bin/sh\necho hello\n"
    assert await connection.fetchval("SELECT count(*) FROM input_file WHERE uses > 0") == 4


async def test_a_program_built_on_the_boinc_api_is_taken_as_it_is(musterd, connection):
    await musterd("app", "add", "native", write("native", "API_VERSION_8.2.1\0"))
    [version] = await load_versions(connection)
    assert (version.api_version, [file.main_program for file in version.files]) == ("8.2.1", [True])


async def test_adding_again_makes_a_platform_or_a_version_and_keeps_the_app(musterd, script):
    await musterd("app", "add", "a", script, "--output", "out", "--hr", "fine", "--platform", "one", NEW)
    await musterd("app", "add", "a", script, "--platform", "two", NEW)
    await musterd("app", "add", "a", script, "--platform", "two", "--platform", "three", "--title", "Ä", NEW)
    await musterd("app", "set", "a", "--beta", "--min-version", "1.01")
    await musterd(
        "app", "set-version", "a", "1.00", "--platform", "one", "--deprecated", "--min-client", "7.2"
    )
    [app] = await musterd.json("app", "list")
    shown = [app[field] for field in ("outputs", "hr_type", "title", "beta", "min_version")]
    assert shown == [["out"], 1, "Ä", True, 101]
    fields = ("version", "platform", "deprecated", "min_client_version")
    assert [tuple(map(one.get, fields)) for one in app["versions"]] == [
        ("1.00", "one", True, 70200),
        ("1.00", "two", False, 0),
        ("1.01", "two", False, 0),
        ("1.01", "three", False, 0),
    ]
    assert "1.01     three" in (await musterd("app", "list")).out


async def test_a_folder_signed_offline_is_added_without_the_private_key(musterd, project, connection, folder):
    key = (project.keys_folder / "code_sign_private").rename("offline_key")
    assert "code_sign_private is not here" in await musterd.refused("app", "add", "sim", folder)
    await musterd("app", "sign", "apps/sim", "--key", key)
    await musterd("app", "add", "sim", "apps/sim")
    [version] = await load_versions(connection)
    assert version.label == "1.05 for windows_x86_64 (mt)"
    assert (version.api_version, version.is_wrapper, version.beta) == ("7.17.0", True, False)
    assert [(file.open_name, file.main_program, file.copy, file.urls) for file in version.files] == [
        ("wrapper_3", True, False, ()),
        ("job.xml", False, False, ()),
        ("table", False, True, ("https://mirror.example/table",)),
        ("z.dll", False, True, ()),
    ]
    assert "is there already" in (await musterd("app", "add", "sim", folder)).out
    write(folder / "z.dll", "changed")
    assert "z.dll.sig does not match" in await musterd.refused("app", "add", "sim", folder)


async def test_a_bad_app_is_refused_and_nothing_is_added(musterd, connection, script, folder):
    refusals = [
        (("a/b", script), "the app name 'a/b' cannot be used"),
        (("a", script, "--output", "../x"), "relative path"),
        (("a", script, "--version", "one"), "'one' is not a version"),
        (("a", script, "--hr", "7"), "fine, coarse or off"),
        (("a", script, "--platform", "windows_x86_64"), "cannot run on windows_x86_64"),
        (("a", script, "--platform", "one", "--platform", "t wo", NEW), "the platform 't wo'"),
        (("a", write("empty", "")), "empty is empty"),
    ]
    for arguments, message in refusals:
        assert message in await musterd.refused("app", "add", *arguments)
    for old, new, message in [
        ("<main_program/>", "", "has 0 main programs"),
        ("job_3.xml", "../../../../run.sh", "version.xml, line 4: there is no file"),
        ("is_wrapper", "is_wraper", "version.xml, line 9: <version> cannot hold <is_wraper>"),
        ("</logical_name></file>", "</file>", "version.xml, line 4: Opening and ending tag mismatch"),
    ]:
        write(folder / "version.xml", VERSION_XML.replace(old, new))
        assert message in await musterd.refused("app", "add", "a", folder)
    assert await load_apps(connection) == []
