"""Writes the chunks of one batch, inside its transaction."""

import asyncio
from collections.abc import Sequence
from typing import Protocol, Self

import asyncpg
import msgspec
from msgspec import Struct

from musterd.db.connections import Connection
from musterd.dispatch.needs import needs_key
from musterd.errors import MusterdError
from musterd.jobs.input_writer import InputWriter, without_contents
from musterd.jobs.job_classes import JobClassFinder
from musterd.jobs.open_jobs import OPEN_COLUMNS, open_job_row
from musterd.jobs.queues import Admission
from musterd.jobs.targets import check_target
from musterd.model.jobs import JobSpec, NewJob
from musterd.queues.admission import job_args

_REMEMBERED_SPECS = 1000
_SPECS_PER_TURN = 50  # of the event loop
_ID_LOCK = int.from_bytes(b"musterdJ")

_JOB_COLUMNS = ("id", "batch_id", "spec_id", "name", "args", "inputs", "batch_owner")
_NEW_SPEC_IDS = "SELECT array(SELECT nextval('job_spec_id_seq') FROM generate_series(1, $1))"
_ADD_BATCH = """
INSERT INTO batch (name, app_id, owner, created_at, id)
VALUES ($1, $2, $3, $4, coalesce($5, nextval('batch_id_seq')))
RETURNING id, (SELECT name FROM app WHERE id = $2)
"""
_LOCK_NAME = """
INSERT INTO batch_name (name, owner, jobs) VALUES ($1, $2, 0)
ON CONFLICT (name, owner) DO UPDATE SET jobs = batch_name.jobs RETURNING jobs
"""
_EARLIER_JOBS = "SELECT jobs FROM batch_name WHERE name = $1 AND owner = $2"


class Batch(Struct):
    id: int
    name: str
    jobs: int = 0
    first_job: int = 0
    last_job: int = 0
    first_name: str = ""


class Dependencies(Protocol):
    """Stores what a batch's jobs wait for. The package `graphs` has the one there is."""

    blocks_all: bool
    """Every job waits, even one with no sources of its own."""

    async def write(self, batch_id: int, ids: range, jobs: Sequence[NewJob]) -> None: ...

    async def finish(self, batch_id: int) -> None: ...


class _StoredSpec(Struct, gc=False):
    spec: JobSpec
    """As its queue admitted it."""
    class_id: int
    needs: bytes
    id: int = 0


def refusal(job: NewJob, problem: object) -> MusterdError:
    return MusterdError(f"{job.origin}: {problem}" if job.origin else str(problem))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


async def _take_job_ids(connection: Connection, count: int) -> range:
    """Rolling back to the savepoint frees the lock at once, and leaves the sequence advanced."""
    await connection.execute(f"SAVEPOINT ids; SELECT pg_advisory_xact_lock({_ID_LOCK})")
    end = await connection.fetchval("SELECT setval('job_id_seq', nextval('job_id_seq') + $1 - 1) + 1", count)
    await connection.execute("ROLLBACK TO ids; RELEASE ids")
    return range(end - count, end)


class BatchWriter:
    def __init__(
        self, connection: Connection, spec: JobSpec, batch: Batch, first_number: int, inputs: InputWriter
    ) -> None:
        self._connection, self._spec, self._batch = connection, spec, batch
        self._first_number, self._inputs = first_number, inputs
        self._job_classes = JobClassFinder(connection)
        self._admission = Admission(connection)
        self._specs: dict[JobSpec, _StoredSpec] = {}

    @classmethod
    async def start(
        cls,
        connection: Connection,
        spec: JobSpec,
        name: str,
        inputs: InputWriter,
        now: float,
        batch_id: int | None = None,
    ) -> Self:
        [(batch_id, app_name)] = await connection.fetch(
            _ADD_BATCH, name, spec.app_id, spec.owner, now, batch_id
        )
        if name:
            earlier = await connection.fetchval(_LOCK_NAME, name, spec.owner)
        else:
            name = f"{app_name}_{batch_id}"
            earlier = await connection.fetchval(_EARLIER_JOBS, name, spec.owner)
        return cls(connection, spec, Batch(batch_id, name), earlier or 0, inputs)

    async def write(self, jobs: Sequence[NewJob], priority: int, dependencies: Dependencies | None) -> None:
        batch, specs = self._batch, await self._store_specs(jobs)
        ids = await _take_job_ids(self._connection, len(jobs))
        numbered = enumerate(jobs, self._first_number + batch.jobs)
        names = [job.name or f"{batch.name}_{number}" for number, job in numbered]
        await self._write_jobs(ids, jobs, specs, names)
        blocks_all = dependencies is not None and dependencies.blocks_all
        await self._write_open_jobs(ids, jobs, specs, priority, blocks_all)
        if dependencies and (blocks_all or any(job.sources for job in jobs)):
            await dependencies.write(batch.id, ids, jobs)
        if not batch.jobs:
            batch.first_job, batch.first_name = ids[0], names[0]
        batch.jobs, batch.last_job = batch.jobs + len(jobs), ids[-1]
        await self._inputs.end_chunk()

    async def finish(self) -> Batch:
        batch = self._batch
        await self._connection.execute(
            "UPDATE batch SET name = $2, jobs = $3, first_job = $4, last_job = $5 WHERE id = $1",
            *(batch.id, batch.name, batch.jobs, batch.first_job, batch.last_job),
        )
        await self._connection.execute(
            "UPDATE batch_name SET jobs = $3 WHERE name = $1 AND owner = $2",
            *(batch.name, self._spec.owner, self._first_number + batch.jobs),
        )
        await self._inputs.write_uses()
        return batch

    async def _store_specs(self, jobs: Sequence[NewJob]) -> list[_StoredSpec]:
        """Returns each job's stored spec."""
        if len(self._specs) >= _REMEMBERED_SPECS:
            self._specs.clear()
        self._job_classes.expect([job.spec for job in jobs if job.spec])
        specs: list[_StoredSpec] = []
        new: list[_StoredSpec] = []
        previous = None
        for job in jobs:
            spec = job.spec or self._spec
            stored = specs[-1] if spec is previous else self._specs.get(spec)
            if stored is None:
                stored = self._specs[spec] = await self._admit(spec, job)
                new.append(stored)
                if len(new) % _SPECS_PER_TURN == 0:
                    await asyncio.sleep(0)
            specs.append(stored)
            previous = spec
        if new:
            await self._write_specs(new)
        return specs

    async def _admit(self, spec: JobSpec, job: NewJob) -> _StoredSpec:
        try:
            admitted = await self._admission.admit(spec)
            await check_target(self._connection, spec)
        except MusterdError as error:
            raise refusal(job, error) from None
        return _StoredSpec(admitted, await self._job_classes.class_for(admitted), needs_key(admitted))

    async def _write_specs(self, new: list[_StoredSpec]) -> None:
        ids = await self._connection.fetchval(_NEW_SPEC_IDS, len(new))
        for stored, spec_id in zip(new, ids, strict=True):
            stored.id = spec_id
        records = [(stored.id, self._batch.id, _json(without_contents(stored.spec))) for stored in new]
        await self._connection.copy_records_to_table(
            "job_spec", records=records, columns=("id", "batch_id", "definition")
        )

    async def _write_jobs(
        self, ids: range, jobs: Sequence[NewJob], specs: list[_StoredSpec], names: list[str]
    ) -> None:
        records = []
        for job_id, job, stored, name in zip(ids, jobs, specs, names, strict=True):
            args = None if job.args is None else job_args(stored.spec, job.args)
            inputs = _json(self._inputs.add_job(job_id, job.inputs)) if job.inputs else None
            records.append((job_id, self._batch.id, stored.id, name, args, inputs, self._spec.owner))
        try:
            await self._connection.copy_records_to_table("job", records=records, columns=_JOB_COLUMNS)
        except asyncpg.UniqueViolationError as error:
            taken = error.as_dict()["detail"]
            index = max(index for index, name in enumerate(names) if f"=({name}, " in taken)
            problem = f"there is a job named {names[index]!r} already; choose another name"
            raise refusal(jobs[index], problem) from None

    async def _write_open_jobs(
        self, ids: range, jobs: Sequence[NewJob], specs: list[_StoredSpec], priority: int, blocks_all: bool
    ) -> None:
        records = []
        for job_id, job, stored in zip(ids, jobs, specs, strict=True):
            spec = stored.spec
            if inputs := spec.inputs + job.inputs:
                self._inputs.add_shared(spec.inputs)
            place = -(priority if job.priority is None else job.priority)
            blocked = blocks_all or bool(job.sources)
            records.append(open_job_row(job_id, stored.class_id, stored.needs, place, spec, inputs, blocked))
        await self._connection.copy_records_to_table("open_job", records=records, columns=OPEN_COLUMNS)
