"""Folders and patterns as inputs and outputs. A client moves only named files, so each is one archive.

It is an uncompressed GNU tar file without dates or owners, and is unpacked in the folder that holds it.
"""

import glob
import hashlib
import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import IO, NamedTuple

from msgspec.structs import replace

from musterd.errors import MusterdError
from musterd.model.jobs import ARCHIVE_SUFFIX, OutputFile

MAX_FILES = 100_000
MAX_FOLDERS = 100_000
MAX_NAME_BYTES = 1000

_LONGEST_PART = 255
_BLOCK = tarfile.BLOCKSIZE
_CHUNK_BYTES = 2**16
_WILDCARD = re.compile(r"[*?]")
_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]|(?:^|/)\.{0,2}(?:/|$)")
_FOLDERS_ARCHIVE = f"files{ARCHIVE_SUFFIX}"


class BadArchive(MusterdError):
    """The text follows the output's name in a sentence."""


class Member(NamedTuple):
    name: str
    offset: int
    nbytes: int

    def chunks(self, archive: IO[bytes]) -> Iterator[bytes]:
        for start in range(0, self.nbytes, _CHUNK_BYTES):
            archive.seek(self.offset + start)
            yield archive.read(min(_CHUNK_BYTES, self.nbytes - start))


def as_output(output: OutputFile) -> OutputFile:
    """Marks one that names a folder or a pattern."""
    name = output.open_name
    return replace(output, archive=True) if name.endswith("/") or _WILDCARD.search(name) else output


def delivered_name(output: OutputFile) -> str:
    """An archive lies at the top of its job's folder, where the names in it start."""
    if output.archive:
        return re.sub("[*?/]", "_", output.open_name.rstrip("/")) + ARCHIVE_SUFFIX
    return output.open_name + ".gz" * output.gzip_when_done


def check_archive_names(outputs: Iterable[OutputFile]) -> None:
    named: dict[str, str] = {}
    for output in map(as_output, outputs):
        name = output.open_name
        if not output.archive and name.endswith(ARCHIVE_SUFFIX):
            raise MusterdError(f"musterd unpacks a file whose name ends in {ARCHIVE_SUFFIX}; rename {name}")
        if output.archive and (other := named.setdefault(delivered_name(output), name)) != name:
            raise MusterdError(f"the outputs {other} and {name} are too alike; give one pattern for both")


def belongs(name: str, pattern: str) -> bool:
    """Whether a file is one that an output's pattern matches, or lies in a folder that it matches."""
    parts, wanted = name.split("/"), pattern.rstrip("/").replace("[", "[[]").split("/")
    return len(parts) >= len(wanted) + pattern.endswith("/") and all(map(_matches, parts, wanted))


def _matches(part: str, pattern: str) -> bool:
    return fnmatchcase(part, pattern) and (pattern.startswith(".") or not part.startswith("."))


def _is_safe(name: str) -> bool:
    if _UNSAFE.search(name) or len(encoded := name.encode()) > MAX_NAME_BYTES:
        return False
    return max(map(len, encoded.split(b"/"))) <= _LONGEST_PART


def members(archive: IO[bytes], *, is_input: bool = False) -> list[Member]:
    """Takes only what the launcher writes. `tarfile` would read a stranger's huge headers into memory.

    An input also has entries for folders, which are left out, and may gather the files of many jobs.
    """
    found: list[Member] = []
    size, offset, long_name = archive.seek(0, os.SEEK_END), 0, ""
    while True:
        archive.seek(offset)
        if (block := archive.read(_BLOCK)) == bytes(_BLOCK):
            return found
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except (tarfile.HeaderError, ValueError):
            raise BadArchive("is not a whole archive") from None
        member = Member(long_name or header.name, offset + _BLOCK, header.size)
        if not 0 <= member.nbytes <= size - member.offset:
            raise BadArchive("is not a whole archive")
        offset = member.offset + member.nbytes + -member.nbytes % _BLOCK
        if (
            header.type == tarfile.GNUTYPE_LONGNAME
            and not long_name
            and 1 < member.nbytes <= 2 * MAX_NAME_BYTES
        ):
            long_name = archive.read(member.nbytes - 1).decode(errors="surrogateescape")
            continue
        if is_input and header.type == tarfile.DIRTYPE:
            long_name = ""
            continue
        if header.type != tarfile.REGTYPE or not _is_safe(member.name):
            raise BadArchive(f"holds {member.name[:200]!a}, which is no plain file with a usable name")
        if len(found) == MAX_FILES and not is_input:
            raise BadArchive(f"has more than {MAX_FILES} files")
        found.append(member)
        long_name = ""


class Delivery:
    """The files of one task's outputs, which `fetch` must be able to write into one folder."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, Member]] = {}
        """By name: the path of the file that has its bytes, and where they are in it."""
        self._folders: set[str] = set()

    def add_file(self, path: str, name: str) -> None:
        self._add(path, Member(name, 0, os.path.getsize(path)))

    def add_archive(self, path: str, pattern: str) -> None:
        """Raises `BadArchive` unless a host's archive can be unpacked, and holds only what was asked for."""
        names: set[str] = set()
        with open(path, "rb") as archive:
            found = members(archive)
        for member in found:
            if member.name in names or not belongs(member.name, pattern):
                raise BadArchive(f"holds {member.name[:200]!a}, which does not match it or comes twice")
            names.add(member.name)
            self._add(path, member)

    def _add(self, path: str, member: Member) -> None:
        name = member.name
        if name in self._files and _digest(*self._files[name]) != _digest(path, member):
            raise BadArchive(f"holds {name[:200]!a}, which differs from that of another output")
        self._files[name] = path, member
        clash = name if name in self._folders else ""
        while not clash and (name := name.rpartition("/")[0]) and name not in self._folders:
            self._folders.add(name)
            clash = name if name in self._files else ""
        if clash:
            raise BadArchive(f"holds both a file and a folder named {clash[:200]!a}")
        if len(self._folders) > MAX_FOLDERS:  # a short name can stand for hundreds
            raise BadArchive(f"has more than {MAX_FOLDERS} folders")


def _digest(path: str, member: Member) -> bytes:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in member.chunks(file):
            digest.update(chunk)
    return digest.digest()


def unpack(archive: IO[bytes], folder: str) -> dict[str, str]:
    """Returns each file's path, by its name in the archive."""
    paths = {}
    for member in members(archive):
        path = paths[member.name] = os.path.join(folder, member.name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as copy:
            copy.writelines(member.chunks(archive))
    return paths


def names_many(source: str) -> bool:
    """Whether a path that is given as an input is a folder or a pattern."""
    return os.path.isdir(source) or (bool(_WILDCARD.search(source)) and not os.path.exists(source))


def input_name(source: str, name: str = "") -> str:
    """The open name of the archive of a folder or pattern, which may be given under a name of its own.

    A folder's files go into a folder of that name. So do a pattern's, unless the name is a pattern too.
    """
    if not is_own_name(name, source):
        return renamed(name)
    if os.path.isdir(source):
        return f"{os.path.basename(os.path.abspath(source))}/{_FOLDERS_ARCHIVE}"
    return _WILDCARD.sub("_", os.path.basename(source.rstrip("/"))) + ARCHIVE_SUFFIX


def is_own_name(name: str, source: str) -> bool:
    return name.rstrip("/") in ("", ".", os.path.basename(source.rstrip("/")))


def renamed(name: str) -> str:
    """The open name of an archive whose files are to be opened under this folder's name or pattern."""
    if _WILDCARD.search(name):
        return _WILDCARD.sub("_", name.rstrip("/")) + ARCHIVE_SUFFIX
    return f"{name.rstrip('/')}/{_FOLDERS_ARCHIVE}"


def _walk(path: str, name: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each path and the name that it is packed under. Links are followed."""
    if name:
        yield path, name
    if os.path.isdir(path):
        if (real := os.path.realpath(path)) in above:
            raise MusterdError(f"{path} is a link to a folder that holds it; remove the link")
        for inner in sorted(os.listdir(path)):
            yield from _walk(os.path.join(path, inner), posixpath.join(name, inner), (*above, real))


def _entries(source: str) -> Iterator[tuple[str, str]]:
    if os.path.isdir(source):
        yield from _walk(source, "")
        return
    paths: dict[str, str] = {}
    for path in sorted(glob.glob(source.replace("[", "[[]"))):
        if (other := paths.setdefault(os.path.basename(path.rstrip("/")), path)) != path:
            raise MusterdError(f"{source} matches both {other} and {path}, of one name; give their folder")
    if not paths:
        raise MusterdError(f"{source} matches no file")
    for name, path in sorted(paths.items()):
        yield from _walk(path, name)


def pack(source: str, target: IO[bytes]) -> None:
    """Writes the archive of what a folder holds or a pattern matches. The same files give the same bytes."""
    with tarfile.open(fileobj=target, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for count, (path, name) in enumerate(_entries(source)):
            if count == MAX_FILES:
                raise MusterdError(f"{source} has more than {MAX_FILES:,} files; pack them into an archive")
            if not _is_safe(name):
                raise MusterdError(f"a host cannot take the name {path[:300]!a}; shorten or rename it")
            if os.path.basename(path) == "musterd.toml":
                raise MusterdError(f"{source} holds a project's folder, with its keys; move the inputs apart")
            header, found = tarfile.TarInfo(name), os.stat(path)
            header.mode = 0o755 if found.st_mode & stat.S_IXUSR else 0o644
            if stat.S_ISDIR(found.st_mode):
                header.type = tarfile.DIRTYPE
                archive.addfile(header)
            elif stat.S_ISREG(found.st_mode):
                header.size = found.st_size
                with open(path, "rb") as file:
                    archive.addfile(header, file)
            else:
                raise MusterdError(f"{path} is neither a file nor a folder; move it out of {source}")
