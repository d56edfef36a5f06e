"""Stored files: inputs and programs by content, outputs by task.

Every method blocks, so the event loop calls them in a thread. What it stores is durable on return.

    download/<2 hex digits>/<name>                       what hosts may fetch
    upload/<3 hex digits>/<output>                       whole outputs, named <job>_<replica>_<index>
    upload/<3 hex digits>/<output>-versions/<output>.*   further uploads of an output
    incoming/                                            whatever is still being written

A stored output is never replaced, so no write, however late, changes what has been validated.
"""

import fcntl
import filecmp
import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple, Protocol, TypeAlias, TypeVar

from musterd.clock import DAY
from musterd.files.free_space import require_room
from musterd.fsync import WriteBack, make_folder, sync_folder, sync_path
from musterd.model.jobs import InputFile

T = TypeVar("T")
K = TypeVar("K")

_STORED_NAME = re.compile(r"(?:in|app)_([0-9a-f]{2})[0-9a-f]{38}(?:\.[A-Za-z0-9]{1,16})?")
_KEPT_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,16}")
_NAME_DIGITS = 40
_OUTPUT_FOLDERS = 1024
_JOBS_PER_FOLDER = 1024  # consecutive jobs end at about the same time, so they share one folder sync
KEPT_FOLDERS = ("download", "upload")
CHUNK_BYTES = 2**20
MAX_VERSIONS = 10
SMALL_BYTES = 2**16
"""A file up to this size is kept in the database, not here."""


class OutputKey(NamedTuple):
    job_id: int
    replica: int
    number: int
    """Its index among the job's outputs."""
    version: str = ""
    """Which upload of it: `<ordinal>-<MD5>-<random>`, or empty for the one under its plain name."""

    @property
    def name(self) -> str:
        return f"{self.job_id}_{self.replica}_{self.number}"


FileKey: TypeAlias = OutputKey | str
"""An output, or the name of an input or program."""


class Stored(NamedTuple):
    nbytes: int
    written_at: float


def relative_path(file: FileKey) -> str:
    """Its path within the store. Empty for a name that the store never gives."""
    if isinstance(file, OutputKey):
        if file.version:
            return f"{versions_folder(file)}/{file.name}.{file.version}"
        return f"upload/{file.job_id // _JOBS_PER_FOLDER % _OUTPUT_FOLDERS:03x}/{file.name}"
    match = _STORED_NAME.fullmatch(file)
    return f"download/{match[1]}/{file}" if match else ""


def input_name(sha256: bytes) -> str:
    """The name under which `add_input` stores content with this digest."""
    return f"in_{sha256.hex()[:_NAME_DIGITS]}"


def versions_folder(key: OutputKey) -> str:
    return f"{relative_path(key._replace(version=''))}-versions"  # SeaweedFS hides folders named *.versions


def versions_among(key: OutputKey, listing: Iterable[tuple[str, Stored]]) -> dict[OutputKey, Stored]:
    """The output's versions in a listing of its `versions_folder`, oldest first."""
    return {key._replace(version=path.rpartition(".")[2]): stored for path, stored in sorted(listing)}


def next_version(key: OutputKey, md5: str, earlier: Sequence[OutputKey]) -> OutputKey:
    """The last of `earlier` if it has this content, or else a name that no other upload gets."""
    if earlier and f"-{md5}-" in earlier[-1].version:
        return earlier[-1]
    if len(earlier) >= MAX_VERSIONS:
        raise TooManyVersions
    return key._replace(version=f"{len(earlier):02}-{md5}-{secrets.token_hex(8)}")


class TooManyVersions(Exception):
    """The output has been uploaded too often, each time with other content."""


class UploadBusy(Exception):
    """Another upload of the same output is under way."""


class UploadGap(Exception):
    """The upload starts beyond the bytes that are held."""


class Upload(Protocol):
    """One attempt to finish an output: `write`..., `seal`, `stage`, `publish`, and always `close`.

    A client that is told a file's full size counts the file as uploaded. So the partial file, whose size
    it is told, never gets the last bytes.
    """

    key: OutputKey
    """Once it is published, this has its version."""

    def write(self, chunk: bytes) -> None:
        """Adds bytes that are not the file's last."""

    def seal(self, last_chunk: bytes) -> str:
        """Ends the file and returns its MD5. Unless it is then published, the next attempt starts over."""

    def stage(self) -> None:
        """Does the slow part of publishing."""

    def publish(self) -> None:
        """Makes it visible under its name, durably."""

    def close(self) -> None: ...


class FileStore:
    """Keeps the files in a folder, which machines may share. `open_files` picks the store."""

    is_local = True
    """Whether stored files have paths. `on_disk` gives a store where they do."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder)
        self._incoming = folder / "incoming"

    def check(self) -> None:
        """Raises OSError if the store is out of reach."""
        make_folder(self._incoming)
        probe, link = Path(self._temporary()), Path(self._temporary())
        probe.touch()
        try:
            link.hardlink_to(probe)
            link.unlink()
        except OSError as error:
            raise OSError(f"{self._folder} must allow hard links: {error.strerror}") from None
        finally:
            probe.unlink()

    def probe(self, key: OutputKey | None = None, nbytes: int = 0) -> None:
        """Raises OSError if an upload like this, or any, would be refused. It leaves nothing behind."""
        self._probe_room(nbytes)
        target = self.path(key).parent if key else Path(self._folder, "upload")
        nearest = next(folder for folder in (target, *target.parents) if folder.exists())
        for folder in self._incoming, nearest:
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(b"probe")
                os.fsync(file.fileno())

    def stat(self, file: FileKey) -> Stored | None:
        """None if it is not stored. A partial upload does not count."""
        if relative_path(file):
            with suppress(FileNotFoundError):
                found = os.stat(self.location(file))
                return Stored(found.st_size, found.st_mtime)
        return None

    def read(self, file: FileKey, start: int, stop: int) -> bytes:
        with self.path(file).open("rb") as stored:
            stored.seek(start)
            return stored.read(stop - start)

    def chunks(self, file: FileKey, nbytes: int) -> Iterator[bytes]:
        """Reads the whole file, whose size is `nbytes`."""
        with open(self.location(file), "rb", buffering=0) as stored:
            while chunk := stored.read(min(nbytes + 1, CHUNK_BYTES)):
                yield chunk

    def versions(self, key: OutputKey) -> dict[OutputKey, Stored]:
        """Every whole upload of an output, oldest first."""
        plain = key._replace(version="")
        found = {plain: stored} if (stored := self.stat(plain)) else {}
        with suppress(FileNotFoundError), os.scandir(f"{self._folder}/{versions_folder(key)}") as entries:
            listing = [(each.name, Stored(each.stat().st_size, each.stat().st_mtime)) for each in entries]
            found |= versions_among(key, listing)
        return found

    def copy(self, file: FileKey, nbytes: int, target: Path) -> None:
        shutil.copyfile(self.path(file), target)

    def each(self, access: Callable[[K], T], files: Iterable[K]) -> list[T]:
        """Like `map`, but several at a time where each access is a round trip."""
        return list(map(access, files))

    @contextmanager
    def on_disk(self, keys: Iterable[OutputKey]) -> Iterator["FileStore"]:
        """A local store with every version of these outputs, for code that needs their paths."""
        yield self

    def scratch_folder(self) -> "tempfile.TemporaryDirectory[str]":
        """A folder for copies. `sweep` deletes one that a killed process left."""
        make_folder(self._incoming)
        return tempfile.TemporaryDirectory(dir=self._incoming, ignore_cleanup_errors=True)

    def path(self, file: FileKey) -> Path:
        return Path(self.location(file))

    def location(self, file: FileKey) -> str:
        """`path` as text, since making a Path takes longer than opening the file."""
        assert self.is_local
        return f"{self._folder}/{relative_path(file)}"

    def add_input(self, source: BinaryIO, open_name: str = "") -> InputFile:
        """Stores a job's input. Adding the same content again renews it (see `delete_input`)."""
        return self._add(source, open_name, "in", "")

    def add_program(self, source: BinaryIO, open_name: str) -> InputFile:
        """Stores a file of an app version, unsigned. It never shares its name with an input."""
        suffix = PurePath(open_name).suffix  # Windows needs it to run the file
        return self._add(source, open_name, "app", suffix if _KEPT_SUFFIX.fullmatch(suffix) else "")

    def reuse_output(self, key: OutputKey, nbytes: int, name: str) -> None:
        """Stores an output as the input `name` too. In a folder they share their bytes."""
        make_folder(self._incoming)
        temporary = Path(self._temporary())
        try:
            if self.is_local:
                temporary.hardlink_to(self.path(key))
            else:
                self._require_room(nbytes)
                self.copy(key, nbytes, temporary)
            self._keep(temporary, name)
        finally:
            temporary.unlink(missing_ok=True)

    def input_names(self) -> Iterator[str]:
        """The names of all stored inputs and programs."""
        for folder, _, names in os.walk(f"{self._folder}/download"):
            yield from (name for name in names if self.location(name) == f"{folder}/{name}")

    def delete_input(self, name: str, added_before: float = float("inf")) -> bool:
        """Returns whether it is gone. One added since `added_before` stays: a submission may need it."""
        with suppress(FileNotFoundError):
            if stored := self.stat(name):
                if stored.written_at >= added_before:
                    return False
                self.path(name).unlink()
        return True

    def delete_outputs(self, keys: Iterable[OutputKey]) -> None:
        for key in keys:
            self.path(key).unlink(missing_ok=True)
            self._partial_path(key).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.rmtree(f"{self._folder}/{versions_folder(key)}")

    def held_bytes(self, key: OutputKey) -> int:
        """Where an upload may resume. It is the file's full size only if the file is whole and durable."""
        with suppress(FileNotFoundError):
            return self._partial_path(key).stat().st_size
        for last, stored in reversed(self.versions(key).items()):
            self.sync_output(last)  # its upload may have died just before doing so
            return stored.nbytes
        return 0

    def start_upload(self, key: OutputKey, offset: int, nbytes: int) -> Upload:
        self._require_room(nbytes - offset)
        return FolderUpload(self, key, self._partial_path(key), self._temporary(), offset)

    def import_output(self, key: OutputKey, source: Path) -> None:
        """Stores it under its plain name, in place of what an earlier import left there."""
        make_folder(self._incoming)
        self._require_room(source.stat().st_size)
        temporary = Path(self._temporary())
        try:
            with source.open("rb") as original, temporary.open("xb") as copy:
                shutil.copyfileobj(original, copy)
                copy.flush()
                os.fsync(copy.fileno())
            self._keep(temporary, key)
        finally:
            temporary.unlink(missing_ok=True)

    def sync_output(self, key: OutputKey) -> None:
        """Syncs its folder, so that its name survives a power cut."""
        sync_path(os.path.dirname(self.location(key)), self._folder)

    def sweep(self, written_before: float) -> None:
        """Deletes abandoned uploads and what killed processes left half written."""
        for path in self._incoming.glob("*"):
            with suppress(FileNotFoundError):
                if (written_at := path.stat().st_mtime) >= written_before:
                    continue
                if not path.is_dir():
                    path.unlink()
                elif written_at < time.time() - DAY:  # else project code may be reading the copies in it
                    shutil.rmtree(path)

    def _probe_room(self, nbytes: int) -> None:
        """`nbytes` comes from an untrusted host, so a disk with a tenth free never counts as full."""
        make_folder(self._incoming)
        self._require_room(max(CHUNK_BYTES, min(nbytes, shutil.disk_usage(self._incoming).total // 10)))

    def _require_room(self, nbytes: int) -> None:
        make_folder(self._incoming)
        require_room(self._incoming, nbytes)

    def _add(self, source: BinaryIO, open_name: str, prefix: str, suffix: str) -> InputFile:
        make_folder(self._incoming)
        temporary = Path(self._temporary())
        sha256, md5 = hashlib.sha256(), hashlib.md5()
        try:
            with temporary.open("xb") as file:
                while chunk := source.read(CHUNK_BYTES):
                    sha256.update(chunk)
                    md5.update(chunk)
                    file.write(chunk)
                nbytes = file.tell()
                file.flush()
                os.fsync(file.fileno())
            name = f"{prefix}_{sha256.hexdigest()[:_NAME_DIGITS]}{suffix}"
            self._keep(temporary, name)
        finally:
            temporary.unlink(missing_ok=True)
        return InputFile(name=name, open_name=open_name, nbytes=nbytes, md5=md5.hexdigest())

    def _keep(self, temporary: Path, file: FileKey) -> None:
        path = self.path(file)
        make_folder(path.parent)
        temporary.replace(path)
        sync_path(path.parent, self._folder)

    def _partial_path(self, key: OutputKey) -> Path:
        return self._incoming / key.name

    def _temporary(self) -> str:
        return f"{self._incoming}/{secrets.token_hex(16)}.tmp"


class FolderUpload:
    def __init__(self, files: FileStore, key: OutputKey, partial: Path, sealed: str, offset: int) -> None:
        self._files, self.key, self._sealed = files, key, sealed
        self._partial = partial
        self._file = open(os.open(partial, os.O_RDWR | os.O_CREAT, 0o666), "r+b")  # noqa: SIM115
        self._write_back = WriteBack(self._file.fileno(), offset)
        try:
            self._lock()
            if os.fstat(self._file.fileno()).st_size < offset:
                raise UploadGap
            self._file.truncate(offset)
            self._md5 = hashlib.file_digest(self._file, "md5") if offset else hashlib.md5()
        except BaseException:
            self._file.close()
            raise

    def write(self, chunk: bytes) -> None:
        self._md5.update(chunk)
        self._file.write(chunk)
        self._file.flush()
        self._write_back.written_to(self._file.tell())

    def seal(self, last_chunk: bytes) -> str:
        self._partial.rename(self._sealed)
        self.write(last_chunk)
        return self._md5.hexdigest()

    def stage(self) -> None:
        os.fsync(self._file.fileno())

    def publish(self) -> None:
        try:
            self._link()
        except FileExistsError:
            plain, *later = self._files.versions(self.key) or [self.key]
            if later or not filecmp.cmp(self._sealed, self._files.location(plain), shallow=False):
                self.key = next_version(self.key, self._md5.hexdigest(), later)
                if self.key not in later:
                    self._link()
                sync_folder(self._files.path(plain).parent)  # another upload may have made the folder in it
        os.unlink(self._sealed)
        self._files.sync_output(self.key)

    def _link(self) -> None:
        """Unlike a rename, it fails if the name is taken."""
        whole = self._files.location(self.key)
        try:
            os.link(self._sealed, whole)
        except FileNotFoundError:
            make_folder(Path(whole).parent)
            os.link(self._sealed, whole)

    def close(self) -> None:
        with suppress(OSError):  # a write that failed has been reported already
            self._file.close()
        with suppress(FileNotFoundError):
            os.unlink(self._sealed)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The lock's last holder may have sealed this very file since we opened it.
            still_partial = os.path.samestat(os.fstat(self._file.fileno()), self._partial.stat())
        except (BlockingIOError, FileNotFoundError):
            raise UploadBusy from None
        if not still_partial:
            raise UploadBusy


def is_stored_name(name: str) -> bool:
    return _STORED_NAME.fullmatch(name) is not None
