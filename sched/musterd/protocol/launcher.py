"""The shell script that makes an ordinary program for Linux or macOS a BOINC app.

It passes on the job's arguments, does the client's hand-shake, and obeys suspend, resume, quit and abort.
The program's standard output becomes the files `stdout` and `stdout.txt`, unless it wrote them itself.
"""

import math
import re
import shlex
from importlib.resources import files
from typing import NamedTuple

LAUNCHER_NAME = "musterd_launcher.sh"
API_VERSION = "7.5.0"
"""For the app version. With less, clients add arguments, or send commands where sh cannot read them."""
STATUS_FILE = "musterd_status"
"""The output that a job started with `cluster_args` writes."""

_WALLTIME_FLAG = "--musterd-walltime="
_STATUS = re.compile(rb"(exit|walltime) ([0-9]{1,3})\n")


class Status(NamedTuple):
    exit_status: int
    """128 plus the signal's number if one ended the program."""
    timed_out: bool


def launcher_script(program_open_name: str) -> bytes:
    """The main program of a version whose own program is copied into the task's folder under this name."""
    script = files(__package__).joinpath("launcher.sh").read_text()
    script = script.replace("@WALLTIME_FLAG@", _WALLTIME_FLAG).replace("@STATUS_FILE@", STATUS_FILE)
    return script.replace("@PROGRAM@", shlex.quote(f"./{program_open_name}")).encode()


def cluster_args(walltime: float) -> str:
    """The word that leads a cluster job's arguments. The task then succeeds however its program ends.

    After `walltime` seconds (0: never) the program gets SIGTERM, and SIGKILL five seconds later.
    """
    return f"{_WALLTIME_FLAG}{math.ceil(walltime)}"


def read_status(content: bytes) -> Status | None:
    """What `STATUS_FILE` says, or None if the launcher did not write this."""
    match = _STATUS.fullmatch(content)
    return Status(int(match[2]), match[1] == b"walltime") if match else None
