"""Gives project code a job's inputs and a task's stderr as files, but only when it asks for them."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from musterd.background import BackendContext
from musterd.files.small_inputs import read_contents
from musterd.model import archives
from musterd.model.jobs import ARCHIVE_SUFFIX, InputFile, decode_inputs
from musterd.model.small_inputs import is_small_name
from musterd.model.task_result import TaskResult
from musterd.results.work_items import WorkItem


class InputsGone(Exception):
    """A result may come so late that retention has deleted its job's inputs."""


class JobFiles:
    """For one work item. Its files go when the `async with` ends."""

    def __init__(self, backend: BackendContext, item: WorkItem) -> None:
        self._backend, self._item = backend, item
        self._scratch: TemporaryDirectory[str] | None = None
        self._inputs: dict[str, str] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._scratch:
            await asyncio.to_thread(self._scratch.cleanup)

    def _path(self, name: str) -> Path:
        self._scratch = self._scratch or self._backend.files.scratch_folder()
        return Path(self._scratch.name, name).absolute()

    def stderr_file(self, result: TaskResult) -> str:
        path = self._path(f"stderr_{result.replica}")
        path.write_text(result.stderr, encoding="utf-8")
        return str(path)

    async def inputs_folder(self) -> str:
        await self.inputs()
        return str(self._path("inputs"))

    async def inputs(self) -> dict[str, str]:
        """Paths, by the names that the program opens. It leaves out inputs that hosts get from elsewhere."""
        if self._inputs is None:
            job = self._item.job
            async with self._backend.connection() as connection:
                own = await connection.fetchval("SELECT inputs FROM job WHERE id = $1", job.id)
                wanted = [file for file in job.spec.inputs + decode_inputs(own or "[]") if not file.urls]
                rows = await read_contents(
                    connection, {file.name for file in wanted if is_small_name(file.name)}
                )
            folder = self._path("inputs")
            names = await asyncio.to_thread(
                list, self._write(folder, wanted, {row[0]: row[1] for row in rows})
            )
            self._inputs = {name: str(folder / name) for name in names}
        return self._inputs

    def _write(self, folder: Path, wanted: Sequence[InputFile], small: Mapping[str, bytes]) -> Iterator[str]:
        files = self._backend.files
        folder.mkdir(exist_ok=True)
        for file in wanted:
            name = file.open_name or file.name
            path = _free_path(folder, name)
            if file.name in small:
                path.write_bytes(small[file.name])
            elif is_small_name(file.name) or not files.stat(file.name):
                raise InputsGone(f"the input {name} is no longer stored")
            elif files.is_local:
                path.symlink_to(files.path(file.name).absolute())
            else:
                files.copy(file.name, file.nbytes, path)
            yield from _unpack(folder, name) if name.endswith(ARCHIVE_SUFFIX) else [name]


def _free_path(folder: Path, name: str) -> Path:
    """So that nothing is written through a link to a stored input."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def _unpack(folder: Path, name: str) -> Iterator[str]:
    with open(folder / name, "rb") as archive:
        os.unlink(folder / name)
        for member in archives.members(archive, is_input=True):
            inner = os.path.join(os.path.dirname(name), member.name)
            with _free_path(folder, inner).open("wb") as file:
                file.writelines(member.chunks(archive))
            yield inner
