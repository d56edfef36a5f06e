"""Saves outputs into a user's folder: checked, synced, and never in place of another file unless told to."""

import hashlib
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from musterd.errors import MusterdError
from musterd.fsync import sync_file_system, sync_folder
from musterd.model import archives
from musterd.model.jobs import ARCHIVE_SUFFIX

_SMALLEST_GROUP = 16  # syncing a file system also waits for what other programs have written
_THREADS = min(4, os.cpu_count() or 1)
_NO_NAMES = ("", ".", "..")

_NewFile = tuple[int, str, str, bytes]
"""Its position, folder, name and content."""


class Conflict(MusterdError):
    """Something else is where an output belongs."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} exists and differs from the output")
        self.path = path


class Damaged(MusterdError):
    """The bytes are not those that were validated."""


def check_content(file: BinaryIO, nbytes: int, md5: str, name: str) -> None:
    if not _has_content(file, nbytes, md5):
        raise Damaged(f"{name} does not have the size and MD5 with which it was validated")


def _has_content(file: BinaryIO, nbytes: int, md5: str) -> bool:
    return file.seek(0, os.SEEK_END) == nbytes and md5 in ("", _md5(file))


def _md5(file: BinaryIO) -> str:
    file.seek(0)
    digest = hashlib.md5()
    while chunk := file.read(2**16):
        digest.update(chunk)
    return digest.hexdigest()


class Saver:
    """`save` may be called from several threads. What it has saved outlasts a power cut after `sync`."""

    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._unsynced: set[Path] = set()
        # Two jobs may have one name, or names that differ only in case. Neither may overwrite the other.
        self._own_inodes: set[int] = set()
        self._naming = threading.Lock()

    def save(self, name: str, nbytes: int, md5: str, write: Callable[[BinaryIO], object]) -> int:
        """Returns how many files are new: an archive is unpacked. May raise `Conflict` or `Damaged`."""
        if not name.endswith(ARCHIVE_SUFFIX):
            return self._save_file(name, nbytes, md5, write)
        self._make_folder(self._folder)
        with tempfile.TemporaryFile(prefix=".partial-", dir=self._folder) as archive:
            write(archive)
            check_content(archive, nbytes, md5, name)
            try:
                members = archives.members(archive)
            except archives.BadArchive as error:
                raise Damaged(f"{name} {error}") from None
            return sum(self._save_member(os.path.dirname(name), member, archive) for member in members)

    def _save_member(self, folder: str, member: archives.Member, archive: BinaryIO) -> bool:
        name = os.path.join(folder, member.name)
        return self._save_file(name, member.nbytes, "", lambda file: file.writelines(member.chunks(archive)))

    def _save_file(self, name: str, nbytes: int, md5: str, write: Callable[[BinaryIO], object]) -> bool:
        """False if the file was there already. After an error, no file has changed."""
        target = self._folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise MusterdError(f"{name} would lie outside {self._folder}")
        if md5:
            if self._holds(target, nbytes, md5):
                return False
            self._require_free(target)
        self._make_folder(target.parent)
        partial = target.with_name(f".partial-{secrets.token_hex(8)}")
        try:
            with partial.open("x+b") as file:
                write(file)
                check_content(file, nbytes, md5, name)
                if not md5 and self._holds(target, nbytes, md5 := _md5(file)):
                    return False
                os.fsync(file.fileno())
            with self._naming:
                if self._holds(target, nbytes, md5):  # two of a job's outputs may match one file
                    return False
                self._require_free(target)
                partial.replace(target)
                self._note(target)
        except OSError as error:
            if error.errno and not error.filename:  # as that of a failed write
                error.filename = str(target)
            raise
        finally:
            partial.unlink(missing_ok=True)
        return True

    def save_new(self, files: Mapping[int, tuple[str, bytes]]) -> set[int]:
        """Takes names and checked contents by position, and returns the positions saved. They share one sync.

        It takes only `<folder>/<file>` in a folder that does not exist yet. Give the others to `save`.
        """
        if sys.platform != "linux" or len(files) < _SMALLEST_GROUP:
            return set()
        self._make_folder(self._folder)
        # Making a folder locks its parent, so each thread has a parent of its own.
        shares: list[list[_NewFile]] = [[] for _ in range(_THREADS)]
        for position, (name, content) in files.items():
            folder, _, file = name.partition("/")
            if not ("/" in file or folder in _NO_NAMES or file in _NO_NAMES or file.endswith(ARCHIVE_SUFFIX)):
                shares[hash(folder) % _THREADS].append((position, folder, file, content))
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self._folder) as top:
            stagings = [f"{top}/{number}" for number in range(_THREADS)]
            try:
                with ThreadPoolExecutor(_THREADS) as threads:
                    staged = list(threads.map(self._stage, stagings, shares))
            except OSError:  # `save` meets it too, and names the file
                return set()
            if any(staged):
                sync_file_system(top)
            saved = {each for part in zip(stagings, staged, strict=True) for each in self._publish(*part)}
        self._unsynced.add(self._folder)
        if self._overwrite:
            self._own_inodes.update(os.lstat(f"{self._folder}/{files[each][0]}").st_ino for each in saved)
        return saved

    def _publish(self, staging: str, staged: dict[str, list[int]]) -> Iterator[int]:
        destination = str(self._folder)
        for folder, positions in staged.items():
            try:
                os.rename(f"{staging}/{folder}", f"{destination}/{folder}")
            except OSError:  # the name has been taken, and a folder replaces nothing but an empty folder
                continue
            yield from positions

    def _stage(self, staging: str, files: Sequence[_NewFile]) -> dict[str, list[int]]:
        """The positions of the files that it has written, by folder."""
        os.mkdir(staging)
        destination = str(self._folder)
        staged: dict[str, list[int]] = {}
        for position, folder, file, content in files:
            if folder not in staged:
                if os.access(f"{destination}/{folder}", os.F_OK):
                    continue
                os.mkdir(f"{staging}/{folder}")
                staged[folder] = []
            descriptor = os.open(f"{staging}/{folder}/{file}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            try:
                while content:
                    content = content[os.write(descriptor, content) :]
            finally:
                os.close(descriptor)
            staged[folder].append(position)
        return staged

    def sync(self) -> None:
        while self._unsynced:
            sync_folder(self._unsynced.pop())

    def _holds(self, target: Path, nbytes: int, md5: str) -> bool:
        if not target.is_file():
            return False
        with target.open("rb") as file:
            if not _has_content(file, nbytes, md5):
                return False
            os.fsync(file.fileno())  # whoever put it there may not have
        self._note(target)
        return True

    def _require_free(self, target: Path) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            inode = target.lstat().st_ino
            if not self._overwrite or target.is_dir() or inode in self._own_inodes:
                raise Conflict(target)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            try:
                folder.mkdir(exist_ok=True)
            except FileExistsError:
                raise Conflict(folder) from None
            self._unsynced.add(folder.parent)

    def _note(self, target: Path) -> None:
        self._unsynced.update(self._folder / each for each in target.relative_to(self._folder).parents)
        if self._overwrite:
            self._own_inodes.add(target.lstat().st_ino)
