"""Compiles the launcher. setup.py runs this file too, so it imports only the standard library."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).with_name("src")
FLAGS = ("-std=gnu11", "-O1", "-Wall", "-Wextra", "-ffunction-sections", "-fdata-sections")
LINK_FLAGS = ("-s", "-Wl,--gc-sections")
# Linked statically, it runs with any C library, and in a container that has none.
NATIVE_FLAGS = ("-mmacosx-version-min=11",) if sys.platform == "darwin" else (*LINK_FLAGS, "-static")
NATIVE = "native"


def file_name(target: str) -> str:
    """Changes with the source, so a build is never stale."""
    paths = [*sorted(SOURCES.iterdir()), Path(__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    return f"{target}-{digest[:16]}.bin"


def native_compiler() -> list[str]:
    return os.environ.get("CC", "cc").split()


def compile_launcher(command: Sequence[str], output: Path) -> None:
    """Raises `CalledProcessError` with the compiler's messages. The output appears whole or not at all."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        built, sources = Path(folder, "launcher.exe"), sorted(path.name for path in SOURCES.glob("*.c"))
        words = [*command, *FLAGS, "-o", str(built.absolute()), *sources]
        subprocess.run(words, cwd=SOURCES, check=True, capture_output=True, errors="replace")
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(output)
