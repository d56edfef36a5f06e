"""What the cluster cycle reads and writes."""

from collections.abc import Iterable, Mapping
from itertools import chain

from musterd.cluster.nodes import CYCLE_LOCK, arch_of
from musterd.db.connections import Connection
from musterd.dispatch.catalog import Catalog
from musterd.jobs.specs import load_specs
from musterd.model.jobs import Target
from musterd.model.tasks import Abort
from musterd.queues.admission import UNPLACED, job_of
from musterd.queues.model import QueuedJob
from musterd.scheduler.catalog_cache import CatalogCache

MAX_CANDIDATES = 1_000_000

_WAITING = f"target = {Target.HOST} AND target_id = {UNPLACED} AND unsent > 0 AND NOT held"
_CANDIDATES = f"""
SELECT array_agg(id), array_agg(-place)
FROM (SELECT id, place FROM open_job WHERE {_WAITING} ORDER BY place, id LIMIT $1) waiting
"""
_DETAILS = """
SELECT job.id, job.name, spec_id, created_at
FROM job JOIN batch ON batch.id = batch_id WHERE job.id = ANY ($1)
"""
_PLACE = f"""
UPDATE open_job SET target_id = placement.host_id
FROM unnest($1::bigint[], $2::bigint[]) placement (job_id, host_id)
WHERE id = job_id
  AND id IN (SELECT id FROM open_job WHERE id = ANY ($1) AND {_WAITING} ORDER BY id FOR UPDATE)
RETURNING id
"""
_UNPLACE = f"""
UPDATE open_job SET target_id = {UNPLACED}
WHERE id IN (SELECT id FROM open_job WHERE id = ANY ($1) AND unsent > 0 FOR UPDATE SKIP LOCKED)
"""
_ABANDON = f"""
UPDATE running_task SET deadline = least(deadline, $2), abort = {Abort.ALWAYS}
WHERE (job_id, replica) IN (
    SELECT job_id, replica FROM running_task
    WHERE host_id = ANY ($1) AND NOT overdue AND deadline > $2 FOR UPDATE SKIP LOCKED
)
"""


async def lock_cycle(connection: Connection) -> tuple[int, int, list[int]] | None:
    """Locks the cycle for this transaction. Returns its count, node position and reserved jobs, or None."""
    if not await connection.fetchval(f"SELECT pg_try_advisory_xact_lock({CYCLE_LOCK})"):
        return None
    row = (await connection.fetch("UPDATE cycle SET count = count + 1 RETURNING *"))[0]
    return row["count"], row["node_position"], row["reserved"]


async def save_reserved(connection: Connection, job_ids: list[int]) -> None:
    await connection.execute("UPDATE cycle SET reserved = $1", job_ids)


async def save_node_position(connection: Connection, position: int) -> None:
    await connection.execute("UPDATE cycle SET node_position = $1 WHERE node_position <> $1", position)


class Candidates:
    """The cluster jobs that wait for a node. What cannot change about them is read once."""

    def __init__(self, catalogs: CatalogCache) -> None:
        self._catalogs = catalogs
        self._known: dict[int, tuple[QueuedJob, tuple[int, int]]] = {}

    async def load(self, connection: Connection, now: float, *, with_beta: bool) -> list[QueuedJob]:
        """In the order of submission. Afterwards the cached catalog is at least as new as the jobs.

        A job that no version could run has no `arch`.
        """
        ids, priorities = (await connection.fetch(_CANDIDATES, MAX_CANDIDATES))[0]
        waiting = dict(zip(ids or (), priorities or (), strict=True))
        if new := waiting.keys() - self._known.keys():
            await self._read(connection, new)
        self._known = {job_id: self._known[job_id] for job_id in sorted(waiting) if job_id in self._known}
        platforms = _platforms(await self._catalogs.refresh(connection, now), with_beta) if waiting else {}
        for job, program in self._known.values():
            job.priority, job.arch = waiting[job.id], platforms.get(program)
        return [job for job, _ in self._known.values()]

    async def _read(self, connection: Connection, ids: set[int]) -> None:
        rows = await connection.fetch(_DETAILS, ids)
        specs = await load_specs(connection, {row["spec_id"] for row in rows})
        for job_id, name, spec_id, created_at in rows:
            if spec := specs.get(spec_id):
                job = job_of(spec, job_id, created_at)
                job.name, job.has_outputs = name, bool(spec.outputs)
                self._known[job_id] = job, (spec.app_id, spec.version_num)


def _platforms(catalog: Catalog, with_beta: bool) -> dict[tuple[int, int], frozenset[str]]:
    """By app and version number, where 0 is any."""
    platforms: dict[tuple[int, int], frozenset[str]] = {}
    for version in (each.definition for each in chain(*catalog.offered.values())):
        if version.beta and not with_beta:
            continue
        arch = arch_of(version.platform, version.plan_class, version.beta)
        for key in ((version.app_id, 0), (version.app_id, version.version_num))[version.pinned_only :]:
            platforms[key] = platforms.get(key, frozenset()) | {arch}
    return platforms


async def place_jobs(connection: Connection, hosts: Mapping[int, int]) -> set[int]:
    """Places each job on its host. Returns the jobs that were still waiting."""
    return {row["id"] for row in await connection.fetch(_PLACE, list(hosts), list(hosts.values()))}


async def unplace_jobs(connection: Connection, job_ids: Iterable[int]) -> None:
    await connection.execute(_UNPLACE, list(job_ids))


async def abandon_tasks(connection: Connection, host_ids: Iterable[int], now: float) -> None:
    """They time out at once, and are aborted should their host return."""
    await connection.execute(_ABANDON, list(host_ids), now)
