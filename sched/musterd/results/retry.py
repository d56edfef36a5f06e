"""Retries failed jobs in place, with the failed jobs that they wait for and those that failed with them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from musterd.db.arrays import any_id, int_array
from musterd.db.connections import Connection
from musterd.db.transactions import execute_each, keyed_transaction
from musterd.files.store import FileStore
from musterd.jobs.dependencies import UNSUCCESSFUL, WHOLE_BATCH, check_parents, lock_graphs
from musterd.model.tasks import Ending
from musterd.results.recheck import NOT_SUBMITTED_AGAIN
from musterd.results.revive import Reviver

_CHUNK = 5000

_FAILED = f"SELECT job_id, e.batch_id, ending = {Ending.DEPENDENCY} FROM ended_job e"
_IS_FAILED = f"ending > {Ending.CANCELLED}"
_NAMED = f"{_FAILED} WHERE job_id = {any_id(1)} AND {_IS_FAILED}"
_OF_BATCHES = f"{_FAILED}, batch b WHERE b.id = ANY ($1) AND {UNSUCCESSFUL} AND {_IS_FAILED}"
_ALLOWED = f"""
SELECT ARRAY(
    SELECT id FROM job WHERE id = {any_id(1)} AND ($2::text IS NULL OR batch_owner = $2)
      AND {NOT_SUBMITTED_AGAIN}
)
"""
_PARENTS = f"SELECT ARRAY(SELECT DISTINCT parent_id FROM job_dependency WHERE job_id = {any_id(1)})"
_CHILDREN = f"SELECT ARRAY(SELECT DISTINCT job_id FROM job_dependency WHERE parent_id = {any_id(1)})"
_BINDING = f"{WHOLE_BATCH} AND NOT even_if_failed"
_PARENT_BATCHES = (
    f"SELECT ARRAY(SELECT parent_id FROM batch_dependency WHERE batch_id = ANY ($1) AND {_BINDING})"
)
_CHILD_BATCHES = (
    f"SELECT ARRAY(SELECT batch_id FROM batch_dependency WHERE parent_id = ANY ($1) AND {_BINDING})"
)
_REASONS = f"SELECT job_id, reason FROM ended_job WHERE job_id = {any_id(1)}"


class _Failed(NamedTuple):
    id: int
    batch_id: int
    with_parent: bool


async def _find_failed(
    connection: Connection, job_ids: Sequence[int], batch_ids: Sequence[int]
) -> set[_Failed]:
    rows = await connection.fetch(_NAMED, int_array(job_ids)) + await connection.fetch(_OF_BATCHES, batch_ids)
    return {_Failed(*row) for row in rows}


async def _allowed(connection: Connection, jobs: set[_Failed], owner: str | None) -> set[_Failed]:
    ids = set(await connection.fetchval(_ALLOWED, int_array([job.id for job in jobs]), owner))
    return {job for job in jobs if job.id in ids}


async def _with_causes(connection: Connection, jobs: set[_Failed]) -> set[_Failed]:
    """Adds the failed jobs that these wait for, however far up."""
    found, new = set(jobs), jobs
    while dependants := [job for job in new if job.with_parent]:
        parents = await connection.fetchval(_PARENTS, int_array([job.id for job in dependants]))
        batches = await connection.fetchval(_PARENT_BATCHES, {job.batch_id for job in dependants})
        new = await _find_failed(connection, parents, batches) - found
        found |= new
    return found


class _Dependants:
    """The jobs that failed with a parent and must be looked at again, by batch."""

    def __init__(self, connection: Connection, reviver: Reviver) -> None:
        self._connection, self._reviver = connection, reviver
        self._pending: defaultdict[int, set[int]] = defaultdict(set)

    def add(self, jobs: Iterable[_Failed]) -> None:
        for job in jobs:
            if job.with_parent:
                self._pending[job.batch_id].add(job.id)

    async def add_those_of(self, job_ids: Sequence[int], batch_ids: Iterable[int]) -> None:
        children = await self._connection.fetchval(_CHILDREN, int_array(job_ids))
        batches = await self._connection.fetchval(_CHILD_BATCHES, list(batch_ids))
        self.add(await _find_failed(self._connection, children, batches))

    async def revive_all(self) -> None:
        """Earlier batches go first, so that a job is seldom looked at before its parents."""
        while self._pending:
            ids, changed = sorted(self._pending.pop(batch_id := min(self._pending))), []
            for start in range(0, len(ids), _CHUNK):
                changed += await self._revive(ids[start : start + _CHUNK])
            if changed:
                await self.add_those_of(changed, [batch_id])

    async def _revive(self, ids: list[int]) -> list[int]:
        """Returns those that it revived, or that stay failed for another cause than before."""
        connection = self._connection
        causes = (await check_parents(connection, ids, self._reviver.retried)).failed
        await self._reviver.revive(revived := [job_id for job_id in ids if job_id not in causes])
        before = await connection.fetch(_REASONS, int_array(list(causes)))
        changes = [(job_id, causes[job_id]) for job_id, reason in before if reason != causes[job_id]]
        await execute_each(connection, "UPDATE ended_job SET reason = $2 WHERE job_id = $1", changes)
        return revived + [job_id for job_id, _ in changes]


async def retry_jobs(
    connection: Connection,
    files: FileStore,
    job_ids: Sequence[int],
    batch_ids: Sequence[int],
    now: float,
    *,
    owner: str | None = None,
) -> int:
    """Revives all or none, and returns how many. With an `owner`, it keeps to that owner's jobs."""
    async with keyed_transaction(connection):
        await lock_graphs(connection)
        chosen = await _allowed(connection, await _find_failed(connection, job_ids, batch_ids), owner)
        failed = await _with_causes(connection, chosen)
        reviver = Reviver(connection, files, now)
        await reviver.revive(causes := sorted(job.id for job in failed if not job.with_parent))
        dependants = _Dependants(connection, reviver)
        dependants.add(failed)
        await dependants.add_those_of(causes, reviver.retried)
        await dependants.revive_all()
        await reviver.finish()
    return reviver.retried.total()
