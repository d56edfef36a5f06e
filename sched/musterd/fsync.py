"""File operations that survive a power cut once they have returned."""

import ctypes
import os
import sys
from functools import lru_cache
from pathlib import Path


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
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(folder))
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Makes `folder` and its parents where they are missing."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def start_writing_out(descriptor: int, start: int = 0) -> None:
    """Starts write-back of the bytes from `start` on, so that a later fsync has less to wait for."""
    # On Linux this advice starts the writes, and drops no page that is still being written.
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, start, 0, os.POSIX_FADV_DONTNEED)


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
