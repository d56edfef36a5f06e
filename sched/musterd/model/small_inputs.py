"""Inputs that are small enough to be stored in the database, and their names.

in_s<40 digits of the SHA-256>                 shared by any jobs, which are counted
in_j<16 digits of a job's id><the last 24>     one job's own, which is deleted after that job
"""

import hashlib
import os
import re
import stat

from musterd.model.jobs import InputFile

SHARED_PREFIX = "in_s"
OWN_PREFIX = "in_j"
NAME_PATTERN = "in_[js][0-9a-f]{40}"

_NAME = re.compile(NAME_PATTERN)


class SmallInput(InputFile, frozen=True, kw_only=True):
    """An input that brings its content along. It is stored in the transaction that stores its jobs."""

    content: bytes

    def described(self, name: str) -> InputFile:
        """Without the content, as a job records it."""
        return InputFile(
            name=name,
            open_name=self.open_name,
            nbytes=self.nbytes,
            md5=self.md5,
            copy=self.copy,
            sticky=self.sticky,
            executable=self.executable,
        )


def small_input(content: bytes, open_name: str = "") -> SmallInput:
    return SmallInput(
        name=SHARED_PREFIX + hashlib.sha256(content).hexdigest()[:40],
        open_name=open_name,
        nbytes=len(content),
        md5=hashlib.md5(content).hexdigest(),
        content=content,
    )


def read_if_small(path: str, limit: int) -> bytes | None:
    """None for a larger file, one whose size is not as stated, and a pipe, which can be opened only once."""
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode) or found.st_size > limit:
        return None
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # half the system calls of `open`
    try:
        content = os.read(descriptor, found.st_size + 1)
    finally:
        os.close(descriptor)
    return content if len(content) == found.st_size else None


def own_name(job_id: int, name: str) -> str:
    """The name of a job's own copy of a small input."""
    return f"{OWN_PREFIX}{job_id:016x}{name[-24:]}"


def is_small_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def is_counted(file: InputFile) -> bool:
    """Whether `input_file` counts its uses."""
    return not (file.urls or file.name.startswith(OWN_PREFIX))
