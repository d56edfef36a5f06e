"""What a batch of RPCs reads: one statement for all hosts, and more only for the requests that need it."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from musterd.boinc.host_state import Account, HostState, RunningTask
from musterd.boinc.request import SchedulerRequest
from musterd.boinc.workunits import DispatchJob
from musterd.db.connections import Connection
from musterd.dispatch import reports
from musterd.dispatch.capacity import asks_for_work
from musterd.dispatch.limits import MAX_TASKS_PER_REPLY
from musterd.jobs.waiting import COLUMNS, JobReader
from musterd.lifecycle.bars import bar_of
from musterd.model.task_names import job_names_of
from musterd.model.tasks import TrackRecord
from musterd.settings.dispatch import DispatchSettings

MAX_DIRECT_JOBS = 100
"""The most jobs of each kind that are read for one request."""
MAX_STICKY_FILES = 1000

_TASK = "(r.name, r.job_id, r.replica, r.version_id, r.sent_at, r.deadline, r.abort, r.overdue, r.extension)"


def _row(table: str, condition: str) -> str:
    """A look-up by key. A plain join, planned while the table is nearly empty, may read its whole index."""
    return f"LATERAL (SELECT * FROM {table} WHERE {condition} OFFSET 0)"


_JOB = f"{_row('job', 'id = o.id')} job"
_HOSTS = f"""
SELECT h.id,
    (a.id, a.authenticator, a.password_hash, a.email, a.name, a.cross_project_id, a.global_prefs,
     a.project_prefs, a.created_at, a.total_credit, a.expavg_credit, a.team_id,
     CASE WHEN a.team_id IS NOT NULL THEN (SELECT name FROM team WHERE id = a.team_id) END, a.vouched),
    ARRAY(SELECT {_TASK} FROM running_task r WHERE r.host_id = h.id),
    ARRAY(SELECT (version_id, quota, streak, speed_samples, seconds_per_fpop, turnaround_samples, turnaround,
                  confirmed, strikes, resume_at, succeeded_at, failure_rate, slowness, computed, held)
          FROM host_version WHERE host_id = h.id),
    s.sent_today,
    (s.revision, s.rpc_seqno, s.rpc_at, s.fingerprint, h.venue, h.banned OR a.banned_at IS NOT NULL, h.node,
     h.merged_into, h.created_at, h.total_credit, h.expavg_credit, s.shared_until),
    (SELECT revision FROM catalog),
    -- Cluster jobs that are not yet placed are targeted at host 0.
    EXISTS (SELECT FROM open_job WHERE unsent > 0 AND NOT held AND target < 1)
        OR EXISTS (SELECT FROM open_job
                   WHERE unsent > 0 AND NOT held AND target IS NOT NULL AND (target, target_id) > (1, 0)),
    EXISTS (SELECT FROM trickle_down WHERE host_id > 0)
FROM host h, {_row("host_state", "host_id = h.id")} s, {_row("account", "id = h.user_id")} a
WHERE h.id = ANY ($1::bigint[])
"""
_TRICKLES = """
SELECT host_id, ARRAY(SELECT (id, task, created_at, body) FROM trickle_down t WHERE t.host_id = h.host_id
                      ORDER BY id LIMIT 100)
FROM unnest($1::bigint[]) h (host_id)
"""
# A cloned host inherits a task if the id that it was sent to was shared, or is silent since the cloning.
_FOREIGN_TASKS = f"""
SELECT n, {_TASK},
    (SELECT shared_until > r.sent_at
         OR revision = (SELECT seen_revision FROM host_copy WHERE host_id = r.host_id)
     FROM host_state WHERE host_id = r.host_id)
FROM unnest($1::integer[], $2::bigint[], $3::text[], $4::text[]) named (n, user_id, job, task),
    {_row("job", 'name = full_job_name(named.job) COLLATE "C"')} job,
    {_row("running_task", "job_id = job.id")} r
WHERE r.name = named.task COLLATE "C" AND r.user_id = named.user_id
"""
_LOST = f"""
SELECT n, {COLUMNS} FROM unnest($1::integer[], $2::bigint[]) lost (n, id),
    {_row("open_job", "id = lost.id")} o, {_JOB}
"""
_TARGETED = f"""
SELECT n, {COLUMNS}
FROM unnest($1::integer[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::boolean[])
    requester (n, host_id, user_id, team_id, bar, node),
    LATERAL (VALUES (1, host_id), (2, user_id), (3, team_id), (0, 0)) kind (target, id),
    LATERAL (
        SELECT * FROM open_job o
        WHERE o.target = kind.target AND o.target_id = kind.id AND o.target IS NOT NULL
          AND unsent > 0 AND NOT held AND NOT barred && ARRAY[bar, -requester.host_id]
          AND (kind.target = 1 OR NOT node)
          AND NOT (broadcast AND EXISTS (
              SELECT FROM broadcast_sent b WHERE b.job_id = o.id AND b.host_id = requester.host_id))
        ORDER BY place, id LIMIT {MAX_DIRECT_JOBS}
    ) o, {_JOB}
"""
_LOCAL = f"""
SELECT n, {COLUMNS}
FROM unnest($1::integer[], $2::bigint[]) requester (n, bar),
    LATERAL (
        SELECT o.* FROM unnest($3::integer[], $4::text[]) file (n, name),
            LATERAL (
                SELECT o.* FROM waiting_file w, {_row("open_job", "id = w.job_id")} o
                WHERE w.name = file.name COLLATE "C" AND bar <> ALL (o.barred)
                ORDER BY w.job_id LIMIT {MAX_DIRECT_JOBS // 2}
            ) o
        WHERE file.n = requester.n LIMIT {MAX_DIRECT_JOBS}
    ) o, {_JOB}
"""

_decode_counts = msgspec.msgpack.Decoder(dict[int, int]).decode

Asking = Sequence[tuple[SchedulerRequest, HostState]]


class Snapshot(Struct, gc=False):
    hosts: dict[int, HostState]
    catalog_revision: int | None = None
    any_targeted: bool = False
    any_trickles: bool = False


async def read_hosts(connection: Connection, host_ids: list[int]) -> Snapshot:
    rows = await connection.fetch(_HOSTS, host_ids)
    hosts = {
        row[0]: HostState(
            row[0],
            Account(*row[1]),
            {task[0]: RunningTask(*task) for task in row[2]},
            {record[0]: TrackRecord(*record[1:]) for record in row[3]},
            _decode_counts(row[4]),
            *row[5],
        )
        for row in rows
    }
    return Snapshot(hosts, *rows[0][6:]) if rows else Snapshot(hosts)


class ExtraReader:
    """Fills in the parts of a HostState that few requests need."""

    def __init__(self, settings: DispatchSettings) -> None:
        self._settings = settings
        self._jobs = JobReader()

    async def read(self, connection: Connection, snapshot: Snapshot, asking: Asking) -> None:
        foreign: list[tuple[object, ...]] = []
        lost: list[tuple[object, ...]] = []
        targets: list[tuple[object, ...]] = []
        with_files: list[tuple[object, ...]] = []
        files: list[tuple[object, ...]] = []
        for n, (request, host) in enumerate(asking):
            account = host.account
            missing = reports.lost_tasks(request, host)
            # If none is missing, the counts show whether it names any task that it was not sent.
            if (
                missing
                or request.held is None
                or len(request.reports) + len(request.held) > len(host.running)
            ):
                names = reports.foreign_task_names(request, host)
                foreign += [(n, account.id, job, name) for name in names for job in job_names_of(name)]
            if missing:
                lost += [(n, task.job_id) for task in missing if not task.overdue][:MAX_TASKS_PER_REPLY]
            if snapshot.any_targeted and (host.node or asks_for_work(request)):
                targets.append(
                    (
                        n,
                        host.id,
                        account.id,
                        account.team_id,
                        bar_of(self._settings, account.id, host.id),
                        host.node,
                    )
                )
            if request.sticky_files and self._settings.locality_scheduling and asks_for_work(request):
                with_files.append((n, bar_of(self._settings, account.id, host.id)))
                files += [(n, f.name) for f in request.sticky_files[:MAX_STICKY_FILES] if f.status >= 0]

        if snapshot.any_trickles:
            for host_id, messages in await connection.fetch(_TRICKLES, list(snapshot.hosts)):
                snapshot.hosts[host_id].trickles = tuple(messages)
        if foreign:
            rows = await connection.fetch(_FOREIGN_TASKS, *zip(*foreign, strict=True))
            for n, fields, is_inherited in rows:
                host, task = asking[n][1], RunningTask(*fields)
                if is_inherited:
                    host.running[task.name] = task
                    host.inherited += (task,)
                else:
                    host.foreign_tasks += (task,)
        if lost:
            for n, jobs in (await self._read_jobs(connection, _LOST, lost)).items():
                asking[n][1].lost_jobs = jobs
        if targets:
            for n, jobs in (await self._read_jobs(connection, _TARGETED, targets)).items():
                asking[n][1].targeted_jobs = jobs
        if files:
            for n, jobs in (await self._read_jobs(connection, _LOCAL, with_files, files)).items():
                asking[n][1].local_jobs = jobs

    async def jobs(self, connection: Connection, job_ids: Sequence[int]) -> tuple[DispatchJob, ...]:
        """Those that have not ended."""
        asked: list[tuple[object, ...]] = [(0, job_id) for job_id in job_ids]
        return (await self._read_jobs(connection, _LOST, asked)).get(0, ()) if asked else ()

    async def _read_jobs(
        self, connection: Connection, query: str, *tables: list[tuple[object, ...]]
    ) -> dict[int, tuple[DispatchJob, ...]]:
        rows = await connection.fetch(
            query, *(column for rows in tables for column in zip(*rows, strict=True))
        )
        found: dict[int, list[DispatchJob]] = {}
        for n, job in await self._jobs.jobs(connection, rows):
            found.setdefault(n, []).append(job)
        return {n: tuple(jobs) for n, jobs in found.items()}
