"""Opens the file store that a project's settings name."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.project.folder import Project


def open_files(project: Project) -> FileStore:
    settings = project.settings.storage
    if not settings.in_bucket:
        if not project.has_own_files and not project.files_folder.is_dir():
            raise MusterdError(f"storage: there is no folder {project.files_folder}; mount it or make it")
        return FileStore(project.files_folder)
    from musterd.files.bucket_store import BucketStore
    from musterd.files.s3 import Bucket

    return BucketStore(Bucket(settings), project.files_folder)


def check_storage(project: Project) -> None:
    """Raises unless the store can be used. A bucket is checked in a child: obstore's threads break fork."""
    if project.settings.storage.in_bucket:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            child.submit(_check, project).result()
    else:
        _check(project)


def _check(project: Project) -> None:
    try:
        open_files(project).check()
    except OSError as error:
        raise MusterdError(f"cannot store files: {error}") from None
