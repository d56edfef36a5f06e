"""The file store in a bucket, with the layout of the one in a folder. Local disk holds only files in transit.

An interrupted upload leaves its bytes as incoming/<output>/<offset>, so that any machine can resume it.
Not every service can refuse to replace an object. So each upload gets a version of its own, the first too.
"""

import hashlib
import io
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from musterd.files.s3 import THREADS, Bucket
from musterd.files.store import (
    CHUNK_BYTES,
    FileKey,
    FileStore,
    K,
    OutputKey,
    Stored,
    T,
    UploadGap,
    next_version,
    relative_path,
    versions_among,
    versions_folder,
)
from musterd.fsync import make_folder

MAX_PIECES = 1000
_TIMESTAMP_RESOLUTION = 1.0


class _Piece(NamedTuple):
    start: int
    stop: int
    key: str


class BucketStore(FileStore):
    is_local = False

    def __init__(self, bucket: Bucket, scratch: Path) -> None:
        super().__init__(scratch)
        self._bucket = bucket

    def check(self) -> None:
        make_folder(self._incoming)
        next(self._bucket.list("incoming"), None)
        probe = f"incoming/{secrets.token_hex(16)}.tmp"
        put_object(self._bucket, probe, io.BytesIO(b"probe"))
        self._bucket.delete([probe])

    def probe(self, key: OutputKey | None = None, nbytes: int = 0) -> None:
        self._probe_room(nbytes)
        self.check()

    def stat(self, file: FileKey) -> Stored | None:
        path = relative_path(file)
        return self._bucket.stat(path) if path else None

    def read(self, file: FileKey, start: int, stop: int) -> bytes:
        return self._bucket.read(relative_path(file), start, stop) if start < stop else b""

    def chunks(self, file: FileKey, nbytes: int) -> Iterator[bytes]:
        return self._bucket.chunks(relative_path(file), nbytes)

    def versions(self, key: OutputKey) -> dict[OutputKey, Stored]:
        later, plain = _versions(self._bucket, key), key._replace(version="")
        stored = self._bucket.head(relative_path(plain))
        return {plain: stored} | later if stored else later

    def copy(self, file: FileKey, nbytes: int, target: Path) -> None:
        with target.open("wb") as copy:
            copy.writelines(self.chunks(file, nbytes))

    def each(self, access: Callable[[K], T], files: Iterable[K]) -> list[T]:
        with ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(access, files))

    @contextmanager
    def on_disk(self, keys: Iterable[OutputKey]) -> Iterator[FileStore]:
        with self.scratch_folder() as folder:
            copies = FileStore(Path(folder))
            for key in keys:
                for version, stored in self.versions(key).items():
                    copies.path(version).parent.mkdir(parents=True, exist_ok=True)
                    self.copy(version, stored.nbytes, copies.path(version))
            yield copies

    def input_names(self) -> Iterator[str]:
        for key, _ in self._bucket.list("download"):
            if relative_path(name := key.rpartition("/")[2]) == key:
                yield name

    def delete_input(self, name: str, added_before: float = float("inf")) -> bool:
        if stored := self.stat(name):
            if stored.written_at + _TIMESTAMP_RESOLUTION >= added_before:
                return False
            self._bucket.delete([relative_path(name)])
        return True

    def delete_outputs(self, keys: Iterable[OutputKey]) -> None:
        """The pieces of broken uploads are left to `sweep`."""
        found = self.each(lambda key: [key, *_versions(self._bucket, key)], keys)
        self._bucket.delete(relative_path(version) for versions in found for version in versions)

    def held_bytes(self, key: OutputKey) -> int:
        if held := _covered_bytes(_pieces(self._bucket, key)):
            return held
        return next((stored.nbytes for stored in reversed(self.versions(key).values())), 0)

    def start_upload(self, key: OutputKey, offset: int, nbytes: int) -> "BucketUpload":
        self._require_room(nbytes)
        return BucketUpload(self._bucket, key, offset, self._incoming)

    def sweep(self, written_before: float) -> None:
        super().sweep(written_before)
        listing = self._bucket.list("incoming")
        self._bucket.delete(key for key, stored in listing if stored.written_at < written_before)

    def _keep(self, temporary: Path, file: FileKey) -> None:
        with temporary.open("rb") as content:
            put_object(self._bucket, relative_path(file), content)


class BucketUpload:
    """Each attempt has a spool file of its own, so two at once cannot mix their bytes."""

    def __init__(self, bucket: Bucket, key: OutputKey, offset: int, scratch: Path) -> None:
        self._bucket, self.key, self._offset = bucket, key, offset
        pieces = _pieces(bucket, key)
        self._pieces = [piece for piece in pieces if piece.start < offset]
        if _covered_bytes(self._pieces) < offset:
            raise UploadGap
        bucket.delete(piece.key for piece in pieces if piece.start >= offset)
        self._spool = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._spool.seek(offset)
        self._is_ending = self._is_sealed = False

    def write(self, chunk: bytes) -> None:
        self._spool.write(chunk)

    def seal(self, last_chunk: bytes) -> str:
        self._is_ending = True
        self._spool.write(last_chunk)
        for piece in self._pieces:
            self._spool.seek(piece.start)
            nbytes = min(piece.stop, self._offset) - piece.start
            self._spool.writelines(self._bucket.chunks(piece.key, nbytes))
        self._spool.seek(0)
        self._is_sealed = True
        self._md5 = hashlib.file_digest(self._spool, "md5").hexdigest()
        return self._md5

    def stage(self) -> None:
        earlier = list(_versions(self._bucket, self.key))
        self.key, self._staged = next_version(self.key, self._md5, earlier), None
        if self.key not in earlier:
            self._staged = self._bucket.stage(relative_path(self.key), *_contents(self._spool, 0))

    def publish(self) -> None:
        if self._staged is not None:
            self._bucket.finish(self._staged)

    def close(self) -> None:
        with suppress(OSError), self._spool:  # at worst, the host sends these bytes again
            if self._is_sealed:
                self._bucket.delete(piece.key for piece in self._pieces)
            elif not self._is_ending and self._spool.tell() > self._offset and len(self._pieces) < MAX_PIECES:
                put_object(self._bucket, f"{_folder(self.key)}/{self._offset}", self._spool, self._offset)


def _contents(file: BinaryIO, start: int) -> tuple[Iterator[bytes], int]:
    nbytes = file.seek(0, io.SEEK_END) - start
    file.seek(start)
    return iter(partial(file.read, CHUNK_BYTES), b""), nbytes


def put_object(bucket: Bucket, key: str, file: BinaryIO, start: int = 0) -> None:
    bucket.finish(bucket.stage(key, *_contents(file, start)))


def _versions(bucket: Bucket, key: OutputKey) -> dict[OutputKey, Stored]:
    return versions_among(key, bucket.list(versions_folder(key)))


def _folder(key: OutputKey) -> str:
    return f"incoming/{key.name}"


def _pieces(bucket: Bucket, output: OutputKey) -> list[_Piece]:
    starts = ((int(key.rpartition("/")[2]), key, stored) for key, stored in bucket.list(_folder(output)))
    return sorted(_Piece(start, start + stored.nbytes, key) for start, key, stored in starts)


def _covered_bytes(pieces: list[_Piece]) -> int:
    """How far they cover the file without a gap. Each replaces what earlier ones hold past its start."""
    covered = 0
    for piece in pieces:
        if piece.start <= covered:
            covered = piece.stop
    return covered
