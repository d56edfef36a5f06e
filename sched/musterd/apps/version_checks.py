"""Finds the mistakes in a new version that would show only on hosts, or as jobs that never start."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from musterd.apps.binaries import WINDOWS_SCRIPTS, Binary, read_binary, read_interpreter
from musterd.apps.platforms import ANDROID, LINUX, MACOS, PLATFORMS, WINDOWS, Machine, platforms_of
from musterd.boinc.version_folders import this_platform
from musterd.dispatch.plan_classes import PlanClasses
from musterd.errors import MusterdError
from musterd.model.apps import AppVersion, version_text
from musterd.model.launcher import is_launched, launch_of

COMMON_GLIBC = (2, 28)
"""That of RHEL 8 and Debian 10, the oldest that many hosts run."""

# What every installation has, and what comes with a GPU's driver.
_PRESENT = {
    LINUX: r"(ld(-linux[\w-]*|64)|lib(c|m|dl|rt|pthread|util|resolv|gcc_s|cuda|OpenCL))\.so\.\d",
    ANDROID: r"lib(c|m|dl|log|z|android|stdc\+\+|OpenCL)\.so",
    MACOS: r"/usr/lib/.*|/System/Library/.*",
    WINDOWS: r"(?i)((api|ext)-ms-.*|(kernel|user|gdi|advapi|shell|ole|oleaut|crypt|ws2_|wsock|comdlg|comctl"
    r"|secur|opengl|glu|imm|netapi|wtsapi|cfgmgr)32|ntdll|msvcrt|ucrtbase|kernelbase|bcrypt(primitives)?|ncrypt"
    r"|shlwapi|psapi|userenv|version|winmm|wininet|winhttp|iphlpapi|dbghelp|rpcrt4|powrprof|setupapi|pdh|mpr"
    r"|mscoree|combase|dnsapi|nvcuda|opencl)\.dll",
}
_INTERPRETERS = {".py": "python3", ".r": "Rscript", ".pl": "perl", ".jl": "julia", ".rb": "ruby"}
_SHELLS = ("", "sh", "bash")


def choose_platforms(program: Path, given: Sequence[str], ordinary: bool = True) -> list[str]:
    """Refuses a platform on which the program cannot start. With none given, the program says which."""
    if (binary := read_binary(program)) is None:
        if ordinary:
            _check_script(program)
        elif given and not read_interpreter(program):  # a format that we do not read
            return list(given)
        return _script_platforms(program, given)
    if not binary.is_program:
        raise MusterdError(f"{program} is a library or an object file: add the program, and this with --file")
    own, kind = platforms_of(binary.machines), " and ".join(map(str, binary.machines))
    if not (given or own):
        raise MusterdError(f"{program} is for {kind}: name its platform with --platform and --new-platform")
    for platform in given:
        if platform in PLATFORMS and not _runs_on(binary, PLATFORMS[platform]):
            remedy = f"add it for {' and '.join(own)}, or " if own else ""
            raise MusterdError(
                f"{program} is for {kind}, and cannot run on {platform}: "
                f"{remedy}build it for {PLATFORMS[platform]}"
            )
    return list(given or own)


def _runs_on(binary: Binary, host: Machine) -> bool:
    if host.system == ANDROID and binary.is_static and Machine(LINUX, host.processor) in binary.machines:
        return True
    if host == Machine(WINDOWS, "x86-64") and Machine(WINDOWS, "x86") in binary.machines:
        return True
    return host in binary.machines


def _check_script(program: Path) -> None:
    """What has no `#!` line is left to the shell."""
    if program.suffix.lower() in WINDOWS_SCRIPTS or read_interpreter(program):
        return
    with program.open("rb") as file:
        if b"\0" in file.read(512):
            raise MusterdError(
                f"{program} is neither a program nor a script in UTF-8; add a container with --image"
            )
    if interpreter := _INTERPRETERS.get(program.suffix.lower()):
        raise MusterdError(f"{program} does not say what runs it: start it with #!/usr/bin/env {interpreter}")


def _script_platforms(program: Path, given: Sequence[str]) -> list[str]:
    is_for_windows = program.suffix.lower() in WINDOWS_SCRIPTS
    for platform in given:
        if platform not in PLATFORMS:
            continue
        if PLATFORMS[platform].system == WINDOWS and not is_for_windows:
            raise MusterdError(
                f"{program} cannot run on {platform}: Windows runs a program built for it, or a .bat, "
                ".cmd or .ps1 script. For other scripts, add a container with --image"
            )
        if PLATFORMS[platform].system != WINDOWS and is_for_windows and not read_interpreter(program):
            raise MusterdError(f"{program} is a script for Windows, and cannot run on {platform}")
    return list(given) or ["windows_x86_64" if is_for_windows else this_platform()]


def missing_on_hosts(program: Path, shipped: Collection[str]) -> Iterator[str]:
    """Warnings about what the program needs. `shipped` are the open names of the version's other files."""
    if (binary := read_binary(program)) is None:
        if (interpreter := read_interpreter(program)) not in _SHELLS:
            yield f"{program} needs {interpreter}, which volunteers may lack: --image ships it in a container"
        return
    present = _PRESENT.get(binary.machines[0].system, _PRESENT[LINUX])
    needed = [name for name in binary.libraries if not re.fullmatch(present, name)]
    own = [name for name in needed if _is_among(name, shipped)]
    if lacking := [name for name in needed if name not in own]:
        yield (
            f"{program} needs {', '.join(lacking)}, which volunteers may lack: "
            "link it statically, or ship each with --file"
        )
    if own and not binary.finds_own_libraries:
        yield f"{program} will not look beside itself for {', '.join(own)}: link it with -Wl,-rpath,'$ORIGIN'"
    if binary.glibc > COMMON_GLIBC:
        yield (
            f"{program} needs glibc {binary.glibc[0]}.{binary.glibc[1]} or later, which volunteers may lack: "
            "link it statically, or build it on an older system"
        )


def _is_among(library: str, shipped: Collection[str]) -> bool:
    """One that is named by its absolute path is looked for only there."""
    name = PurePosixPath(library).name.lower()
    return not library.startswith("/") and name in {PurePosixPath(one).name.lower() for one in shipped}


def check_plan_class(name: str, classes: PlanClasses, source: Path) -> None:
    if classes.resource(name) is None:
        remedy = "" if source.exists() else "use a built-in one, such as mt, cuda or opencl_amd, or "
        raise MusterdError(f"the plan class {name[:80]!r} is not defined: {remedy}define it in {source}")


def check_container_class(name: str, classes: PlanClasses, source: Path) -> None:
    """Only the plan class keeps an image away from hosts that cannot run it."""
    if classes.resource(name):
        raise MusterdError(f"the plan class {name} needs a GPU, which a container does not get")
    if not classes.needs_containers(name):
        remedy = (
            f"define {name[:80]} with <docker/> in {source}" if source.exists() else "use docker or docker_mt"
        )
        raise MusterdError(f"an image needs a plan class that asks for Docker or Podman: {remedy}")


def dropped_parts(new: AppVersion, versions: Iterable[AppVersion]) -> Iterator[str]:
    """Warnings if the version lacks what its predecessor was given."""
    family = (new.app_id, new.platform, new.plan_class)
    earlier = [
        one
        for one in versions
        if (one.app_id, one.platform, one.plan_class) == family and one.version_num < new.version_num
    ]
    if not earlier:
        return
    old = max(earlier, key=lambda one: one.version_num)
    had, has = _given(old), _given(new)
    for flag, names in has.items():
        if dropped := [name for name in had.get(flag, ()) if name not in names]:
            yield (
                f"{new.label} lacks {', '.join(dropped)}, which {version_text(old.version_num)} had: "
                f"each version needs its own {flag}"
            )


def _given(version: AppVersion) -> dict[str, Sequence[str]]:
    if not is_launched(version):
        return {"--file": [file.open_name for file in version.files if not file.main_program]}
    launch = launch_of(version)
    return {
        "--file": launch.files,
        "--env": [variable.partition("=")[0] for variable in launch.env],
        "--checkpoint": ["a checkpoint file"] if launch.checkpoint else [],
    }
