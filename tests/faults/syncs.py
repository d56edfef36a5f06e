"""Records what each `os.fsync` makes durable, so that all else can be taken away.

The rule is the least that POSIX promises: a file's sync keeps its bytes, and a folder's sync keeps its names.
Real file systems often keep more, which would hide a missing sync. Files are taken only to grow.
"""

import json
import os
import shutil
import stat
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

CAN_RECORD = os.path.isdir("/proc/self/fd")
SYNCS = {
    "large-upload": "FolderUpload.stage",
    "upload-name": "FileStore.sync_output",
    "input": "FileStore._add",
    "input-name": "FileStore._keep",
    "new-folder": "make_folder",
}
"""Those on the way of uploads and submissions, and the functions that make them."""


class SyncRecord:
    """Of all that is under `root`, which starts empty. Several processes may add to it, through `notes`."""

    def __init__(self, root, notes):
        self._root, self._notes = Path(root), Path(notes)
        # A link to each synced file, so that a deletion can be undone and no inode's number comes twice.
        self._links = self._root.with_name(f"{self._root.name}.synced")
        self._durable = {}
        """By inode: a file's size, or a folder's {name: inode}."""
        for folder in (self._root, self._notes, self._links):
            folder.mkdir(exist_ok=True)

    @contextmanager
    def recording(self, without=None):
        """`without` is a key of SYNCS, which then does nothing."""
        real = os.fsync

        def fsync(descriptor):
            caller = sys._getframe(1)
            while caller.f_code.co_name in ("sync_folder", "sync_path"):
                caller = caller.f_back
            if caller.f_code.co_qualname != SYNCS.get(without):
                self._sync(descriptor, real)

        with patch.object(os, "fsync", fsync):
            yield self

    def discard_the_rest(self, whole=()):
        """Nothing may be writing. The folders in `whole` are kept or lost with all that they hold."""
        notes = list(self._notes.iterdir())
        finished = sorted((*map(int, note.stem.split("-")), note) for note in notes if note.suffix == ".json")
        latest = {inode: note for _, inode, _, note in finished}
        self._durable |= {inode: json.loads(note.read_bytes()) for inode, note in latest.items()}
        for note in notes:
            note.unlink()
        self._roll_back(str(self._root), set(map(str, whole)))

    def _sync(self, descriptor, real):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        began, found = time.monotonic_ns(), os.fstat(descriptor)
        if not (found.st_nlink and f"{path}/".startswith(f"{self._root}/")):
            real(descriptor)
            return
        if stat.S_ISDIR(found.st_mode):
            state = {entry.name: entry.inode() for entry in os.scandir(path)}
        else:
            state = found.st_size
            with suppress(FileExistsError):
                os.link(path, self._links / str(found.st_ino))
        real(descriptor)
        note = self._notes / f"{began}-{found.st_ino}-{os.getpid()}"
        note.write_text(json.dumps(state))
        note.rename(note.with_suffix(".json"))

    def _roll_back(self, folder, whole):
        names = dict(self._durable.get(os.stat(folder).st_ino, {}))
        for entry in list(os.scandir(folder)):
            is_folder = entry.is_dir(follow_symlinks=False)
            if names.get(entry.name) != entry.inode():
                (shutil.rmtree if is_folder else os.unlink)(entry.path)
                continue
            del names[entry.name]
            if not is_folder:
                self._cut(entry.path, entry.inode())
            elif entry.path not in whole:
                self._roll_back(entry.path, whole)
        for name, inode in names.items():
            with suppress(FileNotFoundError):
                os.link(self._links / str(inode), f"{folder}/{name}")
                self._cut(f"{folder}/{name}", inode)

    def _cut(self, path, inode):
        if os.stat(path).st_size > (size := self._durable.get(inode, 0)):
            os.truncate(path, size)
