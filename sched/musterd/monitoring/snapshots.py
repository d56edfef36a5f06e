"""Cached counts of whole tables, for the console, the metrics and the statistics pages."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import Struct

from musterd.clock import DAY
from musterd.db.cached_results import Snapshot, load_cached, save_cached, try_lock_cached
from musterd.db.connections import Connection
from musterd.jobs.progress import count_jobs, list_code_failures
from musterd.model.tasks import Verdict, WorkKind
from musterd.model.troubles import CodeFailure
from musterd.model.views import Counts

CACHE_FACTOR = 60
"""A snapshot is kept for at least this multiple of the time that it took."""
BACKLOG_SECONDS = 300
MAX_LOADS = 500
"""How many apps, queues and owners are listed: those with the most jobs."""

_ENDED_TASKS = "SELECT count(*), coalesce(greatest($1 - min(ended_at), 0), 0) FROM ended_task"
_LOADS = f"""
SELECT * FROM (
    SELECT app.name AS app, queue, owner,
           coalesce(sum(jobs), 0)::bigint AS jobs, coalesce(sum(held), 0)::bigint AS held,
           coalesce(sum(unsent), 0)::bigint AS unsent, coalesce(sum(running), 0)::bigint AS running,
           row_number() OVER (
               PARTITION BY grouping(app.name, queue, owner) ORDER BY sum(jobs) DESC NULLS LAST
           ) AS place
    FROM line JOIN app ON app.id = app_id
    LEFT JOIN (
        SELECT line_id, count(*) AS jobs, count(*) FILTER (WHERE held) AS held,
               sum(unsent) FILTER (WHERE NOT held) AS unsent
        FROM open_job GROUP BY line_id
    ) open ON open.line_id = line.id
    LEFT JOIN (
        SELECT line_id, count(*) AS running FROM running_task WHERE NOT overdue GROUP BY line_id
    ) out ON out.line_id = line.id
    GROUP BY GROUPING SETS (app.name, queue, owner, ())
) sums WHERE place <= {MAX_LOADS}
"""
_POPULATION = f"""
SELECT count(*), count(*) FILTER (WHERE total_credit > 1), count(*) FILTER (WHERE expavg_credit > 1),
       count(*) FILTER (WHERE created_at > $1::float8 - {DAY}), coalesce(sum(expavg_credit), 0)
FROM {{}}
"""
_ACTIVE_HOSTS = f"SELECT count(*) FROM host_state WHERE rpc_at > $1::float8 - {DAY}"
_RUN_TIMES = f"""
SELECT coalesce(app_id, -version_id / 16), sum(total) / sum(tasks), min(least), max(most),
       count(DISTINCT user_id)
FROM (
    SELECT version_id, user_id, count(*) AS tasks, sum(elapsed::float8) AS total,
           min(elapsed) AS least, max(elapsed) AS most
    FROM task WHERE verdict = {Verdict.VALID} AND ended_at > $1::float8 - {DAY} GROUP BY version_id, user_id
) runs LEFT JOIN app_version ON id = version_id
GROUP BY 1
"""

T = TypeVar("T")


@dataclass(frozen=True)
class Topic(Generic[T]):
    name: str
    kind: type[T]
    min_seconds: float
    count: Callable[[Connection, float, T | None], Awaitable[T]]
    """Takes the time and the previous value."""


class Jobs(Struct, frozen=True, kw_only=True):
    counts: Counts
    inbox: int
    """Ended tasks that the backend has yet to deal with."""
    inbox_seconds: float
    work_items: dict[WorkKind, int]
    troubles: list[CodeFailure]
    backlog: list[tuple[float, int, int]]
    """The time, and the waiting and running jobs, of each recent snapshot."""


class Load(Struct, frozen=True):
    """Jobs that have not ended, and their tasks."""

    jobs: int = 0
    held: int = 0
    unsent: int = 0
    running: int = 0


class Loads(Struct, kw_only=True):
    total: Load = Load()
    apps: dict[str, Load] = {}
    queues: dict[str, Load] = {}
    owners: dict[str, Load] = {}


class Population(Struct, frozen=True):
    total: int
    with_credit: int
    with_recent_credit: int
    new_today: int
    recent_credit: float


class People(Struct, frozen=True):
    users: Population
    hosts: Population
    active_hosts: int
    """Those that called in the last 24 hours."""


class RunTime(Struct, frozen=True):
    """Run times of an app's valid tasks of the last 24 hours, in seconds."""

    mean: float
    least: float
    most: float
    users: int


async def _count_jobs(connection: Connection, now: float, earlier: Jobs | None) -> Jobs:
    counts = await count_jobs(connection)
    inbox, inbox_seconds = (await connection.fetch(_ENDED_TASKS, now))[0]
    work_items = await connection.fetch("SELECT kind, count(*) FROM chore GROUP BY kind")
    recent = [point for point in earlier.backlog if 0 < now - point[0] < BACKLOG_SECONDS] if earlier else []
    return Jobs(
        counts=counts,
        inbox=inbox,
        inbox_seconds=inbox_seconds,
        work_items=dict.fromkeys(WorkKind, 0) | {WorkKind(kind): count for kind, count in work_items},
        troubles=await list_code_failures(connection),
        backlog=[*recent, (now, counts.waiting, counts.running)],
    )


async def _count_loads(connection: Connection, now: float, earlier: Loads | None) -> Loads:
    loads = Loads()
    for app, queue, owner, *counts, _ in await connection.fetch(_LOADS):
        if app is not None:
            loads.apps[app] = Load(*counts)
        elif queue is not None:
            loads.queues[queue] = Load(*counts)
        elif owner is not None:
            loads.owners[owner] = Load(*counts)
        else:
            loads.total = Load(*counts)
    return loads


async def _count_people(connection: Connection, now: float, earlier: People | None) -> People:
    users = await connection.fetch(_POPULATION.format("account"), now)
    hosts = await connection.fetch(_POPULATION.format("host WHERE merged_into IS NULL"), now)
    return People(Population(*users[0]), Population(*hosts[0]), await connection.fetchval(_ACTIVE_HOSTS, now))


async def _time_runs(connection: Connection, now: float, earlier: object) -> dict[int, RunTime]:
    return {app_id: RunTime(*figures) for app_id, *figures in await connection.fetch(_RUN_TIMES, now)}


JOBS = Topic("jobs", Jobs, 0.9, _count_jobs)
LOADS = Topic("loads", Loads, 2.0, _count_loads)
PEOPLE = Topic("people", People, 5.0, _count_people)
RUN_TIMES = Topic("run times", dict[int, RunTime], 10.0, _time_runs)


async def load_snapshot(connection: Connection, topic: Topic[T]) -> Snapshot[T] | None:
    return await load_cached(connection, topic.name, topic.kind, topic.min_seconds, CACHE_FACTOR)


async def take_snapshot(connection: Connection, topic: Topic[Any], now: float) -> None:
    """Does nothing if it is not due, or if another process is taking it."""
    async with connection.transaction():
        if not await try_lock_cached(connection, topic.name):
            return
        earlier = await load_snapshot(connection, topic)
        if earlier and not earlier.is_due(now):
            return
        await connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")  # so `took` is its cost
        started = time.monotonic()
        value = await topic.count(connection, now, earlier and earlier.value)
        took = time.monotonic() - started
        if earlier:  # one stall of the database must not freeze the figures
            took = min(took, 2 * earlier.took + 0.02)
        await save_cached(connection, topic.name, value, now, took)
