"""Packs the outputs that a job gets into one tar file, which the launcher unpacks."""

import posixpath
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from musterd.files.free_space import require_room
from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import is_in_row
from musterd.graphs.release import Unusable, damaged
from musterd.model.archives import BadArchive, members
from musterd.model.jobs import ARCHIVE_SUFFIX, InputFile
from musterd.results.delivery import NamedOutput

GATHERED = f"gathered{ARCHIVE_SUFFIX}"
NAMED = f"named{ARCHIVE_SUFFIX}"
MAX_SEPARATE = 100
"""A job that names more outputs gets them in `NAMED`, if its launcher can unpack that."""


class Archive:
    """Every method blocks. The same outputs always give the same bytes."""

    def __init__(self, files: FileStore) -> None:
        self._files, self._stack = files, ExitStack()

    def __enter__(self) -> Self:
        self._folder = Path(self._stack.enter_context(self._files.scratch_folder()))
        self._file = self._stack.enter_context((self._folder / "archive").open("w+b"))
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def add(self, outputs: Sequence[NamedOutput], contents: Mapping[OutputKey, bytes]) -> Unusable | None:
        """`contents` has those that are in rows."""
        require_room(self._folder, sum(named.output.nbytes for named in outputs))
        for named in outputs:
            output = named.output
            if not output.is_intact(self._files, contents):
                return damaged(named)
            is_small = is_in_row(output.key)
            chunks = [contents[output.key]] if is_small else self._files.chunks(output.key, output.nbytes)
            if not named.name.endswith(ARCHIVE_SUFFIX):
                self._add_file(named.name, output.nbytes, chunks)
                continue
            with (self._folder / "inner").open("w+b") as inner:  # the launcher unpacks only the outer one
                inner.writelines(chunks)
                folder = posixpath.dirname(named.name)
                try:
                    for member in members(inner):
                        name = posixpath.join(folder, member.name)
                        self._add_file(name, member.nbytes, member.chunks(inner))
                except BadArchive:
                    return Unusable(output.key.job_id, "whose folder of outputs cannot be unpacked")
        return None

    def store(self, open_name: str) -> InputFile:
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))
        require_room(self._folder, self._file.tell())
        self._file.seek(0)
        return self._files.add_input(self._file, open_name)

    def _add_file(self, name: str, nbytes: int, chunks: Iterable[bytes]) -> None:
        header = tarfile.TarInfo(name)
        header.size = nbytes
        self._file.write(header.tobuf(tarfile.GNU_FORMAT, "utf-8"))
        self._file.writelines(chunks)
        self._file.write(bytes(-nbytes % tarfile.BLOCKSIZE))
