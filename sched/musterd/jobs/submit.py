"""Stores a batch of jobs: streamed in chunks, in one transaction, so all of it or none."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.jobs.batch_writer import Batch, BatchWriter, Dependencies, refusal
from musterd.jobs.input_writer import InputWriter
from musterd.model import limits
from musterd.model.jobs import JobSpec, NewJob
from musterd.model.small_inputs import SmallInput

__all__ = ["Batch", "copies", "submit"]

MAX_JOBS = 10_000_000
_CHUNK_JOBS = 5000
_CHUNK_BYTES = 2_000_000
_CHUNK_CONTENT_BYTES = 8_000_000
_BYTES_PER_FILE = 100
_JOBS_PER_TURN = 50  # of the event loop, which may be serving hosts too
_ANALYZE_FROM = 10_000


def copies(count: int) -> Iterable[NewJob]:
    """That many jobs, alike but for their names."""
    limits.check_range("the number of jobs", count, 1, MAX_JOBS)
    return itertools.repeat(NewJob(), count)


async def _read_chunk(jobs: Iterator[NewJob], shared: JobSpec) -> list[NewJob]:
    chunk, nbytes, content_bytes, checked = [], 0, 0, shared
    for job in jobs:
        spec = job.spec or shared
        try:
            if spec is not shared and spec is not checked:
                limits.check_spec(checked := spec)
                nbytes += len(spec.args) + _BYTES_PER_FILE * (10 + len(spec.outputs))
            limits.check_job(job, spec)
        except MusterdError as error:
            raise refusal(job, error) from None
        chunk.append(job)
        nbytes += len(job.args or "") + _BYTES_PER_FILE * (len(spec.inputs) + len(job.inputs))
        for file in job.inputs:
            if isinstance(file, SmallInput):
                content_bytes += file.nbytes
        if len(chunk) == _CHUNK_JOBS or nbytes >= _CHUNK_BYTES or content_bytes >= _CHUNK_CONTENT_BYTES:
            break
        if len(chunk) % _JOBS_PER_TURN == 0:
            await asyncio.sleep(0)
    return chunk


async def submit(
    connection: Connection,
    spec: JobSpec,
    jobs: Iterable[NewJob],
    *,
    now: float,
    name: str = "",
    priority: int = 0,
    batch_id: int | None = None,
    files: FileStore | None = None,
    database_folder: Path | None = None,
    dependencies: Dependencies | None = None,
    progress: Callable[[int], object] = lambda count: None,
) -> Batch:
    """Jobs without a name become `<name>_0`, `<name>_1` and so on.

    If given, `files` must hold the large inputs, and the disk of `database_folder` have room for the small.
    `progress` is told the size of each chunk that is written.
    A `batch_id` must come from the batches' sequence.
    """
    if name:
        limits.check_name("name", name)
    limits.check_range("priority", priority, -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
    limits.check_spec(spec)
    unread, count = iter(jobs), 0
    chunk = await _read_chunk(unread, spec)
    if not chunk:
        raise MusterdError("there are no jobs to submit")
    async with connection.transaction():
        inputs = InputWriter(connection, files, database_folder, now)
        writer = await BatchWriter.start(connection, spec, name, inputs, now, batch_id)
        while chunk:
            count += len(chunk)
            if count > MAX_JOBS:
                raise MusterdError(f"a batch may have at most {MAX_JOBS:,} jobs; split it")
            # The next chunk is read while the database works on this one.
            reading = asyncio.create_task(_read_chunk(unread, spec))
            try:
                await writer.write(chunk, priority, dependencies)
            except BaseException:
                reading.cancel()
                await asyncio.gather(reading, return_exceptions=True)
                raise
            progress(len(chunk))
            chunk = await reading
        batch = await writer.finish()
        if dependencies:
            await dependencies.finish(batch.id)
    if count >= _ANALYZE_FROM:
        await connection.execute("ANALYZE (SKIP_LOCKED) job, open_job")
    return batch
