"""Podman with a store of its own. It pulls nothing: images are made from this machine's programs."""

import re
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.programs import require

# The limits and the runtime are those with which Podman also works inside a container.
_CONFIGURATION = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
netns = "host"
[engine]
runtime = "runc"
pull_policy = "never"
tmp_dir = "{folder}/tmp"
"""
_STORAGE = '[storage]\ndriver = "overlay"\nrunroot = "{folder}/run"\ngraphroot = "{folder}/images"\n'


def podman(*words):
    return subprocess.run(["podman", *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def own_store():
    require("podman", "podman runc")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:  # a short path
        for variable, text in (("CONTAINERS_CONF", _CONFIGURATION), ("CONTAINERS_STORAGE_CONF", _STORAGE)):
            Path(folder, variable).write_text(text.format(folder=folder))
            patch.setenv(variable, f"{folder}/{variable}")
        try:
            yield
        finally:
            podman("rm", "--all", "--force", "--time", "0")
            subprocess.run(["umount", f"{folder}/images/overlay"], capture_output=True)


def import_image(name, programs, folders=(), command=None):
    """An image of these programs, the libraries that they need, and these folders."""
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(file.name, "w", dereference=True) as archive:
            for path in {*programs, *libraries}:
                archive.add(path)
            for path in folders:
                archive.add(
                    path, filter=lambda one: None if re.search("/config-|sitecustom", one.name) else one
                )
        podman("import", "--quiet", *(["--change", f"CMD {command}"] if command else []), file.name, name)


def images():
    return podman("images", "--format", "{{.Repository}}").split()
