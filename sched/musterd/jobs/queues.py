"""Queues, and holding jobs in them."""

from collections.abc import Callable

import msgspec

from musterd.apps.catalog import load_versions
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.model import limits
from musterd.model.apps import AppVersion
from musterd.model.jobs import JobSpec
from musterd.model.tasks import Stage
from musterd.queues import admission
from musterd.queues.model import Queue, Running

MAX_QUEUES = 10_000

_COUNT_JOBS = f"""
SELECT queue, sum(waiting)::bigint AS waiting, sum(held)::bigint AS held, sum(running)::bigint AS running
FROM line JOIN (
    SELECT line_id, count(*) FILTER (WHERE waits AND NOT held) AS waiting,
           count(*) FILTER (WHERE held) AS held, count(*) FILTER (WHERE NOT waits AND NOT held) AS running
    FROM open_job, LATERAL (SELECT unsent > 0 OR stage = {Stage.BLOCKED}) w (waits) GROUP BY line_id
) counts ON line_id = line.id
GROUP BY queue
"""
_RUNNING = """
SELECT queue, owner, tasks, 0::float8, tasks
FROM (SELECT line_id, count(*) AS tasks FROM running_task WHERE NOT overdue GROUP BY line_id) counts
JOIN line ON line.id = ANY (ARRAY[line_id]) JOIN queue ON queue.name = queue WHERE NOT cluster
"""
_RUNNING_MEMORY = """
SELECT queue, owner, tasks, tasks * (definition ->> 'memory')::float8, tasks
FROM (
    SELECT line_id, spec_id, count(*) AS tasks FROM running_task JOIN job ON job.id = ANY (ARRAY[job_id])
    WHERE NOT overdue GROUP BY line_id, spec_id
) counts
JOIN job_spec ON job_spec.id = ANY (ARRAY[spec_id])
JOIN line ON line.id = ANY (ARRAY[line_id]) JOIN queue ON queue.name = queue WHERE NOT cluster
"""
_OPERATORS_HOLD = "held AND NOT held_by_owner"
_HOLD = f"""
UPDATE open_job SET held = $2, held_by_owner = $2 AND $3 WHERE id IN (
    SELECT id FROM open_job
    WHERE id = ANY ($1) AND (held, held_by_owner) <> ($2, $2 AND $3) AND NOT ($3 AND {_OPERATORS_HOLD})
    ORDER BY id FOR UPDATE
)
"""


async def load_queues(connection: Connection) -> dict[str, Queue]:
    """In the server's order."""
    rows = await connection.fetch("SELECT name, cluster, priority, started, limits FROM queue ORDER BY id")
    queues = (msgspec.convert(dict(row, limits=msgspec.json.decode(row["limits"])), Queue) for row in rows)
    return {queue.name: queue for queue in queues}


async def add_queue(connection: Connection, queue: Queue) -> None:
    limits.check_name("queue", queue.name)
    if await connection.fetchval("SELECT count(*) FROM queue") >= MAX_QUEUES:
        raise MusterdError(f"a project has at most {MAX_QUEUES:,} queues; use one of them")
    added = await connection.fetchval(
        "INSERT INTO queue (name, priority, started, limits, cluster) VALUES ($1, $2, $3, $4, $5) "
        "ON CONFLICT DO NOTHING RETURNING id",
        *_columns(queue),
        queue.cluster,
    )
    if added is None:
        raise MusterdError(f"there is a queue {queue.name!r} already; change it with `musterd queue set`")


async def change_queue(connection: Connection, name: str, change: Callable[[Queue], Queue]) -> None:
    async with connection.transaction():
        await connection.execute("LOCK queue IN SHARE ROW EXCLUSIVE MODE")
        queue = change(admission.find_queue(await load_queues(connection), name))
        await connection.execute(
            "UPDATE queue SET priority = $2, started = $3, limits = $4 WHERE name = $1", *_columns(queue)
        )


def _columns(queue: Queue) -> tuple[object, ...]:
    return queue.name, queue.priority, queue.started, msgspec.json.encode(queue.limits).decode()


async def count_by_queue(connection: Connection) -> dict[str, tuple[int, int, int]]:
    """The waiting, held and running jobs of each."""
    return {
        queue: (waiting, held, running)
        for queue, waiting, held, running in await connection.fetch(_COUNT_JOBS)
    }


class Admission:
    """Admits the specs of one submission, asking the database once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queues: dict[str, Queue] = {}
        self._versions: list[AppVersion] = []

    async def admit(self, spec: JobSpec) -> JobSpec:
        self._queues = self._queues or await load_queues(self._connection)
        queue = admission.find_queue(self._queues, spec.queue)
        if (queue.cluster or spec.walltime) and not self._versions:
            self._versions = list(await load_versions(self._connection))
        return admission.admit(queue, spec, (each for each in self._versions if each.app_id == spec.app_id))


async def set_held(connection: Connection, job_ids: list[int], held: bool, *, by_owner: bool = False) -> int:
    """Returns how many jobs it changed. A task that is already out runs on.

    The operator's hold replaces an owner's, and an owner changes nothing about it.
    """
    return int((await connection.execute(_HOLD, job_ids, held, by_owner)).split()[-1])


async def count_held_by_operator(connection: Connection, job_ids: list[int]) -> int:
    query = f"SELECT count(*) FROM open_job WHERE id = ANY ($1) AND {_OPERATORS_HOLD}"
    count: int = await connection.fetchval(query, job_ids)
    return count


async def load_running(connection: Connection, *, with_memory: bool) -> list[Running]:
    """The tasks that are out with volunteers, each as one CPU. Their memory costs a look-up of each job."""
    return [Running(*row) for row in await connection.fetch(_RUNNING_MEMORY if with_memory else _RUNNING)]
