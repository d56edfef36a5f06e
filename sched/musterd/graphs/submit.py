"""Submits a batch whose jobs may wait for earlier ones. All that can be checked is checked now."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import asyncpg
from msgspec import Struct

from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.graphs.dependency_writer import DependencyWriter, delivered_names
from musterd.jobs.specs import load_specs
from musterd.jobs.submit import Batch, copies, submit
from musterd.model import limits
from musterd.model.jobs import JobSpec, NewJob, Source
from musterd.model.submission import JobMaker

MAX_PARENT_BATCHES = 1000
MAX_GATHERED_JOBS = 1_000_000
_MAX_SEPARATE_JOBS = 2000  # more than a job's description has room for

# The lock keeps purging and deletion away until this batch can be seen to need them.
_PARENTS = """
SELECT id, name, jobs, first_job, last_job FROM batch WHERE id = ANY ($1) AND owner = $2
ORDER BY id FOR KEY SHARE
"""
_PURGED = "SELECT batch_id FROM batch_progress WHERE batch_id = ANY ($1) AND purged > 0"
_SPECS = """
SELECT DISTINCT ON (batch_id, definition -> 'outputs', definition -> 'broadcast') id, batch_id
FROM job_spec WHERE batch_id = ANY ($1)
"""
_JOBS = "SELECT id, name, spec_id FROM job WHERE id BETWEEN $2 AND $3 AND batch_id = $1 ORDER BY id"


class Parents(Struct, frozen=True):
    """The batches that a new one waits for, by id."""

    after: Sequence[int] = ()
    each: Sequence[int] = ()
    gather: Sequence[int] = ()
    even_if_failed: bool = False


async def _lock_parents(connection: Connection, parents: Parents, owner: str) -> dict[int, asyncpg.Record]:
    ids = {*parents.after, *parents.each, *parents.gather}
    limits.check_range("the number of batches to wait for", len(ids), 0, MAX_PARENT_BATCHES)
    found = {row["id"]: row for row in await connection.fetch(_PARENTS, ids, owner)}
    for batch_id in ids - found.keys():
        raise MusterdError(f"{owner} has no batch {batch_id}; a batch can wait only for its own owner's")
    for (batch_id,) in await connection.fetch(_PURGED, [*parents.each, *parents.gather]):
        raise MusterdError(
            f"some jobs of batch {batch_id} have been purged with their outputs; submit them again"
        )
    return found


async def _parent_specs(connection: Connection, parents: Parents) -> list[tuple[int, JobSpec]]:
    """For each batch, a spec for each list of outputs."""
    rows = await connection.fetch(_SPECS, [*parents.after, *parents.each, *parents.gather])
    specs = await load_specs(connection, (row[0] for row in rows))
    for spec_id, batch_id in rows:
        if specs[spec_id].broadcast:
            raise MusterdError(f"batch {batch_id} is a broadcast, which is never done; wait for another")
    return [(batch_id, specs[spec_id]) for spec_id, batch_id in rows]


def _span(batch: asyncpg.Record) -> tuple[int, int, int]:
    return batch["id"], batch["first_job"], batch["last_job"]


async def _gathered_names(connection: Connection, batches: list[asyncpg.Record]) -> list[str]:
    if sum(batch["jobs"] for batch in batches) > _MAX_SEPARATE_JOBS:
        raise MusterdError(
            "so many outputs travel as an archive, which only the launcher unpacks; gather them with an "
            "ordinary program, after `musterd app upgrade` if it is an old one"
        )
    rows = [row for batch in batches for row in await connection.fetch(_JOBS, *_span(batch))]
    specs = await load_specs(connection, (row["spec_id"] for row in rows))
    return [f"{row['name']}/{name}" for row in rows for name in delivered_names(specs[row["spec_id"]])]


def _jobs_for_each(listing: BinaryIO, parent_names: Iterable[str], name: str) -> Iterator[NewJob]:
    """If both have names of their own, a job takes its parent's: `sim_large` leads to `plot_large`."""
    prefixes = tuple(f"{parent}_" for parent in parent_names)
    for line in listing:
        parent_id, parent, _ = line.decode().split("\t")
        own, suffix = "", parent
        for prefix in prefixes:
            if parent.startswith(prefix):
                suffix = parent.removeprefix(prefix)
        if name and not suffix.isdigit():
            with suppress(MusterdError):
                limits.check_name("job name", f"{name}_{suffix}", limits.MAX_JOB_NAME)
                own = f"{name}_{suffix}"
        yield NewJob(name=own, sources=(Source(int(parent_id)),))


async def submit_stage(
    connection: Connection,
    maker: JobMaker,
    jobs: Iterable[NewJob] | None,
    parents: Parents,
    *,
    now: float,
    name: str = "",
    files: FileStore | None = None,
    database_folder: Path | None = None,
    permitted: Callable[[Iterable[NewJob]], Iterable[NewJob]] = iter,
    progress: Callable[[int], object] = lambda count: None,
) -> Batch:
    """`submit` for jobs as people describe them. Without `jobs`, it makes one, or one for `each`.

    All jobs pass through `permitted`, which may refuse them.
    """
    if parents.each and jobs is not None:
        raise MusterdError("`each` makes the jobs, so give no count or list of jobs with it")
    if parents.even_if_failed and not (parents.after or parents.gather):
        raise MusterdError("`even_if_failed` has no effect without `after` or `gather`; leave it out")
    with ExitStack() as stack:
        async with connection.transaction():
            batches = await _lock_parents(connection, parents, maker.spec.owner)
            writer = DependencyWriter(connection, maker)
            await _link(connection, writer, parents, batches, maker)
            if each := [batches[batch_id] for batch_id in sorted(set(parents.each))]:
                listing = stack.enter_context(tempfile.TemporaryFile())  # the connection will be busy
                for batch in each:
                    await connection.copy_from_query(_JOBS, *_span(batch), output=listing)
                listing.seek(0)
                jobs = _jobs_for_each(listing, {batch["name"] for batch in each}, name)
            return await submit(
                connection,
                maker.spec,
                maker.checked(permitted(copies(1) if jobs is None else jobs)),
                now=now,
                name=name,
                priority=maker.priority,
                files=files,
                database_folder=database_folder,
                dependencies=writer,
                progress=progress,
            )


async def _link(
    connection: Connection,
    writer: DependencyWriter,
    parents: Parents,
    batches: dict[int, asyncpg.Record],
    maker: JobMaker,
) -> None:
    if not batches:
        return
    specs = await _parent_specs(connection, parents)
    writer.wait_for(parents.after, "after", parents.even_if_failed)
    if gathered := [batches[batch_id] for batch_id in set(parents.gather)]:
        count = sum(batch["jobs"] for batch in gathered)
        limits.check_range("the number of jobs to gather", count, 1, MAX_GATHERED_JOBS)
        names = None if maker.offer.unpacks_archives else await _gathered_names(connection, gathered)
        writer.gather(parents.gather, parents.even_if_failed, names)
    for batch_id, spec in specs:
        if batch_id in parents.each:
            writer.take_all_outputs(batch_id, spec)
        if (batch_id in parents.each or batch_id in parents.gather) and not delivered_names(spec):
            raise MusterdError(f"jobs of batch {batch_id} have no outputs to pass on; use `after` instead")
