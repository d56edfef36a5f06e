"""A job as a version with the current launcher gets it. Other versions of its app get it unchanged."""

import re
from functools import lru_cache

from msgspec.structs import replace

from musterd.boinc.workunits import DispatchJob
from musterd.model.apps import Launch
from musterd.model.launcher import OUTPUT_PREFIX

COMMAND_LINE = b"<command_line>\n"

_THREADS = re.compile(r"--nthreads \d+ ?")
_Outputs = tuple[tuple[int, bytes, bytes], ...]


def for_launcher(job: DispatchJob) -> DispatchJob:
    description = with_first_argument(job.description, job.launcher_flags)
    return replace(job, description=description, outputs=_numbered(job.outputs))


def class_arguments(launch: Launch | None, arguments: str) -> str:
    """What a plan class adds to a job's arguments. An ordinary program finds its threads in variables."""
    return arguments if launch is None or launch.takes_nthreads else _THREADS.sub("", arguments).strip()


def with_first_argument(description: bytes, word: bytes) -> bytes:
    if COMMAND_LINE in description:
        return description.replace(COMMAND_LINE, b"%b%b " % (COMMAND_LINE, word))
    return b"%b%b%b\n</command_line>\n" % (description, COMMAND_LINE, word)


@lru_cache(maxsize=256)
def _numbered(outputs: _Outputs) -> _Outputs:
    """A client backs off after a task that lacks an output, so the launcher and the server check instead."""
    ref = b"<open_name>%b%d</open_name>\n<copy_file/>\n<optional/>\n"
    return tuple(
        (limit, info, ref % (OUTPUT_PREFIX.encode(), n)) for n, (limit, info, _) in enumerate(outputs)
    )
