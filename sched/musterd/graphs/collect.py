"""The background task that releases jobs whose inputs take file work: large outputs, many, or a gather.

No lock or connection is held during that work. Doing it twice stores the same files again.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec.structs import replace

from musterd.background import BackgroundTask
from musterd.db.connections import Connection
from musterd.db.transactions import keyed_transaction
from musterd.dispatch.needs import needs_key
from musterd.errors import MusterdError
from musterd.files.input_uses import hold_inputs
from musterd.files.outputs import ValidatedOutput
from musterd.files.store import FileStore, input_name
from musterd.files.upload_rows import is_in_row, read_contents
from musterd.graphs.archive import GATHERED, MAX_SEPARATE, NAMED, Archive
from musterd.graphs.release import (
    Handover,
    damaged,
    fail_dependants,
    in_groups,
    load_handover,
    release_jobs,
)
from musterd.jobs.dependencies import check_parents, lock_graphs, only_blocked
from musterd.jobs.job_classes import JobClassFinder
from musterd.model.jobs import InputFile, decode_inputs
from musterd.model.submission import default_disk
from musterd.model.tasks import WorkKind
from musterd.results import work_items
from musterd.results.delivery import NamedOutput, read_results
from musterd.results.repository import StoredJob

BATCH = 100
INTERVAL = 0.2
_PAGE = 1000
_KIND = WorkKind.COLLECT_INPUTS

_GATHERED = """
SELECT batch_id, array_agg(parent_id ORDER BY parent_id), bool_and(packed) FROM batch_dependency
WHERE batch_id = ANY ($1) AND kind = 'gather' GROUP BY batch_id
"""
_UNPACKING = "SELECT ARRAY(SELECT batch_id FROM batch_dependency WHERE batch_id = ANY ($1) AND packed)"
_CHANGE_SPEC = """
WITH spec AS (INSERT INTO job_spec (batch_id, definition) VALUES ($2, $3) RETURNING id),
    changed AS (UPDATE job SET spec_id = (TABLE spec) WHERE id = $1)
UPDATE open_job SET line_id = $4, needs = $5 WHERE id = $1
"""


def _store_as_input(files: FileStore, output: ValidatedOutput) -> InputFile | None:
    """None if it is missing. Its name comes from its record, since its SHA-256 would take a whole read."""
    stored = files.stat(output.key)
    if stored is None or stored.nbytes != output.nbytes:
        return None
    if not (md5 := output.md5):
        digest = hashlib.md5()
        for chunk in files.chunks(output.key, output.nbytes):
            digest.update(chunk)
        md5 = digest.hexdigest()
    name = input_name(hashlib.sha256(f"output {output.key.name} {output.nbytes} {md5}".encode()).digest())
    files.reuse_output(output.key, output.nbytes, name)
    return InputFile(name=name, nbytes=output.nbytes, md5=md5)


async def _fit_disk(connection: Connection, jobs: Sequence[StoredJob]) -> None:
    """A default `disk` was chosen before the sizes of these jobs' inputs were known."""
    by_id, job_classes = {job.id: job for job in jobs if job.spec.default_disk}, JobClassFinder(connection)
    for job_id, own in await connection.fetch("SELECT id, inputs FROM job WHERE id = ANY ($1)", list(by_id)):
        job = by_id[job_id]
        disk = default_disk(sum(file.nbytes for file in job.spec.inputs + decode_inputs(own or "[]")))
        if disk > job.spec.disk:
            spec = replace(job.spec, disk=disk)
            definition, class_id = msgspec.json.encode(spec).decode(), await job_classes.class_for(spec)
            await connection.execute(
                _CHANGE_SPEC, job_id, job.batch_id, definition, class_id, needs_key(spec)
            )


async def _pages(outputs: list[NamedOutput]) -> AsyncIterator[list[NamedOutput]]:
    for start in range(0, len(outputs), _PAGE):
        yield outputs[start : start + _PAGE]


class CollectTask(BackgroundTask):
    def next_due(self) -> str:
        return work_items.next_due_query([_KIND])

    async def step(self) -> float:
        backend = self.backend
        async with backend.connection() as connection:
            due = await work_items.due_work_items(connection, [_KIND], backend.clock())
        for _, app_id in due:
            async with backend.connection() as connection:
                items = await work_items.lease_work_items(
                    connection, _KIND, app_id, backend.clock(), BATCH, 0
                )
            if items:
                await self._work_on([item.job for item in items])
        return 0 if due else INTERVAL

    async def _work_on(self, jobs: list[StoredJob]) -> None:
        """Renews their leases meanwhile. If the storage fails, they are tried again later."""
        backend, ids = self.backend, [job.id for job in jobs]
        collecting = asyncio.create_task(self._collect(jobs))
        try:
            while not (await asyncio.wait([collecting], timeout=work_items.LEASE_SECONDS / 4))[0]:
                async with backend.connection() as connection:
                    await work_items.set_leases(
                        connection, _KIND, ids, backend.clock() + work_items.LEASE_SECONDS
                    )
            collecting.result()
        except (OSError, MusterdError) as error:
            async with backend.connection() as connection:
                await work_items.fail_work_items(
                    connection, _KIND, dict.fromkeys(ids, str(error)), backend.clock()
                )
        finally:
            collecting.cancel()
            await asyncio.gather(collecting, return_exceptions=True)

    async def _collect(self, jobs: list[StoredJob]) -> None:
        backend, ids = self.backend, [job.id for job in jobs]
        async with backend.connection() as connection, keyed_transaction(connection):
            blocked = set(await only_blocked(connection, ids))
            jobs = [job for job in jobs if job.id in blocked]
            handover = await load_handover(connection, list(blocked))
            gathers = await connection.fetch(_GATHERED, {job.batch_id for job in jobs})
            unpacking = await connection.fetchval(_UNPACKING, {job.batch_id for job in jobs})
        for job in jobs:
            if job.batch_id in unpacking and len(handover.outputs.get(job.id, ())) > MAX_SEPARATE:
                await self._pack([job.id], _pages(handover.outputs.pop(job.id)), NAMED, handover)
        for batch_id, parent_ids, packed in gathers:
            await self._gather(
                [job.id for job in jobs if job.batch_id == batch_id], parent_ids, packed, handover
            )
        await self._store_large(handover)
        async with backend.connection() as connection:
            names = {file.name: 0 for files in handover.stored.values() for file in files}
            await hold_inputs(connection, names, backend.clock())  # whatever becomes of the jobs
            async with keyed_transaction(connection):
                await lock_graphs(connection)
                found = await check_parents(
                    connection, await only_blocked(connection, list(blocked), lock=True)
                )
                await release_jobs(connection, found.ready, handover, backend.files, backend.clock())
                await _fit_disk(connection, [job for job in jobs if job.id in found.ready])
                await work_items.finish_work_items(connection, _KIND, ids)
                unusable = {i: problem for i, problem in handover.unusable.items() if i in found.ready}
                await fail_dependants(connection, found.failed, unusable, backend.clock())

    async def _outputs_of(self, batch_ids: Sequence[int]) -> AsyncIterator[list[NamedOutput]]:
        """Pages of the outputs of the jobs that are done, named `<job>/<file>`."""
        for batch_id in batch_ids:
            after = 0
            while True:
                async with self.backend.connection() as connection:
                    if not (results := await read_results(connection, batch_id, after, _PAGE)):
                        break
                yield [
                    NamedOutput(f"{result.job.name}/{named.name}", named.output)
                    for result in results
                    for named in result.outputs
                ]
                after = results[-1].job.position

    async def _gather(
        self, job_ids: list[int], parent_ids: list[int], packed: bool, handover: Handover
    ) -> None:
        if packed:
            await self._pack(job_ids, self._outputs_of(parent_ids), GATHERED, handover)
            return
        async for outputs in self._outputs_of(parent_ids):
            for job_id in job_ids:
                handover.outputs[job_id] += outputs

    async def _pack(
        self, job_ids: list[int], pages: AsyncIterator[list[NamedOutput]], open_name: str, handover: Handover
    ) -> None:
        """Gives the jobs one archive of these outputs."""
        with Archive(self.backend.files) as archive:
            async for page in pages:
                for outputs in in_groups(page, lambda named: named.output.nbytes):
                    async with self.backend.connection() as connection:
                        contents = await read_contents(connection, (named.output.key for named in outputs))
                    if unusable := await asyncio.to_thread(archive.add, outputs, contents):
                        handover.unusable |= dict.fromkeys(job_ids, unusable)
                        return
            stored = await asyncio.to_thread(archive.store, open_name)
        for job_id in job_ids:
            handover.stored[job_id].append(stored)

    async def _store_large(self, handover: Handover) -> None:
        """Moves the outputs that are files from `outputs` to `stored`."""
        files = self.backend.files
        everything = (named.output for outputs in handover.outputs.values() for named in outputs)
        large = list({output for output in everything if not is_in_row(output.key)})
        inputs = await asyncio.to_thread(files.each, lambda output: _store_as_input(files, output), large)
        stored = dict(zip(large, inputs, strict=True))
        for job_id, outputs in handover.outputs.items():
            for named in outputs:
                if file := stored.get(named.output):
                    handover.stored[job_id].append(replace(file, open_name=named.name))
                elif named.output in stored:
                    handover.unusable[job_id] = damaged(named)
            outputs[:] = [named for named in outputs if named.output not in stored]
