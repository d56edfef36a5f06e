"""Stored files: inputs and programs by content, outputs by task.

Every method blocks, so the event loop calls them in a thread. What they have stored is durable on return.

    download/<2 hex digits>/<name>                what hosts may fetch
    upload/<3 hex digits>/<job>_<replica>_<index>  whole outputs
    incoming/                                     whatever is still being written
"""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

from musterd.protocol.jobs import InputFile
from musterd.store.durable import make_folder, sync_folder

_STORED_NAME = re.compile(r"(?:in|app)_([0-9a-f]{2})[0-9a-f]{38}(?:\.[A-Za-z0-9]{1,8})?")
_KEPT_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}")
_NAME_DIGITS = 40
_OUTPUT_FOLDERS = 1024
_CHUNK_BYTES = 2**20
_RESERVE_BYTES = 2**28


class OutputKey(NamedTuple):
    job_id: int
    replica: int
    number: int
    """Its index among the job's outputs."""


class UploadBusy(Exception):
    """Another upload of the same output is under way."""


class UploadGap(Exception):
    """The upload starts beyond the bytes that are held."""


class FileStore:
    def __init__(self, folder: Path) -> None:
        self._downloads = folder / "download"
        self._uploads = folder / "upload"
        self._incoming = folder / "incoming"

    def add_input(self, source: BinaryIO, open_name: str = "") -> InputFile:
        """Stores a job's input. Adding the same content again renews it (see `delete_input`)."""
        return self._add(source, open_name, "in", "")

    def add_program(self, source: BinaryIO, open_name: str) -> InputFile:
        """Stores a file of an app version, unsigned. It never shares its name with an input."""
        suffix = PurePath(open_name).suffix  # Windows goes by it
        return self._add(source, open_name, "app", suffix if _KEPT_SUFFIX.fullmatch(suffix) else "")

    def input_path(self, name: str) -> Path | None:
        """Where an input or program is, if stored. None for a name that this store never gives."""
        match = _STORED_NAME.fullmatch(name)
        return self._downloads / match[1] / name if match else None

    def delete_input(self, name: str, added_before: float = float("inf")) -> bool:
        """Whether it is gone. One added since `added_before` stays: a submission may be about to use it."""
        path = self.input_path(name)
        with suppress(FileNotFoundError):
            if path is not None:
                if path.stat().st_mtime >= added_before:
                    return False
                path.unlink()
        return True

    def output_path(self, key: OutputKey) -> Path:
        """Where an output can be read. The file exists only if its upload was whole."""
        return self._uploads / f"{key.job_id % _OUTPUT_FOLDERS:03x}/{_output_name(key)}"

    def delete_output(self, key: OutputKey) -> None:
        self.output_path(key).unlink(missing_ok=True)
        self._partial_path(key).unlink(missing_ok=True)

    def held_bytes(self, key: OutputKey) -> int:
        """Where an upload may resume. It is the file's full size only if the file is whole and durable."""
        with suppress(FileNotFoundError):
            return self._partial_path(key).stat().st_size
        path = self.output_path(key)
        with suppress(FileNotFoundError):
            size = path.stat().st_size
            sync_folder(path.parent)  # its upload may have died just before doing so
            return size
        return 0

    def start_upload(self, key: OutputKey, offset: int, nbytes: int) -> "Upload":
        """Fails like a full disk while there is still a little room, which the database may need."""
        make_folder(self._incoming)
        disk = shutil.disk_usage(self._incoming)
        if disk.free - (nbytes - offset) < min(_RESERVE_BYTES, disk.total // 50):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return Upload(self._partial_path(key), self._temporary_path(), self.output_path(key), offset)

    def sweep(self, written_before: float) -> None:
        """Deletes abandoned uploads and what killed processes left half written."""
        for path in self._incoming.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < written_before:
                    path.unlink()

    def _add(self, source: BinaryIO, open_name: str, prefix: str, suffix: str) -> InputFile:
        make_folder(self._incoming)
        temporary = self._temporary_path()
        sha256, md5 = hashlib.sha256(), hashlib.md5()
        try:
            with temporary.open("xb") as file:
                while chunk := source.read(_CHUNK_BYTES):
                    sha256.update(chunk)
                    md5.update(chunk)
                    file.write(chunk)
                nbytes = file.tell()
                file.flush()
                os.fsync(file.fileno())
            digits = sha256.hexdigest()[:_NAME_DIGITS]
            path = self._downloads / digits[:2] / f"{prefix}_{digits}{suffix}"
            make_folder(path.parent)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        sync_folder(path.parent)
        return InputFile(name=path.name, open_name=open_name, nbytes=nbytes, md5=md5.hexdigest())

    def _partial_path(self, key: OutputKey) -> Path:
        return self._incoming / _output_name(key)

    def _temporary_path(self) -> Path:
        return self._incoming / f"{secrets.token_hex(16)}.tmp"


class Upload:
    """One attempt to finish an output: `write`..., `seal`, `publish`, `sync`, and always `close`.

    A client that is told a file's full size counts the file as uploaded. So the partial file, whose size
    it is told, never gets the last bytes: `seal` first moves it out of sight.
    """

    def __init__(self, partial: Path, sealed: Path, whole: Path, offset: int) -> None:
        self._partial, self._sealed, self._whole = partial, sealed, whole
        self._file = open(os.open(partial, os.O_RDWR | os.O_CREAT, 0o666), "r+b")  # noqa: SIM115
        try:
            self._lock()
            if os.fstat(self._file.fileno()).st_size < offset:
                raise UploadGap
            self._file.truncate(offset)
            self._md5 = hashlib.file_digest(self._file, "md5")
        except BaseException:
            self._file.close()
            raise

    def write(self, chunk: bytes) -> None:
        """Adds bytes that are not the file's last."""
        self._md5.update(chunk)
        self._file.write(chunk)
        self._file.flush()

    def seal(self, last_chunk: bytes) -> str:
        """Ends the file and returns its MD5. Unless it is then published, the next attempt starts over."""
        self._partial.rename(self._sealed)
        self.write(last_chunk)
        os.fsync(self._file.fileno())
        make_folder(self._whole.parent)
        return self._md5.hexdigest()

    def publish(self) -> None:
        """Quick, so that it can be done under a database lock."""
        self._sealed.replace(self._whole)

    def sync(self) -> None:
        sync_folder(self._whole.parent)

    def close(self) -> None:
        with suppress(OSError):  # a write that failed has been reported already
            self._file.close()
        self._sealed.unlink(missing_ok=True)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The lock's last holder may have sealed this very file since we opened it.
            still_partial = os.path.samestat(os.fstat(self._file.fileno()), self._partial.stat())
        except (BlockingIOError, FileNotFoundError):
            raise UploadBusy from None
        if not still_partial:
            raise UploadBusy


def _output_name(key: OutputKey) -> str:
    return f"{key.job_id}_{key.replica}_{key.number}"
