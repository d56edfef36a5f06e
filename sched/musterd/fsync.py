"""File operations that survive a power cut once they have returned."""

import ctypes
import errno
import os
import sys
from functools import cache, lru_cache
from pathlib import Path

_STEP_BYTES = 2**20
_CACHED_BYTES = 2**26
_WAIT, _WRITE, _WAIT_AFTER = 1, 2, 4  # the flags of sync_file_range(2)


def sync_folder(folder: Path | str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_file(path: Path) -> None:
    """Syncs the file's content and its folder entry."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    sync_folder(path.parent)


def sync_path(folder: Path | str, top: Path | str) -> None:
    """Syncs `folder` and its parents up to `top`, since whoever made them may not have synced them yet."""
    sync_folder(folder)
    _sync_names(os.fspath(folder), os.fspath(top))


@lru_cache(maxsize=4096)
def _sync_names(folder: str, top: str) -> None:
    if folder != top:
        sync_folder(parent := os.path.dirname(folder))
        _sync_names(parent, top)


def sync_file_system(folder: Path | str) -> None:
    """Syncs everything on the folder's file system, which for many new files is far quicker. Linux only."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if _libc().syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(folder))
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Makes `folder` and its parents where they are missing."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


class WriteBack:
    """Sends a growing file to the disk in small steps, so that no other sync queues behind much of it."""

    def __init__(self, descriptor: int, start: int) -> None:
        self._descriptor = descriptor
        self._finished = self._started = start

    def written_to(self, end: int) -> None:
        """Starts on what is new, and waits for the step before. Only `os.fsync` makes any of it durable."""
        if sys.platform != "linux" or end - self._started < _STEP_BYTES:
            return
        self._sync_range(self._started, end, _WRITE)
        if (nbytes := self._started - self._finished) > 0:
            self._sync_range(self._finished, self._started, _WAIT | _WRITE | _WAIT_AFTER)
            if self._finished >= _CACHED_BYTES:  # or it would push the database out of the cache
                os.posix_fadvise(self._descriptor, self._finished, nbytes, os.POSIX_FADV_DONTNEED)
        self._finished, self._started = self._started, end

    def _sync_range(self, start: int, stop: int, flags: int) -> None:
        offset, nbytes = ctypes.c_int64(start), ctypes.c_int64(stop - start)
        # A write error is reported only once, so the final sync would not see one that is dropped here.
        failed = _libc().sync_file_range(self._descriptor, offset, nbytes, flags)
        if failed and (number := ctypes.get_errno()) != errno.ENOSYS:
            raise OSError(number, os.strerror(number))


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    """Writes a file atomically, whether or not it exists."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    write_new(draft, text, mode)
    draft.replace(path)
    sync_folder(path.parent)


def write_new(path: Path, text: str, mode: int) -> None:
    """Writes a file that must not exist yet. It never has a wider mode than `mode`."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)
