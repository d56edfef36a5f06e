"""Debian's programs that some tests run."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest


def require(program, package):
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        give_up = pytest.fail if os.environ.get("MUSTERD_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up(f"{program} is not installed (Debian: apt-get install {package})")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(*command):
    process = subprocess.Popen([str(word) for word in command])
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
