"""What one `musterd serve` holds on its machine: the lock on the project folder, a port and a slot file."""

import errno
import hashlib
import os
import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from musterd.errors import MusterdError
from musterd.file_locks import try_lock
from musterd.project.folder import Project
from musterd.project.served import run_file
from musterd.settings.server import ServerSettings

BACKLOG = 65535
"""The kernel lowers it to its own limit."""
OPEN_FILES = 2**20

_SHARED_MEMORY = Path("/dev/shm")
_DYING_SECONDS = 2


@contextmanager
def sole_server(project: Project) -> Iterator[None]:
    """Other machines may serve the same folder. The lock's file holds the supervisor's process id."""
    project.run_folder.mkdir(exist_ok=True)
    path = run_file(project, "pid")
    held = try_lock(path, seconds=_DYING_SECONDS)  # a killed supervisor's children hold it for a moment
    if held is None:
        pid = path.read_text().strip()
        raise MusterdError(f"{project.folder} is already being served, by process {pid}: stop that first")
    with held:
        path.write_text(f"{os.getpid()}\n")
        try:
            yield
        finally:
            held.truncate(0)


def listen(settings: ServerSettings) -> socket.socket:
    host = settings.listen.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, settings.port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = {
            errno.EADDRINUSE: "the port is in use; choose another with --port",
            errno.EACCES: "only root may use that port; choose one from 1024 up with --port",
        }.get(error.errno or 0, "that is not an address of this machine; change `listen`")
        raise MusterdError(f"cannot listen on {settings.listen} port {settings.port}: {cause}") from None
    listener.setblocking(False)
    return listener


def local_address(listener: socket.socket) -> tuple[str, int]:
    host, port = listener.getsockname()[:2]
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port


def slots_path(project: Project) -> Path:
    """The name follows from the folder, so that a start removes what a killed server left."""
    digest = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{project.folder}")).hexdigest()[:16]
    folder = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else project.run_folder
    return folder / f"musterd-{os.geteuid()}-{digest}.slots"


@contextmanager
def slots_file(project: Project) -> Iterator[str]:
    path = slots_path(project)
    path.unlink(missing_ok=True)
    try:
        yield str(path)
    finally:
        path.unlink(missing_ok=True)


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS may allow less than it says
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
