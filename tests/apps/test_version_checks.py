"""What `app add` refuses, and what it warns of."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from musterd.apps.binaries import read_binary
from musterd.apps.catalog import load_apps, load_versions
from musterd.apps.platforms import PLATFORMS
from musterd.apps.version_checks import choose_platforms, missing_on_hosts
from musterd.boinc.version_folders import this_platform
from musterd.dispatch.catalog import USUAL_PLATFORMS
from musterd.errors import MusterdError
from tests.support.binaries import ARM64, X86_64, elf, elf_with_note, mach_o, universal, windows_program
from tests.support.programs import require

LINUX, ARM_LINUX, ANDROID = "x86_64-pc-linux-gnu", "aarch64-unknown-linux-gnu", "aarch64-android-linux-gnu"
MAC, ARM_MAC, WINDOWS = "x86_64-apple-darwin", "arm64-apple-darwin", "windows_x86_64"
SCRIPT = b"#!/bin/sh\n"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize(
    ("name", "content", "own", "also"),
    [
        ("p", elf(), [ARM_LINUX], [ANDROID]),
        ("p", elf(loader=b"/lib/ld-linux-aarch64.so.1"), [ARM_LINUX], []),
        ("p", elf(loader=b"/system/bin/linker64"), [ANDROID], []),
        ("p", elf(62, b"/lib64/ld-linux-x86-64.so.2"), [LINUX], []),
        ("p", elf_with_note(b"FreeBSD"), ["x86_64-pc-freebsd"], []),
        ("p.exe", windows_program(), [WINDOWS], []),
        ("p.exe", windows_program("t32"), ["windows_intelx86"], [WINDOWS]),
        ("p.exe", windows_program("t64-arm"), ["windows_arm64"], []),
        ("p", mach_o(ARM64), [ARM_MAC], []),
        ("p", universal(X86_64, ARM64), [MAC, ARM_MAC], []),
        ("p.BAT", b"@echo off\r\n", [WINDOWS], ["windows_intelx86", "windows_arm64"]),
        ("p.sh", SCRIPT, [this_platform()], [name for name in PLATFORMS if "windows" not in name]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_program_is_taken_only_where_it_runs(name, content, own, also):
    program = write(name, content)
    assert choose_platforms(program, []) == own
    for platform in PLATFORMS:
        if platform in own + also:
            assert choose_platforms(program, [platform]) == [platform]
        else:
            with pytest.raises(MusterdError, match=f"cannot run on {platform}"):
                choose_platforms(program, [platform])


def test_every_usual_platform_is_known():
    assert {*USUAL_PLATFORMS, this_platform()} <= PLATFORMS.keys()


def test_damage_gets_one_message():
    rng = random.Random(1)
    for whole in (elf(loader=b"/lib/ld.so"), windows_program(), mach_o(ARM64, b"libz.dylib")):
        with pytest.raises(MusterdError, match="damaged or cut short"):
            read_binary(write("p", whole[: len(whole) * 2 // 3]))
        for _ in range(20):
            changed = bytearray(whole)
            changed[rng.randrange(4, min(len(whole), 500))] = rng.randrange(256)
            try:
                list(missing_on_hosts(write("p", changed), []))
            except MusterdError as error:
                assert "damaged" in str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="it links as Linux does")
def test_shared_libraries_of_a_real_program():
    def build(name, *flags):
        subprocess.run([require("cc", "gcc"), "-o", name, *flags], check=True)
        return Path(name)

    def warnings(program, *shipped):
        return " ".join(missing_on_hosts(program, shipped))

    write("fft.c", b"int fft(void) { return 0; }")
    write("main.c", b"int fft(void); int main(void) { return fft(); }")
    with pytest.raises(MusterdError, match="is a library"):
        choose_platforms(build("libfft.so", "-shared", "fft.c"), [])
    with pytest.raises(MusterdError, match="or an object file"):
        choose_platforms(build("main.o", "-c", "main.c"), [])
    plain = build("plain", "main.o", "-L.", "-lfft")
    assert choose_platforms(plain, []) == [this_platform()]
    assert "needs libfft.so, which volunteers may lack" in warnings(plain)
    assert "will not look beside itself for libfft.so" in warnings(plain, "libfft.so")
    assert "libfft" not in warnings(
        build("beside", "main.o", "-L.", "-lfft", "-Wl,-rpath,$ORIGIN"), "libfft.so"
    )
    assert ("glibc 2.34" in warnings(plain)) == (b"GLIBC_2.34" in plain.read_bytes())
    assert warnings(build("static", "main.o", "fft.c", "-static")) == ""


@pytest.mark.parametrize(
    ("content", "shipped", "lacking"),
    [
        (windows_program(), [], None),
        (windows_program().replace(b"SHLWAPI.dll", b"LIBGOMP.dll"), [], "LIBGOMP.dll"),
        (windows_program().replace(b"SHLWAPI.dll", b"LIBGOMP.dll"), ["libgomp.dll"], None),
        (mach_o(ARM64, b"/usr/lib/libSystem.B.dylib", b"@rpath/a.dylib"), ["a.dylib"], None),
        (mach_o(ARM64, b"/opt/homebrew/lib/a.dylib"), ["a.dylib"], "/opt/homebrew/lib/a.dylib"),
        (elf(loader=b"/lib/ld-musl-aarch64.so.1"), [], "/lib/ld-musl-aarch64.so.1"),
        (b"\xef\xbb\xbf#!/usr/bin/env -S Rscript --vanilla\r\n", [], "Rscript"),
        (b"#!/usr/bin/env bash\n", [], None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_volunteers_may_lack(content, shipped, lacking):
    found = [text.split(",")[0] for text in missing_on_hosts(write("p", content), shipped)]
    assert found == ([f"p needs {lacking}"] if lacking else [])


async def test_mistakes_are_refused_and_nothing_is_stored(musterd, project, connection):
    script, program = write("run.sh", SCRIPT), write("sim.exe", windows_program())
    write("apps/1.0/windows_x64/sim.exe", windows_program())
    write(f"apps/2.0/{LINUX}/sim.exe", windows_program())
    write(f"apps/3.0/{WINDOWS}__cdua/sim.exe", windows_program())
    for arguments, message in [
        ((program, "--platform", "windows_x64"), "did you mean windows_x86_64?"),
        ((script, "--platform", "X86_64-PC-Linux-GNU"), f"did you mean {LINUX}?"),
        ((program, "--platform", LINUX), "is for Windows on x86-64"),
        ((script, "--plan-class", "cdua"), "the plan class 'cdua' is not defined"),
        ((write("fit.py", b"print(1)"),), "start it with #!/usr/bin/env python3"),
        ((write("utf16.sh", "#!/bin/sh".encode("utf-16")),), "nor a script in UTF-8"),
        ((script, "--file", "apps"), "--file takes a file"),
        (("apps/1.0",), "did you mean windows_x86_64?"),
        (("apps/2.0",), f"cannot run on {LINUX}"),
        (("apps/3.0",), "the plan class 'cdua' is not defined"),
    ]:
        assert message in await musterd.refused("app", "add", "a", *arguments)
    write(
        project.folder / "plan_class_spec.xml",
        b"<plan_classes><plan_class><name>own</name></plan_class></plan_classes>",
    )
    assert "define it in" in await musterd.refused("app", "add", "a", script, "--plan-class", "mt")
    assert await load_apps(connection) == [] and not list(project.files_folder.glob("download/*"))
    await musterd("app", "add", "a", script, "--plan-class", "own")


async def test_platforms_come_from_the_header_or_the_project(musterd):
    added = await musterd("app", "add", "a", write("sim", universal(X86_64, ARM64)), "--boinc-api")
    assert added.out == f"Added a 1.00 for {MAC}.\nAdded a 1.00 for {ARM_MAC}.\n"
    script = write("run.sh", SCRIPT)
    await musterd("app", "add", "a", script, "--platform", "lab", "--new-platform")
    await musterd("app", "add", "b", script, "--platform", "lab")


async def test_warnings_reach_the_user(musterd):
    first, table = write("run.sh", SCRIPT), write("table.dat", b"1")
    assert (await musterd("app", "add", "a", first, "--file", table)).err == ""
    assert (await musterd("app", "add", "a", write("renamed.sh", SCRIPT), "--file", table)).err == ""
    warnings = (await musterd("app", "add", "a", write("run.py", b"#!/usr/bin/python3\n"))).err
    assert "needs python3" in warnings and "lacks table.dat, which 1.01 had" in warnings
    await musterd("app", "add", "a", first, "--env", "SEED=1", "--env", "MODE=a", "--checkpoint", "state")
    warnings = (await musterd("app", "add", "a", first, "--env", "MODE=b")).err
    assert "lacks SEED, which" in warnings and "its own --checkpoint" in warnings


async def test_a_version_that_would_never_be_sent_cannot_be_named(musterd):
    for _ in range(3):
        await musterd("app", "add", "a", write("run.sh", SCRIPT))
    await musterd("app", "add", "a", "run.sh", "--plan-class=mt")
    await musterd("app", "set", "a", "--min-version=1.01")
    await musterd("app", "set-version", "a", "1.01", "--deprecated")
    await musterd("app", "set-version", "a", "1.02", "--plan-class=mt", "--deprecated")
    assert "below the app's --min-version" in await musterd.refused("submit", "a", "--version=1.00")
    assert "1.01 is deprecated" in await musterd.refused("submit", "a", "--version=1.01")
    await musterd("submit", "a", "--version=1.02")


async def test_stored_files_keep_the_extension_that_they_came_with(musterd, connection):
    names = {"wrapper_1.exe": "", "run_1.02.BAT": "worker", "step_1.02": "step.cmd", "a.properties": "a"}
    listed = "".join(
        f"<file><physical_name>{write(f'v/{name}', name.encode()).name}</physical_name>"
        f"{f'<logical_name>{logical}</logical_name>' if logical else '<main_program/>'}</file>"
        for name, logical in names.items()
    )
    write("v/version.xml", f"<version>{listed}</version>".encode())
    await musterd(*(add := ("app", "add", "a", "v", "--platform", WINDOWS, "--version=1.00")))
    [version] = await load_versions(connection)
    assert {file.open_name: Path(file.name).suffix for file in version.files} == {
        "wrapper_1.exe": ".exe",
        "worker": ".BAT",
        "step.cmd": ".cmd",
        "a": ".properties",
    }
    await connection.execute(
        "UPDATE app_version SET definition = replace(definition::text, '.BAT', '')::jsonb"
    )
    assert "is there already" in (await musterd(*add)).out  # as an earlier release had stored it
