"""Stores the files that a submission on this machine names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.files.stray_files import storing_inputs
from musterd.model.jobs import InputFile


class LocalInputs:
    """A file that many jobs name is read once."""

    def __init__(self, files: FileStore, stored: set[str]) -> None:
        self._files, self._stored = files, stored
        self.add = lru_cache(maxsize=10_000)(self._add)

    def _add(self, source: str, folder: Path = Path()) -> InputFile:
        """A relative path starts at `folder`."""
        path = folder / source
        try:
            with path.open("rb") as content:
                file = self._files.add_input(content, path.name)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise MusterdError(f"cannot store {path}: {error.strerror}") from None
        except ValueError:
            raise MusterdError(f"{source!r} is not a path") from None
        self._stored.add(file.name)
        return file


@asynccontextmanager
async def local_inputs(connection: Connection, files: FileStore, now: float) -> AsyncIterator[LocalInputs]:
    async with storing_inputs(connection, now) as stored:
        yield LocalInputs(files, stored)
