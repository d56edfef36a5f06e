"""A backup is a folder: `project/`, a copy of the project's own files, and `database.dump`, from pg_dump.

A file is stored before any row names it, and deletions wait while a backup runs. So the files, copied after
the dump, include all that the dump names.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from musterd.db.connections import connect_to
from musterd.db.embedded import EmbeddedPostgres
from musterd.db.embedded.cluster import installed_programs, without_postgres_variables
from musterd.errors import MusterdError
from musterd.files.deletion_lock import deletions_paused
from musterd.files.store import KEPT_FOLDERS
from musterd.files.upload_rows import expect_unlisted_files
from musterd.fsync import sync_folder
from musterd.host_files.transfers import cancel_deletions
from musterd.project.folder import SETTINGS_FILE, Project
from musterd.text_files import read_text

JOB_ID_GAP = 10**9
"""Storage may hold outputs of jobs that came after the backup. No new job may get one of their ids.

The same goes for transfers.
"""
BATCH_ID_GAP = 10**6
"""Likewise for batches, whose ids scripts remember."""

# The gap grows with time, faster than a project can use ids, so two restores of a backup share none.
_GAP_SECONDS = 1000
_START_OF_2026 = 1_767_225_600
_SKIP_IDS = """
SELECT setval(ids, greatest(nextval(ids) + $2::bigint, ($2 * $3::float8)::bigint))
FROM pg_get_serial_sequence($1, 'id') AS ids
"""

_STORAGE_LINE = re.compile(r"""^[ \t]*["']?storage["']?[ \t]*=""", re.IGNORECASE | re.MULTILINE)
_DUMP = "database.dump"
_COPY = "project"
_WITHOUT_SESSIONS = "--exclude-table-data=(console|web)_session"  # or a restore would undo signing out

OnFile = Callable[[], None]


async def back_up(project: Project, destination: Path, on_file: OnFile = lambda: None) -> None:
    if project.settings.server.database:
        raise MusterdError(
            "this project's database is not the embedded one: back it up with PostgreSQL's own tools,"
            f" then copy {project.folder}"
        )
    if any(map(destination.resolve().is_relative_to, (project.folder, project.files_folder.resolve()))):
        raise MusterdError(f"{destination} is inside the project or its storage: choose a folder outside it")
    with _new_folder(destination) as draft, EmbeddedPostgres(project.database_folder) as server:
        async with connect_to(server.dsn) as connection, deletions_paused(connection):
            _run(
                "pg_dump",
                "--format=custom",
                _WITHOUT_SESSIONS,
                f"--file={draft / _DUMP}",
                f"--dbname={server.dsn}",
            )
            _copy_project(project, draft / _COPY, on_file)


def _copy_project(project: Project, copy: Path, on_file: OnFile) -> None:
    """The copy has a files/ of its own, or serving it would delete the original's files."""
    transient = {project.database_folder, project.run_folder, project.files_folder / "incoming"}
    storage = Path(project.settings.storage.storage)
    if project.settings.storage.in_bucket or not (storage.is_absolute() or ".." in storage.parts):
        _copy(project.folder, copy, transient, on_file)
        return
    _copy(project.folder, copy, transient | {project.files_folder, project.folder / "files"}, on_file)
    # It may be a disk of its own, with a lost+found that we cannot read.
    foreign = {path for path in project.files_folder.iterdir() if path.name not in KEPT_FOLDERS}
    _copy(project.files_folder, copy / "files", foreign, on_file)
    settings = copy / SETTINGS_FILE
    settings.write_text(_STORAGE_LINE.sub(r"# \g<0>", read_text(settings)), "utf-8")


async def restore(backup: Path, destination: Path, on_file: OnFile = lambda: None) -> None:
    for part in (backup / _DUMP, backup / _COPY / SETTINGS_FILE):
        if not part.is_file():
            raise MusterdError(f"{part} is missing: name a folder that `musterd backup` made")
    if destination.resolve().is_relative_to(backup.resolve()):
        raise MusterdError(f"{destination} is inside the backup: choose a folder outside it")
    with _new_folder(destination) as draft:
        _copy(backup / _COPY, draft, set(), on_file)
        with EmbeddedPostgres(Project.open(draft).database_folder) as server:
            _run(
                "pg_restore", "--single-transaction", f"--dbname={server.dsn}", str(backup.resolve() / _DUMP)
            )
            async with connect_to(server.dsn) as connection:
                gaps = (time.time() - _START_OF_2026) / _GAP_SECONDS
                tables = {"job": JOB_ID_GAP, "batch": BATCH_ID_GAP, "host_transfer": JOB_ID_GAP}
                await connection.executemany(_SKIP_IDS, [(*each, gaps) for each in tables.items()])
                await cancel_deletions(connection, time.time())
                await expect_unlisted_files(connection)  # those uploaded after the dump
                await connection.execute("ANALYZE")


@contextmanager
def _new_folder(destination: Path) -> Iterator[Path]:
    """Yields a private folder, which takes the name `destination` only when it is whole and on disk."""
    if destination.exists() and any(destination.iterdir()):
        raise MusterdError(f"{destination} is not empty: choose a new folder")
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f"{destination.name}.partial-", dir=destination.parent))
    try:
        yield draft
        os.sync()
        draft.rename(destination)
        sync_folder(destination.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy(source: Path, target: Path, left_out: set[Path], on_file: OnFile) -> None:
    """Follows links, since files/ is often one, to a larger disk."""
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path in left_out:
            continue
        try:
            if path.is_dir():
                _copy(path, target / path.name, left_out, on_file)
                shutil.copymode(path, target / path.name)
            elif path.is_file():
                shutil.copy2(path, target / path.name)
                on_file()
        except FileNotFoundError:
            if path.exists():  # else it was discarded before the backup began, and has just been deleted
                raise


def _run(program: str, *arguments: str) -> None:
    result = subprocess.run(
        [installed_programs() / program, *arguments],
        env=without_postgres_variables(),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise MusterdError(" ".join(result.stderr.split()) or f"{program} was killed")
