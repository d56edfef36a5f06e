"""Reads the files that a submission on this machine names, and stores the large ones."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.store import SMALL_BYTES, FileStore
from musterd.files.stray_files import storing_inputs
from musterd.model import archives
from musterd.model.jobs import InputFile
from musterd.model.small_inputs import read_if_small, small_input


class LocalInputs:
    """A file that many jobs name is read once. Fewer small ones are remembered, since their contents are."""

    def __init__(self, files: FileStore, stored: set[str]) -> None:
        self._files, self._stored = files, stored
        self.add = lru_cache(maxsize=500)(self._add)
        self.add_any = lru_cache(maxsize=500)(self._add_any)
        self._pack = lru_cache(maxsize=500)(self._store_packed)
        self._store = lru_cache(maxsize=10_000)(self._store_large)

    def _add(self, source: str, folder: str = "") -> InputFile:
        """A relative path starts at `folder`."""
        path = os.path.join(folder, source)  # making a Path takes longer than reading a small file
        try:
            content = read_if_small(path, SMALL_BYTES)
            return self._store(path) if content is None else small_input(content, os.path.basename(path))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise MusterdError(f"cannot store {Path(path)}: {error.strerror}") from None
        except ValueError:
            raise MusterdError(f"{source!r} is not a path") from None

    def _add_any(self, source: str, folder: str = "") -> InputFile:
        """Also takes a folder or a pattern."""
        try:
            return self._add(source, folder)
        except MusterdError:
            if "\0" in source or not archives.names_many(path := os.path.join(folder, source)):
                raise
        try:
            return self._pack(path)
        except (FileNotFoundError, PermissionError) as error:
            raise MusterdError(f"cannot store {error.filename}: {error.strerror}") from None

    def _store_packed(self, path: str) -> InputFile:
        with self._files.scratch_folder() as scratch:
            with open(packed := os.path.join(scratch, "packed"), "wb") as archive:
                archives.pack(path, archive)
            content = read_if_small(packed, SMALL_BYTES)
            file = self._store_large(packed) if content is None else small_input(content)
        return replace(file, open_name=archives.input_name(path))

    def _store_large(self, path: str) -> InputFile:
        with open(path, "rb") as content:
            file = self._files.add_input(content, os.path.basename(path))
        self._stored.add(file.name)
        return file


@asynccontextmanager
async def local_inputs(connection: Connection, files: FileStore, now: float) -> AsyncIterator[LocalInputs]:
    async with storing_inputs(connection, now) as stored:
        yield LocalInputs(files, stored)
