"""A project is a folder: its settings, keys, files and, by default, its database."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from musterd.errors import MusterdError
from musterd.fsync import make_folder, write_new
from musterd.settings import Settings
from musterd.settings.loader import load_settings

SETTINGS_FILE = "musterd.toml"
STAGED_FOLDER = "download"
"""For files that job templates name."""

_HEADING = "# One `name = value` a line. musterd's docs/reference/settings.md lists the names.\n"


@dataclass(frozen=True)
class Project:
    folder: Path
    settings: Settings
    database_checked: bool = False
    """The schema is known to be current, so a pool may be opened while the database is away."""

    @classmethod
    def open(cls, folder: Path | str, overrides: Iterable[str] = ()) -> "Project":
        """Each override is `KEY=VALUE`."""
        folder = Path(folder).resolve()
        if not (folder / SETTINGS_FILE).is_file():
            raise MusterdError(
                f"{folder} has no {SETTINGS_FILE}: make a project with `musterd init DIR`,"
                " or name one with `musterd -C DIR`"
            )
        return cls(folder, load_settings(folder / SETTINGS_FILE, overrides))

    @classmethod
    def create(cls, folder: Path | str, *, name: str = "", url: str = "", database: str = "") -> "Project":
        """Writes the keys and the settings. The database is made on first use."""
        from musterd.project.keys import create_keys

        folder = Path(folder).resolve()
        if (folder / SETTINGS_FILE).exists():
            raise MusterdError(f"{folder} is already a project: choose another folder")
        chosen = {"long_name": name or folder.name, "master_url": url, "database": database}
        project = cls(folder, load_settings(None, (f"{key}={value}" for key, value in chosen.items())))
        make_folder(project.files_folder)
        project.keys_folder.mkdir(mode=0o700, exist_ok=True)
        create_keys(project.keys_folder)
        # A JSON string is a TOML string too.
        lines = (f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in chosen.items() if value)
        write_new(folder / SETTINGS_FILE, _HEADING + "".join(lines), 0o600)  # a DSN may hold a password
        return project

    @property
    def database_folder(self) -> Path:
        return self.folder / "database"

    @property
    def files_folder(self) -> Path:
        """With a bucket, it holds only files in transit."""
        storage = self.settings.storage
        return self.folder / ("files" if storage.in_bucket else storage.storage)

    @property
    def has_own_files(self) -> bool:
        """Whether the stored files are inside the project's folder."""
        is_inside = self.files_folder.is_relative_to(self.folder) and ".." not in self.files_folder.parts
        return is_inside and not self.settings.storage.in_bucket

    @property
    def keys_folder(self) -> Path:
        return self.folder / "keys"

    @property
    def run_folder(self) -> Path:
        """For what matters only while `serve` runs, which makes it."""
        return self.folder / "run"
