"""Gives validators and assimilators real files, by copying the outputs that are in rows or in a bucket."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from tempfile import TemporaryDirectory

from msgspec import Struct

from musterd.background import BackendContext
from musterd.files.outputs import OutputRecord, by_number
from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import ROW_VERSIONS, UploadRow, is_in_row, read_uploads
from musterd.model.tasks import Verdict, WorkKind
from musterd.results.work_items import WorkItem

_OUTPUTS_PER_GROUP = 256


class SmallCopy(Struct, frozen=True, gc=False):
    version: str
    path: str
    nbytes: int
    md5: str


_Copies = dict[tuple[int, int, int], list[SmallCopy | None]]
"""By job id, replica and output number, oldest first. None stands for an upload to the file store."""


class LocalOutputs(Struct, frozen=True):
    files: FileStore
    copies: _Copies

    def location(self, key: OutputKey) -> str | None:
        """None for a row that is gone."""
        if not is_in_row(key):
            return self.files.location(key)
        return next((copy.path for copy in self.small(key) if copy.version == key.version), None)

    def small(self, key: OutputKey) -> list[SmallCopy]:
        """The output's uploads that are in rows, newest first."""
        return [copy for copy in reversed(self.copies.get(key[:3], ())) if copy]

    def is_small(self, key: OutputKey, md5: str) -> bool:
        """Whether a row holds the upload that a report means: the one with its MD5, or else the last."""
        uploads = self.copies.get(key[:3], [None])
        return any(copy and copy.md5 == md5.lower() for copy in uploads) if md5 else bool(uploads[-1])


class CopyGroup:
    """Work items whose rows are read by one statement, and copied to one folder until the last is done."""

    def __init__(self, backend: BackendContext, kind: WorkKind, turn: asyncio.Lock) -> None:
        self._backend, self._kind, self._turn = backend, kind, turn
        self._tasks: list[tuple[int, int]] = []
        self._users = self._outputs = 0
        self._copying: asyncio.Task[_Copies] | None = None
        self._folder: TemporaryDirectory[str] | None = None

    @property
    def is_full(self) -> bool:
        return self._outputs >= _OUTPUTS_PER_GROUP

    def add(self, item: WorkItem) -> None:
        """Each item that is added must then be opened once."""
        self._users += 1
        if outputs := len(item.job.spec.outputs):
            replicas = self._replicas(item)
            self._tasks += [(item.job.id, replica) for replica in replicas]
            self._outputs += outputs * len(replicas)

    @asynccontextmanager
    async def open(self, item: WorkItem) -> AsyncIterator[LocalOutputs]:
        files = self._backend.files
        try:
            self._copying = self._copying or asyncio.create_task(self._copy_rows())
            outputs = LocalOutputs(files, await self._copying)
            with ExitStack() as stack:
                if not files.is_local and (keys := list(self._in_file_store(item, outputs))):
                    downloaded = await asyncio.to_thread(stack.enter_context, files.on_disk(keys))
                    outputs = LocalOutputs(downloaded, outputs.copies)
                yield outputs
        finally:
            self._users -= 1
            if not self._users and self._folder:
                await asyncio.to_thread(self._folder.cleanup)

    def _replicas(self, item: WorkItem) -> list[int]:
        job = item.job
        if self._kind is WorkKind.VALIDATE:
            return [task.replica for task in job.to_examine()]
        return [] if job.canonical is None or job.handling.kept else [job.canonical]

    def _in_file_store(self, item: WorkItem, outputs: LocalOutputs) -> Iterator[OutputKey]:
        job = item.job
        for replica in self._replicas(item):
            is_pending = job.tasks[replica].verdict == Verdict.PENDING
            for number, record in enumerate(by_number(item.reported.get(replica, ()), len(job.spec.outputs))):
                if record or (is_pending and not job.spec.outputs[number].optional):
                    record = record or OutputRecord("", 0, "")
                    key = OutputKey(job.id, replica, number, record.version)
                    if not (outputs.is_small(key, record.md5) if is_pending else is_in_row(key)):
                        yield key._replace(version="")

    async def _copy_rows(self) -> _Copies:
        if not self._tasks:
            return {}
        async with self._turn:  # bounds the connections and the memory in use
            async with self._backend.connection() as connection:
                rows = await read_uploads(connection, self._tasks)
            return await asyncio.to_thread(self._write, rows)

    def _write(self, rows: Sequence[UploadRow]) -> _Copies:
        copies: _Copies = defaultdict(list)
        for row in rows:
            key, copy = row.key, None
            if row.md5 and row.content is not None:
                self._folder = self._folder or self._backend.files.scratch_folder()
                name = key.name if key.version == ROW_VERSIONS[0] else f"{key.name}.{key.version}"
                copy = SmallCopy(key.version, f"{self._folder.name}/{name}", len(row.content), row.md5)
                with open(copy.path, "wb") as file:
                    file.write(row.content)
            copies[key[:3]].append(copy)
        return copies
