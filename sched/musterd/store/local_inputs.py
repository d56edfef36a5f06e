"""Stores the files that a submission on this machine names."""

from functools import lru_cache
from pathlib import Path

from musterd.errors import MusterdError
from musterd.protocol.jobs import InputFile
from musterd.store.files import FileStore


class LocalInputs:
    """Relative paths start at `folder`. A file that many jobs name is read once."""

    def __init__(self, files: FileStore, folder: Path) -> None:
        self._files, self._folder = files, folder
        self.add = lru_cache(maxsize=10_000)(self._add)

    def _add(self, source: str) -> InputFile:
        path = self._folder / source
        try:
            with path.open("rb") as file:
                return self._files.add_input(file, path.name)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise MusterdError(f"cannot store {path}: {error.strerror}") from None
        except ValueError:
            raise MusterdError(f"{source!r} is not a path") from None
