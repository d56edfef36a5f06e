"""Which launcher a platform gets."""

import pytest

from musterd.apps.platforms import PLATFORMS
from musterd.apps.version_checks import choose_platforms
from musterd.boinc.version_folders import this_platform
from musterd.errors import MusterdError
from musterd.launcher import build

TARGETS = {
    "windows_x86_64": "x86_64-windows-gnu",
    "windows_intelx86": "x86-windows-gnu",
    "windows_arm64": "aarch64-windows-gnu",
    "x86_64-apple-darwin": "x86_64-macos.10.13",
    "arm64-apple-darwin": "aarch64-macos.11.0",
    "x86_64-android-linux-gnu": "x86_64-linux-musl",
    "x86-android-linux-gnu": "x86-linux-musl",
    "aarch64-android-linux-gnu": "aarch64-linux-musl",
    "arm-android-linux-gnu": "arm-linux-musleabi",
    "powerpc64le-unknown-linux-gnu": "powerpc64le-linux-musl",
    "riscv64-unknown-linux-gnu": "riscv64-linux-musl",
    "x86_64-pc-freebsd": "x86_64-freebsd",
}


@pytest.fixture
def without_zig(monkeypatch, tmp_path):
    build.launcher_path(this_platform())
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_every_usual_platform_has_one_but_for_old_macs():
    assert {platform: build.target_of(platform) for platform in TARGETS} == TARGETS
    assert {one for one in PLATFORMS if build.target_of(one) not in TARGETS.values()} == {
        "i686-apple-darwin",
        "powerpc-apple-darwin",
    }


def test_only_other_platforms_need_the_extra(without_zig):
    build.require([this_platform()], image=True)
    assert build.launcher_binary(this_platform())
    for platform in ("windows_x86_64", "x86_64-android-linux-gnu"):
        with pytest.raises(MusterdError, match=rf"for {platform}: .*pip install 'musterd\[launchers\]'"):
            build.require([platform])
    with pytest.raises(MusterdError, match="there is no launcher for powerpc-apple-darwin"):
        build.require(["powerpc-apple-darwin"])


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("platform", TARGETS)
def test_it_is_built_for_its_platform(platform):
    pytest.importorskip("ziglang")
    assert choose_platforms(build.launcher_path(platform), [platform]) == [platform]
