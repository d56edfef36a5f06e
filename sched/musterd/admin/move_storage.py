"""Moves a project's stored files from a folder to a bucket.

The folder stays the project's storage until the settings change, and is never written to. So an interrupted
move does no harm, and the next one copies only what is missing.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.feeder.heartbeat import any_feeder_lives
from musterd.files.bucket_store import BucketStore, put_object
from musterd.files.s3 import THREADS, Bucket
from musterd.files.store import KEPT_FOLDERS
from musterd.files.stray_files import storing_paused
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.project.settings_file import save_settings
from musterd.settings.storage import StorageSettings

_PAGE = 1000


class StorageMove:
    def __init__(self, project: Project, target: StorageSettings, on_file: Callable[[], object]) -> None:
        self._project, self._target, self._on_file = project, target, on_file
        self._bucket = Bucket(target)
        # While the bucket has this object, what it holds is an earlier copy of this project's.
        project_id = hashlib.sha256(Keys.load(project.keys_folder).upload_secret).hexdigest()[:32]
        self._mark = f"incoming/moving-{project_id}"
        BucketStore(self._bucket, project.folder / "files").check()

    def copy(self) -> None:
        """Makes the bucket match the folder. The project may be served meanwhile."""
        folder, bucket = self._project.files_folder, self._bucket
        held = {key: stored.nbytes for top in KEPT_FOLDERS for key, stored in bucket.list(top)}
        if bucket.head(self._mark) is None:
            if foreign := next((key for key in held if not (folder / key).exists()), None):
                raise MusterdError(
                    f"{self._target.storage} holds other files, such as {foreign}: name an empty prefix"
                )
            bucket.finish(bucket.stage(self._mark, [b"moving"], 6))
        paths = (path for top in KEPT_FOLDERS for path in _files_under(folder / top))
        with ThreadPoolExecutor(THREADS) as threads:
            while page := list(islice(paths, _PAGE)):
                for _ in threads.map(partial(self._copy_file, held), page):
                    self._on_file()
        bucket.delete(held)  # the project has deleted these since an earlier run

    async def finish(self, connection: Connection, values: dict[str, str]) -> None:
        """Copies the rest, and puts `values` in musterd.toml. This machine must have stopped serving."""
        while True:
            async with storing_paused(connection) as has_waiters:
                if await any_feeder_lives(connection):
                    raise MusterdError(
                        "the project is still being served: stop every server, and run this again"
                    )
                self.copy()
                if not await has_waiters():  # a command that is waiting would go on to write to the folder
                    self._bucket.delete([self._mark])
                    save_settings(self._project, values)
                    return

    def _copy_file(self, held: dict[str, int], path: Path) -> None:
        key = path.relative_to(self._project.files_folder).as_posix()
        try:
            file = path.open("rb")
        except FileNotFoundError:  # retention was quicker
            return
        with file:
            if held.pop(key, None) != os.fstat(file.fileno()).st_size:
                put_object(self._bucket, key, file)


def _files_under(folder: Path) -> Iterator[Path]:
    """Unlike `os.walk`, it fails at a folder that it cannot read."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            yield from _files_under(Path(entry)) if entry.is_dir() else [Path(entry)]
