"""Checks a saved container image, and repacks it for hosts.

The copy has one name, made from its content. Under the user's own tag it would replace a volunteer's image
of that name, and take it along when it is removed.
"""

import gzip
import hashlib
import io
import lzma
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar, cast

import msgspec
from msgspec import Struct

from musterd.apps.platforms import LINUX, MACOS, PLATFORMS, WINDOWS, Machine, platforms_of
from musterd.errors import MusterdError

OPEN_NAME = "musterd_image.tar"
MAX_JSON_BYTES = 2**24

T = TypeVar("T")

_PROCESSORS = {"amd64": "x86-64", "arm64": "Arm64", "arm": "Arm", "386": "x86", "ppc64le": "PowerPC64LE"}
_HOW = "make it with `docker save -o FILE IMAGE` or `podman save -o FILE IMAGE`"
_COMPRESSION = 6


class _Manifest(Struct, rename="pascal"):
    config: str
    layers: list[str]


class _Digest(Struct):
    digest: str

    @property
    def path(self) -> str:
        return f"blobs/{self.digest.replace(':', '/')}"


class _OciIndex(Struct):
    manifests: list[_Digest]


class _OciManifest(Struct):
    config: _Digest
    layers: list[_Digest]


class _Defaults(Struct, rename="pascal"):
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    working_dir: str = ""


class _Layers(Struct):
    diff_ids: list[str]


class _Config(Struct):
    architecture: str
    os: str
    rootfs: _Layers
    config: _Defaults | None = None


class Image:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as archive:
            self._manifest = self._read_manifest(archive)
            self._config_json = _read(archive, self._manifest.config)
            self._config = msgspec.json.decode(self._config_json, type=_Config)
        if self._config.os != "linux":
            raise MusterdError(
                f"{path} is an image for {self._config.os[:40]}; hosts run only those for Linux"
            )
        self._defaults = self._config.config or _Defaults()
        self._id = hashlib.sha256(self._config_json).hexdigest()
        self.name = f"localhost/musterd:{self._id[:32]}"

    def platforms(self, given: Sequence[str]) -> list[str]:
        """Those given, if they can run it; or else all that can."""
        architecture = self._config.architecture[:40]
        processor = _PROCESSORS.get(architecture, architecture)
        systems = (LINUX, WINDOWS, MACOS) if architecture in ("amd64", "arm64") else (LINUX,)
        own = platforms_of([Machine(system, processor) for system in systems])
        if wrong := [one for one in given if one in PLATFORMS and one not in own]:
            raise MusterdError(
                f"{self._path} is an image for {architecture}, and cannot run on {wrong[0]}: "
                f"it suits {', '.join(own) or 'no usual platform'}"
            )
        if not (given or own):
            raise MusterdError(f"{self._path} is an image for {architecture}: build it for amd64 or arm64")
        return list(given or own)

    def command(self, given: Sequence[str]) -> tuple[str, ...]:
        if words := given or (*(self._defaults.entrypoint or ()), *(self._defaults.cmd or ())):
            return tuple(words)
        raise MusterdError(f"{self._path} has no command of its own: give one after --")

    def repack(self, target: Path, command: Sequence[str], shipped: Collection[str]) -> None:
        """Writes the same bytes for the same image. `shipped` are the version's other files.

        Each layer is compressed by itself: Debian 12's Podman cannot load an archive that is as a whole.
        """
        paths: set[str] = set()
        with self._open() as archive, tarfile.open(target, "w") as packed:
            layers = list(zip(self._config.rootfs.diff_ids, self._manifest.layers, strict=True))
            names = [f"{digest.removeprefix('sha256:')}.tar.gz" for digest, _ in layers]
            manifest = [{"Config": f"{self._id}.json", "RepoTags": [self.name], "Layers": names}]
            _add(packed, "manifest.json", io.BytesIO(msgspec.json.encode(manifest)))
            _add(packed, f"{self._id}.json", io.BytesIO(self._config_json))
            for name, (digest, member) in dict(zip(names, layers, strict=True)).items():
                layer = self._unpacked(_member(archive, member))
                paths.update(_paths_in(layer, digest))
                layer.seek(0)
                with tempfile.TemporaryFile(dir=target.parent) as copy:
                    with gzip.GzipFile("", "wb", _COMPRESSION, copy, mtime=0) as compressed:
                        shutil.copyfileobj(layer, compressed)
                    _add(packed, name, copy)
        self._check_command(command, shipped, paths)

    def _unpacked(self, layer: IO[bytes]) -> IO[bytes]:
        start = layer.read(4)
        layer.seek(0)
        if start == b"\x28\xb5\x2f\xfd":
            raise MusterdError(
                f"{self._path} has layers in zstd, which older hosts cannot load: use gzip or none"
            )
        return cast(IO[bytes], gzip.GzipFile(fileobj=layer)) if start.startswith(b"\x1f\x8b") else layer

    def _check_command(self, command: Sequence[str], shipped: Collection[str], paths: set[str]) -> None:
        """Links can lead anywhere, so the program is looked for by its last name only."""
        folder = self._defaults.working_dir or "/"
        relative = [word for word in command if "." in word and not word.startswith("/")]
        for word in relative:
            name, is_on_path = posixpath.normpath(word), word == command[0] and "/" not in word
            if (whole := posixpath.join(folder, name)) in paths and not (is_on_path or name in shipped):
                raise MusterdError(f"the command starts in the task's folder, not in {folder}: write {whole}")
        has_spaces = " " in command[0] and command[0] not in paths
        if has_spaces or posixpath.basename(command[0]) not in map(posixpath.basename, (*paths, *shipped)):
            raise MusterdError(
                f"{self._path} has no program {command[0][:200]!r}: give the command as separate words"
            )

    def _read_manifest(self, archive: tarfile.TarFile) -> _Manifest:
        names = {posixpath.normpath(name) for name in archive.getnames()}
        if "manifest.json" in names:
            return self._only(_decode(archive, "manifest.json", list[_Manifest]))
        if "index.json" not in names:
            raise MusterdError(f"{self._path} is an archive of files, not a saved image: {_HOW}")
        listed = self._only(_decode(archive, "index.json", _OciIndex).manifests)
        manifest = _decode(archive, listed.path, _OciManifest)
        return _Manifest(manifest.config.path, [layer.path for layer in manifest.layers])

    def _only(self, images: list[T]) -> T:
        if len(images) != 1:
            raise MusterdError(f"{self._path} holds {len(images)} images: save one alone")
        return images[0]

    @contextmanager
    def _open(self) -> Iterator[tarfile.TarFile]:
        with self._path.open("rb") as file:
            try:
                with tarfile.open(fileobj=file) as archive:
                    yield archive
            except _DAMAGE:
                raise MusterdError(f"{self._path} is not a whole image of one platform: {_HOW}") from None


_DAMAGE = (
    *(tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, msgspec.DecodeError),
    *(EOFError, KeyError, ValueError, RecursionError),
)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    members = {posixpath.normpath(member.name): member for member in archive.getmembers()}
    if (content := archive.extractfile(members[posixpath.normpath(name)])) is None:
        raise KeyError(name)
    return content


def _read(archive: tarfile.TarFile, name: str) -> bytes:
    return _member(archive, name).read(MAX_JSON_BYTES)


def _decode(archive: tarfile.TarFile, name: str, kind: type[T]) -> T:
    return msgspec.json.decode(_read(archive, name), type=kind)


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    header = tarfile.TarInfo(name)
    header.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(header, content)


def _paths_in(layer: IO[bytes], digest: str) -> list[str]:
    if f"sha256:{hashlib.file_digest(layer, 'sha256').hexdigest()}" != digest:  # type: ignore[call-overload]
        raise ValueError("a layer differs from its digest")
    if not layer.tell():
        return []
    layer.seek(0)
    with tarfile.open(fileobj=layer, mode="r:") as files:
        return [posixpath.normpath(f"/{file.name.lstrip('/')}") for file in files]
