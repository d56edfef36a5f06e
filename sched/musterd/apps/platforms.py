"""The system and the processor behind each of BOINC's platform names."""

import difflib
from collections.abc import Collection
from typing import NamedTuple

from musterd.errors import MusterdError

LINUX, ANDROID, WINDOWS, MACOS, FREEBSD = "Linux", "Android", "Windows", "macOS", "FreeBSD"


class Machine(NamedTuple):
    system: str
    processor: str

    def __str__(self) -> str:
        return f"{self.system} on {self.processor}"


PLATFORMS = {
    "windows_x86_64": Machine(WINDOWS, "x86-64"),
    "windows_intelx86": Machine(WINDOWS, "x86"),
    "windows_arm64": Machine(WINDOWS, "Arm64"),
    "x86_64-pc-linux-gnu": Machine(LINUX, "x86-64"),
    "i686-pc-linux-gnu": Machine(LINUX, "x86"),
    "aarch64-unknown-linux-gnu": Machine(LINUX, "Arm64"),
    "arm-unknown-linux-gnueabihf": Machine(LINUX, "Arm"),
    "powerpc64le-unknown-linux-gnu": Machine(LINUX, "PowerPC64LE"),
    "riscv64-unknown-linux-gnu": Machine(LINUX, "RISC-V 64"),
    "x86_64-apple-darwin": Machine(MACOS, "x86-64"),
    "arm64-apple-darwin": Machine(MACOS, "Arm64"),
    "i686-apple-darwin": Machine(MACOS, "x86"),
    "powerpc-apple-darwin": Machine(MACOS, "PowerPC"),
    "aarch64-android-linux-gnu": Machine(ANDROID, "Arm64"),
    "arm-android-linux-gnu": Machine(ANDROID, "Arm"),
    "x86_64-android-linux-gnu": Machine(ANDROID, "x86-64"),
    "x86-android-linux-gnu": Machine(ANDROID, "x86"),
    "x86_64-pc-freebsd": Machine(FREEBSD, "x86-64"),
}


def platforms_of(machines: Collection[Machine]) -> list[str]:
    return [name for name, machine in PLATFORMS.items() if machine in machines]


def check_platform(name: str, in_use: Collection[str]) -> None:
    """A version for a platform that no client reports would never be sent."""
    if name not in (known := [*PLATFORMS, *in_use]):
        nearest = difflib.get_close_matches(name.lower(), known, n=1)
        remedy = f"did you mean {nearest[0]}?" if nearest else f"the usual ones are {', '.join(PLATFORMS)}."
        raise MusterdError(
            f"the platform {name[:80]!r} is unknown; {remedy} If your hosts do report it, give --new-platform"
        )
