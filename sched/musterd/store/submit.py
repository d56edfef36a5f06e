"""Stores a batch of jobs: streamed in chunks, in one transaction, so all of it or none."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Iterable

import asyncpg
import msgspec
from msgspec import Struct

from musterd.errors import MusterdError
from musterd.protocol import limits
from musterd.protocol.jobs import InputFile, JobSpec, NewJob
from musterd.queues.admission import job_args
from musterd.store.database import Connection
from musterd.store.files import FileStore
from musterd.store.inputs import hold_inputs
from musterd.store.lines import LineBook
from musterd.store.queues import Admission

MAX_JOBS = 10_000_000
_CHUNK_JOBS = 5000
_CHUNK_BYTES = 4_000_000
_JOBS_PER_TURN = 100  # of the event loop, which may be serving hosts too
_ANALYZE_FROM = 10_000
_REMEMBERED_SPECS = 1000
_REMEMBERED_INPUTS = 20_000

_JOB_COLUMNS = ("id", "batch_id", "spec_id", "name", "args", "inputs")
_OPEN_COLUMNS = ("id", "line_id", "place", "unsent", "broadcast", "target", "target_id", "sticky")
_NEW_IDS = "SELECT array(SELECT nextval($1::text::regclass) FROM generate_series(1, $2))"
_LOCK_NAME = """
INSERT INTO batch_name VALUES ($1, 0) ON CONFLICT (name) DO UPDATE SET jobs = batch_name.jobs RETURNING jobs
"""


class Batch(Struct, frozen=True):
    id: int
    name: str
    jobs: int
    first_job: int
    last_job: int
    first_name: str


class _StoredSpec(Struct, gc=False):
    spec: JobSpec
    line_id: int
    sticky: list[str]
    id: int = 0


class _Row(Struct, gc=False):
    stored: _StoredSpec
    name: str
    args: str | None
    inputs: str | None
    place: int
    sticky: list[str] | None
    origin: str


def copies(count: int) -> Iterable[NewJob]:
    """That many jobs, alike but for their names."""
    limits.check_range("the number of jobs", count, 1, MAX_JOBS)
    return itertools.repeat(NewJob(), count)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _sticky(files: Iterable[InputFile]) -> list[str]:
    return [file.name for file in files if file.sticky]


class _InputUses:
    """Holds inputs as late as memory allows, since that locks rows which the backend needs too."""

    def __init__(self, connection: Connection, files: FileStore | None, now: float) -> None:
        self._connection, self._files, self._now = connection, files, now
        self._uses: Counter[str] = Counter()

    @property
    def full(self) -> bool:
        return len(self._uses) >= _REMEMBERED_INPUTS

    def add(self, inputs: Iterable[InputFile]) -> None:
        for file in inputs:
            if not file.urls:
                self._uses[file.name] += 1

    async def hold(self) -> None:
        if not self._uses:
            return
        await hold_inputs(self._connection, self._uses, self._now)
        if self._files:
            await asyncio.to_thread(self._look_in, self._files)
        self._uses.clear()

    def _look_in(self, files: FileStore) -> None:
        for name in self._uses:
            path = files.input_path(name)
            if path is None or not path.exists():
                raise MusterdError(f"the input {name} is no longer stored; submit it again")


class _BatchWriter:
    def __init__(
        self, connection: Connection, batch_id: int, name: str, first_number: int, uses: _InputUses
    ) -> None:
        self._uses = uses
        self._connection = connection
        self._lines = LineBook(connection)
        self._admission = Admission(connection)
        self._batch_id = batch_id
        self._name = name
        self._numbers = itertools.count(first_number)
        self._specs: dict[JobSpec, _StoredSpec] = {}
        self._new_specs: list[_StoredSpec] = []
        self._rows: list[_Row] = []
        self._nbytes = 0
        self.written = self._first_job = self._last_job = 0
        self._first_name = ""

    @property
    def full(self) -> bool:
        return len(self._rows) >= _CHUNK_JOBS or self._nbytes >= _CHUNK_BYTES

    async def spec(self, spec: JobSpec) -> _StoredSpec:
        stored = self._specs.get(spec)
        if stored is None:
            limits.check_spec(spec)
            if len(self._specs) >= _REMEMBERED_SPECS:
                self._specs.clear()
            admitted = await self._admission.admit(spec)
            stored = _StoredSpec(admitted, await self._lines.line_for(admitted), _sticky(spec.inputs))
            self._specs[spec] = stored
            self._new_specs.append(stored)
            self._nbytes += len(spec.args) + 300 * (1 + len(spec.inputs) + len(spec.outputs))
        return stored

    def add(self, job: NewJob, stored: _StoredSpec, priority: int) -> None:
        spec, sticky, inputs = stored.spec, stored.sticky, None
        limits.check_job(job, spec)
        if job.priority is not None:
            priority = job.priority
        self._nbytes += len(job.args or "")
        if job.inputs:
            inputs, sticky = _json(job.inputs), sticky + _sticky(job.inputs)
            self._nbytes += len(inputs)
        if spec.inputs or job.inputs:
            self._uses.add(spec.inputs + job.inputs)
        number = next(self._numbers)
        name = job.name or f"{self._name}_{number}"
        args = None if job.args is None else job_args(spec, job.args)
        self._rows.append(_Row(stored, name, args, inputs, -priority, sticky or None, job.origin))

    async def flush(self) -> int:
        if not self._rows:
            return 0
        if self.written + len(self._rows) > MAX_JOBS:
            raise MusterdError(f"a batch may have at most {MAX_JOBS:,} jobs; split it")
        await self._write_specs()
        ids = await self._connection.fetchval(_NEW_IDS, "job_id_seq", len(self._rows))
        await self._write_jobs(ids)
        await self._write_open_jobs(ids)
        self._first_job, self._last_job = self._first_job or ids[0], ids[-1]
        self._first_name = self._first_name or self._rows[0].name
        self.written += len(ids)
        self._rows, self._nbytes = [], 0
        if self._uses.full:
            await self._uses.hold()
        return len(ids)

    async def _write_specs(self) -> None:
        if not self._new_specs:
            return
        ids = await self._connection.fetchval(_NEW_IDS, "job_spec_id_seq", len(self._new_specs))
        for stored, spec_id in zip(self._new_specs, ids, strict=True):
            stored.id = spec_id
        records = [(stored.id, self._batch_id, _json(stored.spec)) for stored in self._new_specs]
        await self._connection.copy_records_to_table(
            "job_spec", records=records, columns=("id", "batch_id", "definition")
        )
        self._new_specs = []

    async def _write_jobs(self, ids: list[int]) -> None:
        records = [
            (job_id, self._batch_id, row.stored.id, row.name, row.args, row.inputs)
            for job_id, row in zip(ids, self._rows, strict=True)
        ]
        try:
            await self._connection.copy_records_to_table("job", records=records, columns=_JOB_COLUMNS)
        except asyncpg.UniqueViolationError as error:
            row = next(row for row in reversed(self._rows) if f"=({row.name})" in str(error))
            problem = f"there is a job named {row.name!r} already; choose another name"
            raise MusterdError(f"{row.origin}: {problem}" if row.origin else problem) from None

    async def _write_open_jobs(self, ids: list[int]) -> None:
        records = []
        for job_id, row in zip(ids, self._rows, strict=True):
            spec = row.stored.spec
            target = (None, None) if spec.target is None else (spec.target, spec.target_id)
            records.append(
                (job_id, row.stored.line_id, row.place, spec.replicas, spec.broadcast, *target, row.sticky)
            )
        await self._connection.copy_records_to_table("open_job", records=records, columns=_OPEN_COLUMNS)

    async def finish(self) -> Batch:
        await self.flush()
        if not self.written:
            raise MusterdError("there are no jobs to submit")
        batch = Batch(
            self._batch_id, self._name, self.written, self._first_job, self._last_job, self._first_name
        )
        await self._connection.execute(
            "UPDATE batch SET name = $2, jobs = $3, first_job = $4, last_job = $5 WHERE id = $1",
            *(batch.id, batch.name, batch.jobs, batch.first_job, batch.last_job),
        )
        await self._connection.execute(
            "UPDATE batch_name SET jobs = $2 WHERE name = $1", self._name, next(self._numbers)
        )
        await self._uses.hold()
        return batch


async def _start_batch(
    connection: Connection, spec: JobSpec, name: str, now: float, uses: _InputUses
) -> _BatchWriter:
    batch_id = await connection.fetchval(
        "INSERT INTO batch (name, app_id, owner, created_at) VALUES ($1, $2, $3, $4) RETURNING id",
        *(name, spec.app_id, spec.owner, now),
    )
    if name:
        return _BatchWriter(connection, batch_id, name, await connection.fetchval(_LOCK_NAME, name), uses)
    name = f"{await connection.fetchval('SELECT name FROM app WHERE id = $1', spec.app_id)}_{batch_id}"
    earlier = await connection.fetchval("SELECT jobs FROM batch_name WHERE name = $1", name)
    return _BatchWriter(connection, batch_id, name, earlier or 0, uses)


async def submit(
    connection: Connection,
    spec: JobSpec,
    jobs: Iterable[NewJob],
    *,
    now: float,
    name: str = "",
    priority: int = 0,
    files: FileStore | None = None,
    progress: Callable[[int], object] = lambda count: None,
) -> Batch:
    """Jobs without a name become `<name>_0`, `<name>_1` and so on.

    Inputs are looked for in `files`, if given. `progress` is told the size of each chunk that is written.
    """
    if name:
        limits.check_name("name", name)
    limits.check_range("priority", priority, -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
    limits.check_spec(spec)
    async with connection.transaction():
        writer = await _start_batch(connection, spec, name, now, _InputUses(connection, files, now))
        common = None
        for index, job in enumerate(jobs):
            try:
                if job.spec is None:
                    stored = common = common or await writer.spec(spec)
                else:
                    stored = await writer.spec(job.spec)
                writer.add(job, stored, priority)
            except MusterdError as error:
                raise MusterdError(f"{job.origin}: {error}" if job.origin else str(error)) from None
            if writer.full:
                progress(await writer.flush())
            elif index % _JOBS_PER_TURN == 0:
                await asyncio.sleep(0)
        batch = await writer.finish()
    if batch.jobs >= _ANALYZE_FROM:
        await connection.execute("ANALYZE (SKIP_LOCKED) job, open_job")
    return batch
