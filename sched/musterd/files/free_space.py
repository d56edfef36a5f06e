"""Refuses writes while a disk still has a little room, since a database that runs out of it stops."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

_RESERVE_BYTES = 2**28


def require_room(folder: Path, nbytes: int = 0) -> None:
    """Fails like a full disk."""
    disk = shutil.disk_usage(folder)
    if disk.free - nbytes < min(_RESERVE_BYTES, disk.total // 50):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def require_database_room(database_folder: Path) -> None:
    """The disk of a database that is not embedded cannot be seen from here, so it always passes."""
    with suppress(FileNotFoundError):
        require_room(database_folder)
