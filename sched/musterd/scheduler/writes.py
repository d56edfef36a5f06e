"""What a batch of RPCs writes. Conditional updates decide which requests and which claims take effect."""

from collections.abc import Sequence
from math import floor

import msgspec

from musterd.accounts.host_registration import describe_host
from musterd.accounts.trickles import store_trickles
from musterd.boinc.host_state import availability, fingerprint
from musterd.boinc.reply import Task
from musterd.db.arrays import columns
from musterd.db.connections import Connection
from musterd.dispatch.capacity import asks_for_work
from musterd.dispatch.decide import Decision
from musterd.lifecycle.bars import bar_of
from musterd.settings.dispatch import DispatchSettings

MAX_LOG_CHARACTERS = 2**16
MAX_NO_WORK_CHARACTERS = 500
"""Of the reasons that a host's page shows. Each later request copies them with the host's row."""
MAX_REPORTED_FILES = 320
"""The most for one task. No job's description has room for so many outputs."""
MAX_SKIPPED_SEQNOS = 32
"""Remembered of each host. A request that is later than that is taken for a copy's."""

_TASK_COLUMNS = (
    "job_id, replica, host_id, user_id, line_id, version_id, sent_at, deadline, peak_flops, estimate, wait"
)


def _rows(first: int, **columns: str) -> str:
    """Rows from arrays, which are the parameters from `first` on. In FROM, `unnest` would copy each."""
    listed = (f"unnest(${n}::{kind}[]) AS {name}" for n, (name, kind) in enumerate(columns.items(), first))
    return ", ".join(listed)


_INT, _BIGINT, _FLOAT = "text::integer", "text::bigint", "text::float8"
_TURNS = _rows(
    2,
    id=_BIGINT,
    revision=_BIGINT,
    seqno=_INT,
    fingerprint=_BIGINT,
    disk_free=_FLOAT,
    disk_used=_FLOAT,
    bandwidth=_FLOAT,
    availability=_FLOAT,
    sent_today="bytea",
    no_work="text",
)
_CLAIMS = _rows(
    12,
    n=_INT,
    job_id=_BIGINT,
    host_id=_BIGINT,
    user_id=_BIGINT,
    team_id=_BIGINT,
    bar=_BIGINT,
    version_id=_BIGINT,
    hr_class=_INT,
    pins="text::boolean",
    deadline=_FLOAT,
    peak_flops=_FLOAT,
    estimate=_FLOAT,
    wait=_FLOAT,
    name="text::text",
)
_ENDS = _rows(
    26,
    job_id=_BIGINT,
    replica=_INT,
    host_id=_BIGINT,
    outcome="text::smallint",
    exit_status=_INT,
    elapsed=_FLOAT,
    cpu_time=_FLOAT,
    stderr="text",
    outputs="bytea",
)

# `key = ANY (ARRAY[x])` leaves the planner one plan, whatever the statistics say: an index look-up for each
# row of the sorted input. So rows are locked in id order. Parts that the final SELECT does not read run after
# it, which gives the order hosts, jobs, tasks.
_COMMIT = f"""
WITH turn AS (
    UPDATE host_state s
    SET revision = s.revision + 1, rpc_at = $1, rpc_seqno = least(u.seqno, {2**31 - 2}) + 1,
        skipped_seqnos = CASE WHEN u.seqno <= s.rpc_seqno THEN s.skipped_seqnos ELSE (
            ARRAY(SELECT generate_series(u.seqno - 1, s.rpc_seqno, -1) LIMIT {MAX_SKIPPED_SEQNOS})
            || s.skipped_seqnos
        )[:{MAX_SKIPPED_SEQNOS}] END,
        fingerprint = u.fingerprint, sent_today = u.sent_today,
        no_work = coalesce(u.no_work, s.no_work),
        no_work_at = CASE WHEN u.no_work IS NULL THEN s.no_work_at ELSE $1 END,
        -- What a request leaves out stays as it was.
        disk_free = coalesce(u.disk_free, s.disk_free),
        availability = coalesce(u.availability, s.availability),
        disk_used = coalesce(nullif(u.disk_used, 0), s.disk_used),
        bandwidth = coalesce(nullif(u.bandwidth, 0), s.bandwidth)
    FROM (SELECT {_TURNS} ORDER BY id OFFSET 0) u
    WHERE s.host_id = ANY (ARRAY[u.id]) AND s.revision = u.revision
    RETURNING s.host_id
), granted AS (
    UPDATE open_job o
    SET unsent = unsent - 1, sent = sent + 1, stage = greatest(stage, 1),
        barred = CASE c.bar WHEN 0 THEN barred ELSE barred || c.bar END,
        hr_class = CASE WHEN c.hr_class <> 0 THEN c.hr_class ELSE o.hr_class END,
        version_id = CASE WHEN c.pins THEN c.version_id ELSE o.version_id END
    FROM (
        SELECT * FROM (SELECT {_CLAIMS}) given
        WHERE (host_id IN (SELECT host_id FROM turn)) IS TRUE ORDER BY job_id OFFSET 0
    ) c
    WHERE o.id = ANY (ARRAY[c.job_id]) AND unsent >= 1 AND held IS FALSE AND c.bar <> ALL (barred)
      AND -c.host_id <> ALL (barred)
      AND (c.hr_class = 0 OR o.hr_class IN (0, c.hr_class)) AND o.version_id IN (0, c.version_id)
      AND (target IS NULL OR target_id = (ARRAY[c.host_id, c.user_id, c.team_id])[target]) IS TRUE
    RETURNING o.id AS job_id, o.sent - 1 AS replica, c.host_id, c.user_id, o.line_id, c.version_id,
        $1 AS sent_at, c.deadline, c.peak_flops, c.estimate, c.wait, c.name, c.n
), started AS (
    INSERT INTO running_task ({_TASK_COLUMNS}, name)
    SELECT {_TASK_COLUMNS}, name || '_' || replica FROM granted
), stopped AS (
    DELETE FROM running_task r
    USING (SELECT {_ENDS}) e
    WHERE r.job_id = ANY (ARRAY[e.job_id]) AND r.replica = e.replica
      AND (e.host_id IN (SELECT host_id FROM turn)) IS TRUE
    RETURNING r.job_id, r.replica, e.host_id, r.user_id, r.line_id, r.version_id, r.sent_at, r.deadline,
        r.peak_flops, r.estimate, r.wait, $1 AS ended_at, e.outcome, e.exit_status, e.elapsed, e.cpu_time,
        e.stderr, e.outputs, r.name
), appended AS (
    INSERT INTO ended_task
        ({_TASK_COLUMNS}, ended_at, outcome, exit_status, elapsed, cpu_time, stderr, outputs, name)
    SELECT * FROM stopped
)
SELECT ARRAY(SELECT host_id FROM turn), array_agg(n), array_agg(replica) FROM granted
"""
_BROADCAST = f"""
WITH open AS (
    SELECT id FROM open_job WHERE id = $1 AND NOT held FOR NO KEY UPDATE
), first_time AS (
    INSERT INTO broadcast_sent SELECT id, $2 FROM open ON CONFLICT DO NOTHING RETURNING job_id
), granted AS (
    UPDATE open_job SET sent = sent + 1 FROM first_time WHERE id = job_id
    RETURNING id, sent - 1 AS replica, line_id
)
INSERT INTO running_task ({_TASK_COLUMNS}, name)
SELECT id, replica, $2, $3, line_id, $4, $5, $6, $7, $8, $9, $10::text || '_' || replica FROM granted
RETURNING replica
"""
_RESEND = """
UPDATE running_task SET version_id = $3, sent_at = $4, deadline = $5, peak_flops = $6, estimate = $7,
    wait = $8, extension = extension + greatest(round($5 - deadline), 0)
WHERE job_id = $1 AND replica = $2 AND NOT overdue RETURNING true
"""
_INHERIT = "UPDATE running_task SET host_id = $3 WHERE job_id = $1 AND replica = $2"
_FORGET = "DELETE FROM running_task WHERE job_id = $1 AND replica = $2"
_ACCOUNT = """
UPDATE account
SET global_prefs = coalesce($2, global_prefs), cross_project_id = coalesce($3, cross_project_id)
WHERE id = $1
"""
_TRICKLES_SENT = "DELETE FROM trickle_down WHERE id = ANY ($1::bigint[])"
_LOG = f"""
INSERT INTO host_log VALUES ($1, $2, $3)
ON CONFLICT (host_id, kind) DO UPDATE
SET lines = right(host_log.lines || excluded.lines, {MAX_LOG_CHARACTERS})
"""

_encode = msgspec.msgpack.Encoder().encode


async def commit_decisions(
    connection: Connection, decisions: Sequence[Decision], settings: DispatchSettings
) -> set[int]:
    """Returns the hosts whose RPC counts; the others were in another one. A granted task gets its replica.

    All the decisions were made at one time, and each host is in one at most.
    """
    fingerprints = [fingerprint(decision.request) for decision in decisions]
    unusual = [
        (decision, changed)
        for decision, current in zip(decisions, fingerprints, strict=True)
        if (changed := current != decision.host.fingerprint) or _has_rare_writes(decision)
    ]
    if not unusual:
        return await _commit(connection, decisions, fingerprints, settings)
    async with connection.transaction():
        hosts = await _commit(connection, decisions, fingerprints, settings)
        for decision, changed in sorted(unusual, key=lambda pair: pair[0].host.account.id):
            if decision.host.id in hosts:
                if changed:
                    await describe_host(
                        connection, decision.host.id, decision.host.account.id, decision.request
                    )
                await _write_tasks(connection, decision, settings.report_grace_period)
                await _write_messages(connection, decision, settings)
        return hosts


async def _commit(
    connection: Connection, decisions: Sequence[Decision], fingerprints: list[int], settings: DispatchSettings
) -> set[int]:
    hosts: list[tuple[object, ...]] = []
    claims: list[tuple[object, ...]] = []
    ends: list[tuple[object, ...]] = []
    tasks: list[Task] = []
    grace = settings.report_grace_period
    for decision, current in zip(decisions, fingerprints, strict=True):
        request, host = decision.request, decision.host
        info, stats = request.host_info, request.time_stats
        hosts.append(
            (
                host.id,
                host.revision,
                -1 if decision.reply.assigns_host_id else request.rpc_seqno,  # the client starts over at 0
                current,
                # A tiny fraction would underflow a float4.
                floor(info.d_free) if info.d_total or info.d_free else None,
                floor(request.disk_usage.d_boinc_used_total),
                floor(request.net_stats.bwdown),
                availability(stats) if stats.on_frac or stats.active_frac else None,
                _encode(decision.sent_today),
                _why_no_work(decision) if decision.reply.messages else None,
            )
        )
        if decision.claims:
            account, bar = host.account, bar_of(settings, host.account.id, host.id)
            for task in decision.claims:
                job = task.job
                if not job.broadcast:
                    task.replica = -1
                    claims.append(
                        (
                            len(tasks),
                            job.id,
                            host.id,
                            account.id,
                            account.team_id,
                            bar,
                            task.version_id,
                            task.hr_class,
                            task.pins_version,
                            task.deadline + grace,
                            task.peak_flops,
                            task.estimate,
                            floor(task.wait),
                            job.name.decode(),
                        )
                    )
                    tasks.append(task)
        for ended in decision.ended:
            report = ended.report
            ends.append(
                (
                    ended.task.job_id,
                    ended.task.replica,
                    host.id,
                    ended.outcome,
                    report.exit_status,
                    floor(ended.elapsed * 1000.0 + 0.5) / 1000,  # `round` takes three times as long
                    floor(ended.cpu_time * 1000.0 + 0.5) / 1000,
                    report.stderr,
                    _encode([(f.name, f.nbytes, f.md5_cksum[:32]) for f in report.files[:MAX_REPORTED_FILES]])
                    if report.files
                    else None,
                )
            )
    arrays = (*columns(hosts, 8, 2), *columns(claims, 14, 0), *columns(ends, 7, 2))
    ((won, numbers, replicas),) = await connection.fetch(_COMMIT, decisions[0].now, *arrays)
    if numbers:
        for number, replica in zip(numbers, replicas, strict=True):
            tasks[number].replica = replica
    return set(won)


def _why_no_work(decision: Decision) -> str | None:
    if decision.reply.tasks or not asks_for_work(decision.request):
        return None
    text = "\n".join([message.text for message in decision.reply.messages])
    if len(text) > MAX_NO_WORK_CHARACTERS:
        text = text[:MAX_NO_WORK_CHARACTERS].rsplit("\n", 1)[0]
    return text.replace("\0", "")


def _has_rare_writes(decision: Decision) -> bool:
    request, host = decision.request, decision.host
    return bool(
        decision.resent
        or decision.forgotten
        or decision.new_global_prefs
        or decision.new_cross_project_id
        or request.trickles
        or request.time_stats_log
        or request.job_log
        or host.trickles
        or host.inherited
        or (host.targeted_jobs and any(task.job.broadcast for task in decision.claims))
    )


async def _write_tasks(connection: Connection, decision: Decision, grace: float) -> None:
    host = decision.host
    for task in (*decision.claims, *decision.resent):
        job = task.job
        times = decision.now, task.deadline + grace
        terms = (task.version_id, *times, task.peak_flops, task.estimate, floor(task.wait))
        if decision.resent:
            if not await connection.fetchval(_RESEND, job.id, task.replica, *terms):
                task.replica = -1
        elif job.broadcast:
            replica = await connection.fetchval(
                _BROADCAST, job.id, host.id, host.account.id, *terms, job.name.decode()
            )
            task.replica = -1 if replica is None else replica
    # Not before it uses its new id: a request that was overtaken gets a reply that nobody reads.
    if host.inherited and not decision.reply.assigns_host_id:
        await connection.executemany(_INHERIT, [(t.job_id, t.replica, host.id) for t in host.inherited])
    if decision.forgotten:
        await connection.executemany(_FORGET, [(task.job_id, task.replica) for task in decision.forgotten])


async def _write_messages(connection: Connection, decision: Decision, settings: DispatchSettings) -> None:
    request, host = decision.request, decision.host
    if decision.new_global_prefs or decision.new_cross_project_id:
        await connection.execute(
            _ACCOUNT, host.account.id, decision.new_global_prefs, decision.new_cross_project_id
        )
    if request.trickles:
        of_its_tasks = (trickle for trickle in request.trickles if trickle.result_name in host.running)
        await store_trickles(connection, host.id, of_its_tasks, decision.now)
    if host.trickles:
        await connection.execute(_TRICKLES_SENT, [message[0] for message in host.trickles])
    if request.time_stats_log and settings.request_time_stats_log:
        await connection.execute(_LOG, host.id, "time_stats", request.time_stats_log[-MAX_LOG_CHARACTERS:])
    if request.job_log and settings.request_job_log:
        await connection.execute(_LOG, host.id, "job", request.job_log[-MAX_LOG_CHARACTERS:])
