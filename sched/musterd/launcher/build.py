"""Finds or builds the launcher for a platform.

The one for this machine is built when musterd is installed. Others are cross-compiled with zig, and kept.
"""

import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import CalledProcessError

from musterd.boinc.version_folders import this_platform
from musterd.errors import MusterdError
from musterd.launcher.compile import (
    LINK_FLAGS,
    NATIVE,
    NATIVE_FLAGS,
    compile_launcher,
    file_name,
    native_compiler,
)

log = logging.getLogger(__name__)

_INSTALL = "install the cross-compiler with `pip install 'musterd[launchers]'`"
_PROCESSORS = {
    "x86_64": "x86_64|amd64",
    "x86": "i[3-6]86|x86",
    "aarch64": "aarch64|arm64",
    "arm": r"\barm",
    "powerpc64le": "powerpc64le|ppc64le",
    "riscv64": "riscv64",
}
_SUFFIXES = {"arm-linux-musl": "eabi", "x86_64-macos": ".10.13", "aarch64-macos": ".11.0"}
_SYSTEMS = {
    "windows": ("windows-gnu", ("x86_64", "x86", "aarch64")),
    "darwin": ("macos", ("x86_64", "aarch64")),
    "linux": ("linux-musl", tuple(_PROCESSORS)),  # Android too
    "freebsd": ("freebsd", ("x86_64", "aarch64")),
}


def _processor(platform: str) -> str:
    return next((name for name, words in _PROCESSORS.items() if re.search(words, platform.lower())), "")


def target_of(platform: str) -> str | None:
    """Zig's name for it, or None if its name shows no system and processor that have a launcher."""
    processor = _processor(platform)
    for word, (system, processors) in _SYSTEMS.items():
        if word in platform.lower() and processor in processors:
            return f"{processor}-{system}" + _SUFFIXES.get(f"{processor}-{system}", "")
    return None


def has_launcher(platform: str) -> bool:
    return target_of(platform) is not None or platform == this_platform()


def _target(platform: str) -> str:
    if target := target_of(platform):
        return target
    names_a_machine = _processor(platform) or any(word in platform.lower() for word in _SYSTEMS)
    if names_a_machine and platform != this_platform():
        raise MusterdError(f"there is no launcher for {platform}: add a program built on the BOINC API")
    return _own_target()  # a name of the project's own stands for machines like this one


def _own_target() -> str:
    return target_of(this_platform()) or NATIVE


def _is_native(platform: str) -> bool:
    """Android kills a program for system calls that this machine's C library makes as it starts."""
    return _target(platform) == _own_target() and "android" not in platform.lower()


def container_platform(platform: str) -> str:
    """The platform inside a container on a host of this one."""
    return f"{_target(platform).partition('-')[0]}-linux"


def require(platforms: Iterable[str], image: bool = False) -> None:
    """Refuses at once what `launcher_binary` could not build."""
    for platform in platforms:
        for needed in {platform, container_platform(platform) if image else platform}:
            if not (_is_native(needed) or _kept(_target(needed)).exists() or find_spec("ziglang")):
                raise MusterdError(f"an ordinary program needs a launcher for {platform}: {_INSTALL}")


def launcher_binary(platform: str, *, for_container: bool = False) -> bytes:
    return launcher_path(platform, for_container=for_container).read_bytes()


def launcher_path(platform: str, *, for_container: bool = False) -> Path:
    require([platform])
    try:
        target = _target(platform)
        if not _is_native(platform):
            return _cross_compiled(target)
        if (installed := Path(__file__).with_name(file_name(NATIVE))).exists():
            return installed
        with suppress(CalledProcessError, FileNotFoundError):
            return _compiled(NATIVE, [*native_compiler(), *NATIVE_FLAGS])
        if find_spec("ziglang"):
            return _cross_compiled(target)
        if for_container:
            raise MusterdError(f"this machine cannot link the launcher statically for an image: {_INSTALL}")
        log.warning("the launcher needs a C library as new as this machine's; for older hosts, %s", _INSTALL)
        return _compiled("dynamic", [*native_compiler(), *LINK_FLAGS])
    except CalledProcessError as error:
        raise MusterdError(f"cannot build the launcher for {platform}: {error.stderr[-500:]}") from None
    except FileNotFoundError:
        raise MusterdError(f"there is no C compiler to build the launcher: {_INSTALL}") from None
    except OSError as error:
        raise MusterdError(f"cannot keep the launcher ({error}): point XDG_CACHE_HOME at a folder") from None


def _cross_compiled(target: str) -> Path:
    if not _kept(target).exists():
        print(f"Building the launcher for {target}, which takes a minute or two, once.", file=sys.stderr)
    oldest_processor = ["-mcpu=generic+v6"] * target.startswith("arm-")  # the first Raspberry Pi's
    return _compiled(
        target, [sys.executable, "-m", "ziglang", "cc", "-target", target, "-s", *oldest_processor]
    )


def _kept(target: str) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "musterd", file_name(target))


def _compiled(target: str, command: Sequence[str]) -> Path:
    if not (path := _kept(target)).exists():
        compile_launcher(command, path)
    return path
