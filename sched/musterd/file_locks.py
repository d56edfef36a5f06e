"""File locks between processes. The kernel drops one when its last holder dies, so none is ever stale."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO

POLL_SECONDS = 0.01


def lock(path: Path, *, shared: bool = False) -> BinaryIO:
    """Waits for the lock. Closing the file gives it up; child processes that inherit the file hold it too."""
    file = path.open("ab")
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    return file


def try_lock(path: Path, *, shared: bool = False, seconds: float = 0) -> BinaryIO | None:
    """As `lock`, but gives up after `seconds`."""
    file = path.open("ab")
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(POLL_SECONDS)
