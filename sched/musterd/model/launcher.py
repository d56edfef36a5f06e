"""The shell script that makes an ordinary program for Linux or macOS a BOINC app.

It passes on the job's arguments, does the client's hand-shake, and obeys suspend, resume, quit and abort.
The program's standard output becomes the files `stdout` and `stdout.txt`, unless it wrote them itself.
An interrupted program starts again in a clean folder, unless it has written its checkpoint.
"""

import math
import re
import shlex
from importlib.resources import files
from typing import NamedTuple

from musterd.model.apps import AppVersion

LAUNCHER_NAME = "musterd_launcher.sh"
LAUNCHER_REVISION = 1
"""Raise it when apps that have been added must get a changed script."""
API_VERSION = "7.5.0"
"""For the app version. With less, clients add arguments, or send commands where sh cannot read them."""
STATUS_FILE = "musterd_status"
"""The output that a job started with `cluster_args` writes."""
SUCCESS_STATUS = b"exit 0\n"
"""What that output holds if the program succeeded."""
CLIENT_FILES = ("boinc_lockfile", "boinc_mmap_file", "boinc_task_state.xml", "init_data.xml")
"""What the client keeps in a task's folder."""
OWN_FILES = frozenset(
    f"musterd_{name}" for name in ("ended", "seconds", "started", "status", "stdout", "timed_out")
)
FLAG_PREFIX = "--musterd-"
CLUSTER_FLAG = f"{FLAG_PREFIX}walltime="
MIN_CLIENT_LIMIT = 180.0
"""Seconds. A client takes a limit under 120 for 12 hours, and its speed may be revised upwards meanwhile."""

_WALLTIME_FLAG = f"{FLAG_PREFIX}time-limit="
_STATUS = re.compile(rb"(exit|walltime) ([0-9]{1,3})\n")


class Status(NamedTuple):
    exit_status: int
    """128 plus the signal's number if one ended the program."""
    timed_out: bool


def is_launched(version: AppVersion) -> bool:
    return any(file.main_program and file.open_name == LAUNCHER_NAME for file in version.files)


def launcher_script(program_open_name: str, checkpoint: str = "") -> bytes:
    """The main program of a version whose own program is copied into the task's folder under this name."""
    values = {
        "PROGRAM": shlex.quote(f"./{program_open_name}"),
        "CHECKPOINT": shlex.quote(checkpoint and f"./{checkpoint}"),
        "CLUSTER_FLAG": CLUSTER_FLAG,
        "WALLTIME_FLAG": _WALLTIME_FLAG,
        "STATUS_FILE": STATUS_FILE,
        "CLIENT_FILES": " | ".join(CLIENT_FILES),
    }
    script = files(__package__).joinpath("launcher.sh").read_text()
    return re.sub("@([A-Z_]+)@", lambda match: values[match[1]], script).encode()


def walltime_args(walltime: float) -> str:
    """The word that leads the arguments of a task that is to fail once it has run for so many seconds."""
    return f"{_WALLTIME_FLAG}{math.ceil(walltime)}"


def cluster_args(walltime: float) -> str:
    """The word that leads a cluster job's arguments. The task then succeeds however its program ends.

    After `walltime` seconds (0: never) the program gets SIGTERM, and SIGKILL five seconds later.
    """
    return f"{CLUSTER_FLAG}{math.ceil(walltime)}"


def read_status(content: bytes) -> Status | None:
    """What `STATUS_FILE` says, or None if the launcher did not write this."""
    match = _STATUS.fullmatch(content)
    return Status(int(match[2]), match[1] == b"walltime") if match else None
