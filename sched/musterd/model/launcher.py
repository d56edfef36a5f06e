"""What the server and the launcher tell each other. The launcher makes an ordinary program a BOINC app.

Its source is in `musterd.launcher`. Revisions 0 and 1 were shell scripts, which stored versions may have.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from musterd.errors import MusterdError
from musterd.model.apps import AppVersion, Launch
from musterd.model.jobs import InputFile, OutputFile

LAUNCHER_NAME = "musterd_launcher"
SETTINGS_NAME = "musterd_settings"
SUPERVISOR_NAME = "musterd_supervisor"
"""The launcher for Linux, which runs inside a container."""
LAUNCHER_REVISION = 2
"""Raise it when apps that have been added must get a changed launcher."""
API_VERSION = "7.5.0"
"""For the app version. With less, clients add arguments, or share their memory in another way."""
CLIENT_FOLDER = "musterd_files"
"""The version's `file_prefix`. The client puts inputs there and takes outputs from there."""
OUTPUT_PREFIX = "musterd_output_"
"""With its number, the name under which the client takes an output."""
STATUS_FILE = "musterd_status"
"""The output that a job started with `cluster_args` writes."""
SUCCESS_STATUS = b"exit 0\n"
"""What that output holds if the program succeeded."""
FAILURE_MARK = "musterd: failed with status "
"""Starts the last line of stderr if a task has failed that its client takes for a success."""
CLIENT_FILES = ("boinc_lockfile", "boinc_mmap_file", "boinc_task_state.xml", "init_data.xml")
"""What the client keeps in a task's folder."""
FLAG_PREFIX = "--musterd-"
CLUSTER_FLAG = f"{FLAG_PREFIX}walltime="
MIN_CLIENT_LIMIT = 180.0
"""Seconds. A client takes a limit under 120 for 12 hours, and its speed may be revised upwards meanwhile."""
MAX_FLAG_BYTES = 14_000
"""A client's command line has room for this much beside a job's arguments."""
MAX_ENVIRONMENT_BYTES = 30_000

_MAIN_NAMES = (LAUNCHER_NAME, f"{LAUNCHER_NAME}.exe", f"{LAUNCHER_NAME}.sh")
_VERSION_FILES = (*_MAIN_NAMES, SETTINGS_NAME, SUPERVISOR_NAME)
_WORKING_FILES = "ended engine files seconds shared started status stdout task timed_out"
OWN_FILES = frozenset((*_VERSION_FILES, *(f"musterd_{name}" for name in _WORKING_FILES.split())))
_WALLTIME_FLAG = f"{FLAG_PREFIX}time-limit="
_STATUS = re.compile(rb"(exit|walltime) ([0-9]{1,3})\n")
_FAILURE = re.compile(f"{FAILURE_MARK}(-?[0-9]{{1,10}}): (.{{1,400}})")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=[^\0\ud800-\udfff]*")


class Status(NamedTuple):
    exit_status: int
    """128 plus the signal's number if one ended the program."""
    timed_out: bool


class Failure(NamedTuple):
    exit_status: int
    """0 if the program succeeded, and something is wrong with its files."""
    reason: str


def is_launched(version: AppVersion) -> bool:
    return any(file.main_program and file.open_name in _MAIN_NAMES for file in version.files)


def own_files(version: AppVersion) -> tuple[InputFile, ...]:
    """Those that are not the launcher's."""
    return tuple(file for file in version.files if file.open_name not in _VERSION_FILES)


def launch_of(version: AppVersion) -> Launch:
    """What a version with a launcher of any revision runs."""
    if version.launch:
        return version.launch
    program, *others = (file.open_name for file in own_files(version))
    return Launch(program=program, files=tuple(others), checkpoint=version.checkpoint, takes_nthreads=True)


def check_not_the_launchers(open_name: str) -> None:
    if open_name in OWN_FILES or open_name.startswith(OUTPUT_PREFIX):
        raise MusterdError(f"the launcher uses the file name {open_name!r} itself; choose another")


def check_launch(launch: Launch) -> None:
    for name in (launch.program, *launch.files):
        check_not_the_launchers(name)
        if name == "stderr.txt":
            raise MusterdError(f"the client uses the file name {name!r} itself; choose another")
    for variable in launch.env:
        if not _VARIABLE.fullmatch(variable):
            raise MusterdError(
                f"--env takes NAME=VALUE, with letters, digits and _ in the name, not {variable[:60]!r}"
            )
    if len("".join((*launch.env, *launch.command)).encode(errors="replace")) > MAX_ENVIRONMENT_BYTES:
        raise MusterdError(
            f"--env and the command may take {MAX_ENVIRONMENT_BYTES:,} bytes; put the rest in a --file"
        )


def settings_file(launch: Launch, supervisor: str) -> bytes:
    """`supervisor` is the open name of the version's launcher for Linux."""
    single = {"program": launch.program, "checkpoint": launch.checkpoint}
    if launch.image:
        single |= {"image": launch.image, "image_name": launch.image_name, "supervisor": supervisor}
    records = [f"{key}={value}" for key, value in single.items() if value]
    for key, values in (("file", launch.files), ("env", launch.env), ("word", launch.command)):
        records += [f"{key}={value}" for value in values]
    return "".join(f"{record}\0" for record in records).encode(errors="surrogateescape")


def job_flags(outputs: Sequence[OutputFile], ncpus: int) -> str:
    """The words that lead a task's arguments, to tell the launcher of its job."""
    return f"{FLAG_PREFIX}outputs={','.join(_listed(outputs))}" + f" {FLAG_PREFIX}threads={ncpus}" * (
        ncpus > 1
    )


def check_launched_outputs(outputs: Sequence[OutputFile]) -> None:
    if len(job_flags(outputs, 1)) > MAX_FLAG_BYTES:
        raise MusterdError(
            f"the outputs' names take over {MAX_FLAG_BYTES:,} bytes; name their folder or a pattern instead"
        )


def _listed(outputs: Sequence[OutputFile]) -> Iterable[str]:
    limit = None
    for output in outputs:
        kind = "o" * output.optional + "a" * output.archive
        yield f"{kind}{'' if output.max_nbytes == limit else output.max_nbytes}:{quote(output.open_name)}"
        limit = output.max_nbytes


def walltime_args(walltime: float) -> str:
    """The word that leads the arguments of a task that is to fail once it has run for so many seconds."""
    return f"{_WALLTIME_FLAG}{math.ceil(walltime)}"


def cluster_args(walltime: float) -> str:
    """The word that leads a cluster job's arguments. With any launcher, its client then sees no failure.

    After `walltime` seconds (0: never) the program gets SIGTERM, and SIGKILL five seconds later.
    """
    return f"{CLUSTER_FLAG}{math.ceil(walltime)}"


def read_status(content: bytes) -> Status | None:
    """What `STATUS_FILE` says, or None if the launcher did not write this."""
    match = _STATUS.fullmatch(content)
    return Status(int(match[2]), match[1] == b"walltime") if match else None


def read_failure(stderr: str) -> Failure | None:
    match = _FAILURE.fullmatch(stderr.rstrip().rpartition("\n")[2])
    return Failure(int(match[1]), match[2]) if match and -(2**31) <= int(match[1]) < 2**31 else None
