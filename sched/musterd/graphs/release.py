"""Gives blocked jobs their parents' outputs as inputs, and lets them be sent."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from musterd.db.arrays import any_id, int_array
from musterd.db.changes import announce_change
from musterd.db.connections import Connection
from musterd.files.store import FileStore
from musterd.files.upload_rows import is_in_row, read_contents
from musterd.jobs.dependencies import ReadyJob
from musterd.jobs.input_writer import InputWriter
from musterd.jobs.specs import load_specs
from musterd.model.jobs import InputFile
from musterd.model.small_inputs import small_input
from musterd.model.tasks import Ending, Stage
from musterd.results.cancel import fail_jobs
from musterd.results.delivery import NamedOutput, named_outputs

T = TypeVar("T")

_GROUP_BYTES = 8_000_000

_SOURCES = f"""
SELECT d.job_id, output, open_name, parent_id, spec_id, canonical, outputs
FROM job_dependency d JOIN ended_job e ON e.job_id = ANY (ARRAY[parent_id])
JOIN job ON job.id = ANY (ARRAY[parent_id])
JOIN task ON task.job_id = ANY (ARRAY[parent_id]) AND replica = canonical
WHERE d.job_id = {any_id(1)}
"""
_ADD_INPUTS = """
UPDATE job SET inputs = coalesce(inputs, '[]') || added::jsonb
FROM unnest($1::text::bigint[], $2::text[]) u (job_id, added) WHERE id = ANY (ARRAY[job_id])
"""
_UNBLOCK = f"UPDATE open_job SET stage = {Stage.FRESH}, unsent = $2 WHERE id = {any_id(1)}"
_NAMES = "SELECT id, name FROM job WHERE id = ANY ($1)"


class Unusable(Struct, frozen=True):
    """An output that a job cannot have."""

    parent_id: int
    problem: str
    """It follows the parent's name."""


def damaged(named: NamedOutput) -> Unusable:
    return Unusable(named.output.key.job_id, "an output of which is missing or damaged in the storage")


class Handover(Struct):
    """What some jobs get from their parents."""

    outputs: defaultdict[int, list[NamedOutput]]
    """By job, under the names by which it opens them."""
    stored: defaultdict[int, list[InputFile]]
    """By job: those that are inputs in the file store already."""
    unusable: dict[int, Unusable]


def in_groups(items: Iterable[T], nbytes: Callable[[T], int]) -> Iterator[list[T]]:
    """Groups that are small enough to hold in memory."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + nbytes(item)) >= _GROUP_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group


async def load_handover(connection: Connection, job_ids: Sequence[int]) -> Handover:
    """By their rows of `job_dependency`. Their parents must be done."""
    handover = Handover(defaultdict(list), defaultdict(list), {})
    rows = await connection.fetch(_SOURCES, int_array(job_ids)) if job_ids else []
    specs = await load_specs(connection, (row[4] for row in rows))
    for job_id, wanted, open_name, parent_id, spec_id, canonical, encoded in rows:
        outputs = named_outputs(specs[spec_id], parent_id, canonical, encoded)
        if wanted is not None:
            outputs = [NamedOutput(open_name, named.output) for named in outputs if named.name == wanted]
            if not outputs:
                handover.unusable[job_id] = Unusable(parent_id, f"which did not write {wanted}")
        handover.outputs[job_id] += outputs
    return handover


def are_small(outputs: Iterable[NamedOutput]) -> bool:
    return all(is_in_row(named.output.key) for named in outputs)


async def release_jobs(
    connection: Connection, jobs: Mapping[int, ReadyJob], handover: Handover, files: FileStore, now: float
) -> None:
    """The jobs are locked and blocked, and the `outputs` of the handover are small. It adds to `unusable`."""
    writer = InputWriter(connection, files, None, now)
    with_inputs = (job_id for job_id in jobs if job_id in handover.outputs or job_id in handover.stored)
    for group in in_groups(with_inputs, lambda i: sum(named.output.nbytes for named in handover.outputs[i])):
        await _add_inputs(connection, writer, {job_id: jobs[job_id] for job_id in group}, handover)
    await writer.write_uses()
    specs = await load_specs(connection, (job.spec_id for job in jobs.values()))
    by_replicas = defaultdict(list)
    for job_id, job in jobs.items():
        if job_id not in handover.unusable:
            by_replicas[specs[job.spec_id].replicas].append(job_id)
    for replicas, ids in by_replicas.items():
        await connection.execute(_UNBLOCK, int_array(ids), replicas)
    if by_replicas:
        await announce_change(connection)


async def _add_inputs(
    connection: Connection, writer: InputWriter, jobs: Mapping[int, ReadyJob], handover: Handover
) -> None:
    keys = {named.output.key: None for job_id in jobs for named in handover.outputs[job_id]}
    contents = await read_contents(connection, keys)
    added = {}
    for job_id, job in jobs.items():
        small = []
        for named in handover.outputs[job_id]:
            file = small_input(contents.get(named.output.key, b""), named.name)
            if file.md5 != named.output.md5:
                handover.unusable[job_id] = damaged(named)
            small.append(file)
        if job_id in handover.unusable:
            continue
        stored = handover.stored.get(job_id, [])
        if job.has_inputs:  # if it has been retried, its own rows are due to be deleted
            writer.add_shared(inputs := [*small, *stored])
            recorded = [file.described(file.name) for file in small] + stored
        else:
            recorded = writer.add_job(job_id, inputs := [*small, *stored])
        if inputs:
            added[job_id] = msgspec.json.encode(recorded).decode()
    await connection.execute(_ADD_INPUTS, int_array(list(added)), list(added.values()))
    await writer.end_chunk()


async def fail_dependants(
    connection: Connection, causes: Mapping[int, str], unusable: Mapping[int, Unusable], now: float
) -> None:
    """Last in its transaction, since it locks the counts of their batches."""
    reasons = dict(causes)
    if unusable:
        rows = await connection.fetch(_NAMES, [each.parent_id for each in unusable.values()])
        names = {row[0]: row[1] for row in rows}
        reasons |= {
            i: f"depends on {names.get(each.parent_id)}, {each.problem}" for i, each in unusable.items()
        }
    await fail_jobs(connection, reasons, now, Ending.DEPENDENCY)
