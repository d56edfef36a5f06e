"""Stores the small inputs of one batch and counts the uses of its shared ones, inside its transaction."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.free_space import require_database_room
from musterd.files.input_uses import hold_inputs
from musterd.files.small_inputs import add_own, add_shared, copy_own, find_missing
from musterd.files.store import FileStore
from musterd.model.jobs import InputFile, JobSpec
from musterd.model.small_inputs import OWN_PREFIX, SmallInput, is_small_name, own_name

_MAX_PENDING_NAMES = 20_000
_MAX_PENDING_BYTES = 2**23
_MAX_SEEN = 100_000


def without_contents(spec: JobSpec) -> JobSpec:
    """As the database records it."""
    if not spec.inputs:
        return spec
    inputs = (file.described(file.name) if isinstance(file, SmallInput) else file for file in spec.inputs)
    return replace(spec, inputs=tuple(inputs))


class InputWriter:
    """A small input is its first job's own. If it comes again, or is sticky, a shared copy is stored.

    Uses are written as late as memory allows, since that locks rows which the backend needs too.
    """

    def __init__(
        self, connection: Connection, files: FileStore | None, database_folder: Path | None, now: float
    ) -> None:
        self._connection, self._files, self._database_folder, self._now = (
            connection,
            files,
            database_folder,
            now,
        )
        self._uses: Counter[str] = Counter()
        self._shared: dict[str, bytes] = {}
        self._shared_bytes = 0
        self._seen: set[str] = set()
        self._own: list[tuple[str, bytes]] = []
        self._originals: dict[str, str] = {}

    def add_shared(self, inputs: Iterable[InputFile]) -> None:
        for file in inputs:
            if not file.urls:
                self._uses[file.name] += 1
                if isinstance(file, SmallInput) and file.name not in self._shared:
                    self._shared[file.name] = file.content
                    self._shared_bytes += file.nbytes

    def add_job(self, job_id: int, inputs: Sequence[InputFile]) -> list[InputFile]:
        """Takes the inputs that are not its spec's, and returns them as the job records them."""
        recorded = []
        for file in inputs:
            name = file.name
            if not isinstance(file, SmallInput):
                if name.startswith(OWN_PREFIX) and not file.urls:  # of the job that this one repeats
                    file = replace(file, name=own_name(job_id, name))
                    self._originals[file.name] = name
                else:
                    self.add_shared([file])
                recorded.append(file)
            elif file.sticky or name in self._seen:
                self.add_shared([file])
                recorded.append(file.described(name))
            else:
                self._seen.add(name)
                self._own.append((name := own_name(job_id, name), file.content))
                recorded.append(file.described(name))
        return recorded

    async def end_chunk(self) -> None:
        if self._database_folder and (self._own or self._shared):
            require_database_room(self._database_folder)
        if self._own:
            await add_own(self._connection, self._own)
            self._own.clear()
        if self._originals:
            _refuse_missing(await copy_own(self._connection, self._originals))
            self._originals.clear()
        if len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
        if len(self._uses) >= _MAX_PENDING_NAMES or self._shared_bytes >= _MAX_PENDING_BYTES:
            await self.write_uses()

    async def write_uses(self) -> None:
        if not self._uses:
            return
        await hold_inputs(self._connection, self._uses, self._now)
        if self._shared:
            await add_shared(self._connection, self._shared)
        stored_earlier = self._uses.keys() - self._shared.keys()
        if small := set(filter(is_small_name, stored_earlier)):
            _refuse_missing(await find_missing(self._connection, small))
        if (files := self._files) and (large := list(stored_earlier - small)):
            found = await asyncio.to_thread(files.each, files.stat, large)
            _refuse_missing(name for name, stored in zip(large, found, strict=True) if not stored)
        self._uses.clear()
        self._shared.clear()
        self._shared_bytes = 0


def _refuse_missing(names: Iterable[str]) -> None:
    for name in names:
        raise MusterdError(f"the input {name} is no longer stored; submit it again")
