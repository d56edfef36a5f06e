"""Runs the cycle over the cluster queues, and lets fair-share usage decay."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from musterd.background import BackendContext, BackgroundTask
from musterd.clock import DAY, HOUR
from musterd.cluster import placements
from musterd.cluster.nodes import EnrolledNode, Occupant, load_nodes
from musterd.db.connections import Connection
from musterd.jobs import fair_share_usage, wait_reasons
from musterd.jobs.queues import load_queues
from musterd.model.jobs import Target
from musterd.project.policy_watch import PolicyWatch
from musterd.queues.admission import UNPLACED, keeps_own_time
from musterd.queues.cycle import Decisions, Snapshot, run_cycle
from musterd.queues.model import Queue, QueuedJob, Reason, Running
from musterd.queues.policy import Policy
from musterd.results.cancel import fail_jobs
from musterd.scheduler.catalog_cache import CatalogCache

PAUSE = 0.5
PAUSE_PER_BUSY_SECOND = 3.0
WALLTIME_GRACE = 120.0
"""For downloads, where the server must time a job because no launcher does."""
START_DELAY = 30.0
"""What backfill allows for a node to call and fetch a job that was placed on it."""
LOG_STARTS, LOG_REASONS = 8, 64
"""The classes that `log_filter` can drop."""
_LOGGED_JOBS = 50

# A cycle has work while a cluster job waits, is placed or runs.
_NEXT_DUE = f"""
SELECT CASE WHEN EXISTS (SELECT FROM queue WHERE cluster) AND (
    EXISTS (
        SELECT FROM (SELECT {UNPLACED} UNION ALL SELECT host_id FROM node) n (host_id), LATERAL (
            SELECT FROM open_job
            WHERE target = {Target.HOST} AND target_id = n.host_id AND unsent > 0 AND NOT held LIMIT 1
        ) waiting
    ) OR EXISTS (
        SELECT FROM node, LATERAL (SELECT FROM running_task WHERE host_id = node.host_id LIMIT 1) running
    )
) THEN 0 ELSE coalesce(decayed_at + {{half_life}}, 0) END FROM usage_decay
"""

log = logging.getLogger(__name__)


class ClusterTask(BackgroundTask):
    def __init__(self, backend: BackendContext) -> None:
        super().__init__(backend)
        self._watch = PolicyWatch(backend.project)
        self._timeout = self.settings.queues.node_timeout
        self._catalogs = CatalogCache(backend.project)
        self._candidates = placements.Candidates(self._catalogs)
        self._comments: dict[int, str] = {}
        self._count = -1
        self._stepped_at = self._listening_since = -math.inf
        self._cleaned_at = self._warned_at = -math.inf

    def next_due(self) -> str:
        return _NEXT_DUE.format(half_life=f"'{float(self._watch.current().half_life)}'::float8")

    async def step(self) -> float:
        began, now, policy = time.monotonic(), self.backend.clock(), self._watch.current()
        if policy.calendar.is_stale(now) and now - self._warned_at > DAY:
            self._warned_at = now
            log.warning("the holidays file is for %s; bring it up to date", policy.calendar.holidays.year)
        async with self.backend.connection() as connection:
            await fair_share_usage.decay_usage(connection, now, policy.half_life)
            if queues := [queue for queue in (await load_queues(connection)).values() if queue.cluster]:
                await self._cycle(connection, policy, queues, now)
        return max(PAUSE, PAUSE_PER_BUSY_SECOND * (time.monotonic() - began))

    async def _cycle(self, connection: Connection, policy: Policy, queues: list[Queue], now: float) -> None:
        count_before, self._count = self._count, -1
        async with connection.transaction():
            if not (locked := await placements.lock_cycle(connection)):
                return
            count, position, reserved = locked
            nodes = await load_nodes(connection)
            with_beta = any(node.allows_beta for node in nodes)
            waiting = await self._candidates.load(connection, now, with_beta=with_beta)
            unsendable = self._unsendable(waiting)
            if count != count_before + 1:
                self._comments = await wait_reasons.load_comments(connection, [job.id for job in waiting])
            snapshot = Snapshot(
                now=now,
                queues=queues,
                waiting=[job for job in waiting if job.id not in unsendable],
                running=_running(nodes, queues),
                nodes=[
                    node.for_cycle(now, self._timeout, node.arch(self._catalogs.catalog)) for node in nodes
                ],
                usage=_with_running_time(await fair_share_usage.load_usage(connection), nodes, now),
                node_position=position,
                reserved=reserved,
                start_delay=START_DELAY,
            )
            decisions = run_cycle(policy, snapshot)
            decisions.waiting |= unsendable
            if decisions.reserved != reserved:
                await placements.save_reserved(connection, decisions.reserved)
            _note_reserved_start(decisions, now)
            started = await self._place(connection, decisions, nodes, now)
            reasons = {
                i: reason for i, reason in decisions.waiting.items() if self._comments.get(i) != reason
            }
            if started or reasons:
                await wait_reasons.save_comments(connection, started | reasons, now)
            await self._take_back(connection, nodes, now)
        self._count, self._comments = count, decisions.waiting
        _log(policy, LOG_STARTS, started | decisions.failed, waiting)
        _log(policy, LOG_REASONS, reasons, waiting)
        await fail_jobs(connection, decisions.failed | _past_walltime(nodes, now), now)
        if now - self._cleaned_at > HOUR:
            self._cleaned_at = now
            await wait_reasons.forget_purged_jobs(connection)

    def _unsendable(self, waiting: Sequence[QueuedJob]) -> dict[int, str]:
        """The jobs that cannot be sent now, with the reason. If placed, they would hold CPUs for nothing."""
        if self.settings.server.maintenance:
            return {job.id: Reason.MAINTENANCE for job in waiting}
        if self.settings.dispatch.dont_send_jobs:
            return {job.id: Reason.NOT_SENDING for job in waiting}
        unsendable: dict[int, str] = {}
        if not self._catalogs.catalog.takes_uploads:
            unsendable = {job.id: Reason.STORAGE for job in waiting if job.has_outputs}
        return unsendable | {job.id: Reason.NO_VERSION for job in waiting if job.arch is None}

    async def _place(
        self, connection: Connection, decisions: Decisions, nodes: Sequence[EnrolledNode], now: float
    ) -> dict[int, str]:
        """Returns the comments of the jobs that it placed."""
        if not decisions.starts:
            return {}
        hosts = {node.name: node.host_id for node in nodes}
        names = {start.job.id: start.nodes[0] for start in decisions.starts}
        placed = await placements.place_jobs(
            connection, {job_id: hosts[name] for job_id, name in names.items()}
        )
        await placements.save_node_position(connection, decisions.node_position)
        return {
            job_id: wait_reasons.started_on(name, now) for job_id, name in names.items() if job_id in placed
        }

    async def _take_back(self, connection: Connection, nodes: Sequence[EnrolledNode], now: float) -> None:
        """Frees the jobs of nodes that are down, and placements that were never collected."""
        if self.settings.server.maintenance or now - self._stepped_at > max(self._timeout / 2, 30):
            self._listening_since = now  # nodes are not to blame for silence while the server was away
        self._stepped_at = now
        expired, dead = [], []
        for node in nodes:
            state = node.state(now, self._timeout)
            for each in node.occupants:
                if not each.sent and (state != "up" or now - each.since > self._timeout):
                    expired.append(each.job_id)
            running = any(each.sent and not each.given_up for each in node.occupants)
            if running and state == "down" and now - self._listening_since > self._timeout:
                log.warning("node %s is down; its jobs will be placed again", node.name)
                dead.append(node.host_id)
        if expired:
            await placements.unplace_jobs(connection, expired)
        if dead:
            await placements.abandon_tasks(connection, dead, now)


def _running(nodes: Sequence[EnrolledNode], queues: Sequence[Queue]) -> list[Running]:
    names = {queue.name for queue in queues}
    return [
        Running(spec.queue, spec.owner, 1, spec.memory, spec.ncpus, spec.nodes, (node.name,), _ends(each))
        for node in nodes
        for each in node.occupants
        if not each.given_up and (spec := each.spec).queue in names
    ]


def _ends(occupant: Occupant) -> float:
    return occupant.since + (0 if occupant.sent else START_DELAY) + (occupant.spec.walltime or math.inf)


def _note_reserved_start(decisions: Decisions, now: float) -> None:
    if decisions.reserved_start:
        job_id, start = decisions.reserved_start
        when = f"by {wait_reasons.time_text(start)}" if start > now else "as soon as there is room"
        decisions.waiting[job_id] += f"; it starts {when}"


def _with_running_time(used: dict[str, float], nodes: Sequence[EnrolledNode], now: float) -> dict[str, float]:
    """Clients say what a task used only at its end. Until then it is taken to keep its CPUs busy."""
    for node in nodes:
        for each in node.occupants:
            if not each.given_up:
                owner = each.spec.owner
                used[owner] = used.get(owner, 1.0) + max(0, now - each.since) * each.spec.ncpus
    return used


def _past_walltime(nodes: Sequence[EnrolledNode], now: float) -> dict[int, str]:
    return {
        each.job_id: f"stopped at its walltime of {each.spec.walltime:g} s"
        for node in nodes
        for each in node.occupants
        if each.sent and not each.given_up and each.spec.walltime and not keeps_own_time(each.spec)
        if now - each.since > each.spec.walltime + WALLTIME_GRACE
    }


def _log(policy: Policy, kind: int, changed: Mapping[int, str], jobs: Sequence[QueuedJob]) -> None:
    if not changed or policy.log_filter & kind:
        return
    if len(changed) <= _LOGGED_JOBS:
        names = {job.id: job.name for job in jobs if job.id in changed}
        for job_id, comment in changed.items():
            log.info("job %s: %s", names[job_id], comment)
    else:
        for comment, count in Counter(changed.values()).most_common(_LOGGED_JOBS):
            log.info("%d jobs: %s", count, comment)
