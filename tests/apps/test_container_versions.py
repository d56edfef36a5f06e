"""Adding an image, and which hosts get its jobs."""

import random
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from musterd.apps.catalog import load_apps, load_versions
from musterd.boinc.request import HostVersion
from musterd.launcher import build
from musterd.model.launcher import own_files
from musterd.project.keys import Keys
from musterd.settings.dispatch import DispatchSettings
from tests.support.images import image_files, tar
from tests.support.scheduler import open_site

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs a launcher for Linux")

LINUX, WINDOWS, MAC = "x86_64-pc-linux-gnu", "windows_x86_64", "x86_64-apple-darwin"
ADD = ("app", "add", "fit", "--image", "image.tar")


@pytest.fixture(autouse=True)
def _image(musterd, monkeypatch):
    """No task runs here, so every platform gets this machine's launcher, which needs no building."""
    monkeypatch.setattr(build, "_target", lambda platform: build._own_target())
    Path("image.tar").write_bytes(tar(image_files({"bin/python3": b"python"}, Cmd=["python3"])))
    Path("fit.py").write_text("print(1)")


async def test_an_image_is_one_signed_file_of_every_version(musterd, project, connection):
    await musterd(*ADD, "--file", "fit.py", "--env", "A=1", "--", "python3", "-u", "fit.py", "--version")
    await musterd(*ADD, "--platform", LINUX, "--plan-class", "docker_mt")
    *first, threaded = versions = await load_versions(connection)
    assert [(one.platform, one.plan_class) for one in first] == [(x, "docker") for x in (WINDOWS, LINUX, MAC)]
    assert (first[0].launch.command, first[0].launch.env) == (
        ("python3", "-u", "fit.py", "--version"),
        ("A=1",),
    )
    assert threaded.launch.command == ("python3",)
    [image] = {own_files(one)[0] for one in versions}
    assert not image.copy and Keys.load(project.keys_folder).verifies(image.md5, image.signature)


async def test_only_hosts_that_can_run_it_get_its_jobs(musterd, project):
    await musterd(*ADD)
    await musterd("submit", "fit", "--count", 20)
    windows = {"os_name": "Microsoft Windows 11"}
    async with open_site(project) as site:
        for info, fields, is_sent in [
            ({"docker_version": "4.3"}, {}, True),
            ({}, {}, False),
            ({"docker_version": "4.3"}, {"dont_use_docker": True}, False),
            (windows | {"use_wslc": True}, {"platform_name": WINDOWS}, True),
            (windows, {"platform_name": WINDOWS}, False),
            (
                windows | {"use_wslc": True},
                {"platform_name": "windows_arm64", "alt_platforms": (WINDOWS,)},
                False,
            ),
        ]:
            reply = await (await site.host(info=info, **fields)).call(1)
            assert bool(reply.results) == is_sent, (info, fields)


async def test_a_host_needs_room_for_the_image(musterd, project):
    Path("image.tar").write_bytes(tar(image_files({"python3": random.Random(1).randbytes(2**20)})))
    await musterd(*ADD, "--platform", LINUX, "--", "python3")
    await musterd("submit", "fit", "--count", 20, "--disk", "1KB")
    has_it = (HostVersion(app_name="fit", version_num=100, platform=LINUX, plan_class="docker"),)

    def with_room(megabytes):
        reserve = DispatchSettings().default_disk_min_free_gb * 2**30
        return {"docker_version": "4.3", "d_free": reserve + megabytes * 2**20}

    async with open_site(project) as site:
        host = await site.host(info=with_room(3.5))
        assert not (await host.call(1)).results
        assert b"needs 4 MB of disk space for its image" in host.text
        assert (await host.call(1, app_versions=has_it)).results
        host.request.host_info = replace(host.request.host_info, **with_room(0.5))  # it has loaded the image
        assert (await host.call(1, app_versions=has_it)).results
        assert (await (await site.host(info=with_room(4.5))).call(1)).results


async def test_mistakes_are_refused_and_nothing_is_stored(musterd, project, connection):
    for flags, message in [
        (["--plan-class", "mt"], "use docker or docker_mt"),
        (["--plan-class", "cuda"], "needs a GPU"),
        (["--boinc-api"], "not both"),
        (["--env", "A"], "NAME=VALUE"),
        (["--", "Rscript"], "has no program 'Rscript'"),
    ]:
        assert message in await musterd.refused(*ADD, *flags)
    spec = project.folder / "plan_class_spec.xml"
    spec.write_text("<plan_classes><plan_class><name>own</name><docker/></plan_class></plan_classes>")
    assert "define docker with <docker/>" in await musterd.refused(*ADD)
    assert "give --image" in await musterd.refused("app", "add", "fit")
    assert "with --image" in await musterd.refused("app", "add", "fit", "image.tar")
    assert "name one program" in await musterd.refused("app", "add", "fit", "fit.py", "--", "-v")
    assert await load_apps(connection) == [] and not list(project.files_folder.glob("download/*"))
    await musterd(*ADD, "--plan-class", "own")
