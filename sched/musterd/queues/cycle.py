"""One scheduling cycle: which waiting jobs start, where, and why the others do not."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from musterd.queues import order
from musterd.queues.backfill import Outlook, Reservation
from musterd.queues.limits import Tally
from musterd.queues.model import Node, Queue, QueuedJob, Reason, Running, held_back_for
from musterd.queues.nodes import NodePool
from musterd.queues.policy import Policy


class Snapshot(Struct, frozen=True, kw_only=True):
    now: float
    queues: Sequence[Queue]
    """In the server's order."""
    waiting: Sequence[QueuedJob]
    """In the order of submission."""
    running: Iterable[Running] = ()
    nodes: Sequence[Node] | None = None
    """None: jobs need no node."""
    usage: Mapping[str, float] = {}
    node_position: int = 0
    reserved: Sequence[int] = ()
    """Both are from the last cycle's Decisions."""
    start_delay: float = 0.0
    """What backfill allows for a job to reach its node."""


class Start(Struct, gc=False):
    job: QueuedJob
    nodes: tuple[str, ...]


class Decisions(Struct):
    starts: list[Start] = []
    """In the order in which they were made."""
    waiting: dict[int, str] = {}
    """Reasons by job id."""
    failed: dict[int, str] = {}
    """Jobs that can never run, with the reason."""
    node_position: int = 0
    reserved: list[int] = []
    """The job that has a reserved start, and one that keeps its own on the other side of dedicated time."""
    reserved_start: tuple[int, float] | None = None
    """Of the first: its id, and the time."""


def run_cycle(policy: Policy, snapshot: Snapshot, *, explain: bool = True) -> Decisions:
    """Without `explain` it makes the same starts, but may stop early and leave jobs unexamined."""
    return _Cycle(policy, snapshot).run(explain)


class _Cycle:
    def __init__(self, policy: Policy, snapshot: Snapshot) -> None:
        self._policy = policy
        self._snapshot = snapshot
        self._options = options = policy.options_at(snapshot.now)
        self._boundary_ahead = policy.calendar.boundary(snapshot.now) is not None
        self._running = list(snapshot.running)
        self._tally = Tally(policy, snapshot.queues, self._running)
        self._with_reserved: Tally | None = None
        """Like `_tally`, but also counting the starving jobs for which the cluster is draining."""
        self._draining_for: dict[str, QueuedJob] = {}
        """The first of those jobs in each queue."""
        nodes = snapshot.nodes
        self._pool = None if nodes is None else NodePool(nodes, options, snapshot.node_position)
        self._decisions = Decisions()
        self._blocked: set[str] = set()
        self._started: list[Running] = []
        self._outlook: Outlook | None = None
        self._reservation: Reservation | None = None
        self._shares: dict[str, float] = {}
        self._usage: dict[str, float] = {}
        if options.fair_share or "fair_share" in options.sort_keys:
            self._usage = {job.owner: 1.0 for job in snapshot.waiting} | dict(snapshot.usage)
            self._shares = policy.tree.shares(self._usage)

    def run(self, explain: bool) -> Decisions:
        queued = self._candidates()
        served = self._serve_reserved(queued) if self._options.backfill else set()
        if self._options.help_starving_jobs:
            self._serve_starving(queued, served)
        if explain or not (self._pool and self._pool.all_reserved):
            for job in self._in_order(self._sorted(queued, served)):
                self._consider(job)
                if not explain and len(self._blocked) == len(queued):
                    break
        self._decisions.node_position = self._pool.position if self._pool else 0
        return self._decisions

    def _candidates(self) -> dict[str, list[QueuedJob]]:
        """The jobs of each queue that may run now."""
        snapshot = self._snapshot
        queued: dict[str, list[QueuedJob]] = {queue.name: [] for queue in snapshot.queues}
        for job in snapshot.waiting:
            queued[job.queue].append(job)
        for queue in snapshot.queues:
            if reason := self._policy.exclusion(queue, snapshot.now):
                self._decisions.waiting.update((job.id, reason) for job in queued.pop(queue.name))
        return queued

    def _serve_reserved(self, queued: dict[str, list[QueuedJob]]) -> set[int]:
        """A job keeps its reservation until it starts, whatever is sorted ahead of it meanwhile."""
        served: set[int] = set()
        reserved = self._snapshot.reserved
        for job in (job for job in self._snapshot.waiting if job.id in reserved) if reserved else ():
            if job.queue not in queued:
                if self._decisions.waiting[job.id] in (Reason.DEDICATED_NOW, Reason.DEDICATED_ONLY):
                    self._decisions.reserved.append(job.id)
            elif (reason := self._start(job)) is None or self._reserve(job, reason):
                served.add(job.id)
        return served

    def _reserve(self, job: QueuedJob, reason: str) -> bool:
        """Gives a job that cannot start the cycle's one reservation, if that is free and a time is known."""
        if not self._options.backfill or self._reservation or self._draining_for:
            return False
        snapshot = self._snapshot
        self._outlook = self._outlook or Outlook(
            self._policy, snapshot.queues, snapshot.nodes, self._running, self._started, snapshot.now
        )
        self._reservation = self._outlook.reserve(job)
        if self._reservation:
            self._decisions.waiting[job.id] = reason
            self._decisions.reserved.append(job.id)
            self._decisions.reserved_start = job.id, self._reservation.start
        return self._reservation is not None

    def _serve_starving(self, queued: dict[str, list[QueuedJob]], served: set[int]) -> None:
        """Starts starving jobs, longest wait first, or drains for them. Adds those that it considered."""
        starving: list[QueuedJob] = []
        for queue, jobs in queued.items():
            before = self._policy.starving_before(queue, self._snapshot.now)
            starving += [job for job in jobs if job.submitted_at < before and job.id not in served]
        idle = Tally(self._policy, self._snapshot.queues)
        stuck: set[str] = set()
        for job in sorted(starving, key=attrgetter("submitted_at")):
            if job.queue in stuck:
                continue
            if not self._draining_helps(job, idle):
                if self._options.strict_fifo:
                    stuck.add(job.queue)
                continue
            served.add(job.id)
            if job.queue in self._blocked or self._tally.count_refusal(job):
                self._consider(job)  # idle CPUs would not bring its turn any nearer
            elif not self._consider(job) and not self._reservation:
                self._drain_for(job)
                if self._pool and self._pool.all_reserved:
                    break

    def _drain_for(self, job: QueuedJob) -> None:
        """Reserves what a starving job needs: first its room under the limits, then its nodes."""
        if (self._with_reserved or self._tally).refusal(job):
            if job.queue in self._draining_for or not self._tally.resource_refusal(job):
                return
        elif self._pool and not self._pool.reserve(job):
            return
        self._draining_for.setdefault(job.queue, job)
        if self._tally.limited:
            if self._with_reserved is None:
                self._with_reserved = Tally(self._policy, self._snapshot.queues, self._running)
                for start in self._decisions.starts:
                    self._with_reserved.start(start.job)
            self._with_reserved.start(job)

    def _sorted(self, queued: dict[str, list[QueuedJob]], served: set[int]) -> list[list[QueuedJob]]:
        """A list for each queue, or a single one."""
        options, now = self._options, self._snapshot.now
        lists = [
            [job for job in queued[queue.name] if job.id not in served]
            for queue in order.queue_order(self._snapshot.queues, options)
            if queue.name in queued
        ]
        if not (options.round_robin or options.by_queue):
            lists = [list(chain.from_iterable(lists))]
        keys = order.job_keys(options, self._shares)
        if keys and options.help_starving_jobs:
            before = {queue: self._policy.starving_before(queue, now) for queue in queued}
            keys.insert(0, lambda job: job.submitted_at if job.submitted_at < before[job.queue] else now)
        for jobs in lists:
            order.sort_jobs(jobs, keys)
        return lists

    def _draining_helps(self, job: QueuedJob, idle: Tally) -> bool:
        if (idle.limited and idle.refusal(job)) or self._overlaps_boundary(job):
            return False
        return self._pool is None or self._pool.fits_when_idle(job, only_in_service=True)

    def _in_order(self, lists: list[list[QueuedJob]]) -> Iterable[QueuedJob]:
        queues: Sequence[Iterable[QueuedJob]] = lists
        if self._options.fair_share:
            queues = [order.by_fair_share(jobs, self._shares, self._usage) for jobs in lists]
        return order.in_turns(queues) if self._options.round_robin else chain(*queues)

    def _consider(self, job: QueuedJob) -> bool:
        reason = Reason.BEHIND if job.queue in self._blocked else self._start(job)
        if reason is None:
            return True
        if job.id not in self._decisions.failed:
            self._decisions.waiting[job.id] = reason
            if job.queue not in self._blocked:
                self._reserve(job, reason)
        if self._options.strict_fifo and not (self._reservation and self._reservation.job.queue == job.queue):
            self._blocked.add(job.queue)
        return False

    def _start(self, job: QueuedJob) -> str | None:
        """Starts the job, or gives the first check that it fails."""
        tally, pool = self._tally, self._pool
        if tally.limited and (reason := tally.count_refusal(job)):
            return reason
        if self._boundary_ahead and self._overlaps_boundary(job):
            return Reason.BOUNDARY
        if self._with_reserved and self._with_reserved.refusal(job) and not tally.resource_refusal(job):
            first = next(iter(self._draining_for.values()))
            return held_back_for(self._draining_for.get(job.queue, first), job)
        ends = self._snapshot.now + self._snapshot.start_delay + job.walltime if job.walltime else math.inf
        outlasted = self._reservation if self._reservation and ends > self._reservation.start else None
        avoid = outlasted.nodes_to_avoid(job) if outlasted else 0
        chosen = pool.choose(job, avoid) if pool else ()
        if pool and not chosen:
            # Backfilled jobs may have taken the room since, but their end would not let this one start.
            held_back = avoid and (pool.needs_any_of(job, avoid) or pool.choose(job))
            return Reason.RESERVED if held_back else self._no_node(job, pool)
        if tally.limited:
            if reason := tally.resource_refusal(job):
                return reason
            if outlasted and not outlasted.leaves_limits_for(job):
                return Reason.RESERVED
            tally.start(job)
            if self._with_reserved:
                self._with_reserved.start(job)
        if self._usage:
            self._usage[job.owner] += job.cput
        names = pool.assign(job, chosen) if pool else ()
        self._decisions.starts.append(Start(job, names))
        if outlasted:
            outlasted.add(job, chosen)
        elif self._options.backfill and not self._reservation:
            self._started.append(Running(job.queue, job.owner, 1, job.mem, job.ncpus, job.nodes, names, ends))
            self._outlook = None
        return None

    def _overlaps_boundary(self, job: QueuedJob) -> bool:
        return self._policy.calendar.would_overlap(self._snapshot.now, job.walltime)

    def _no_node(self, job: QueuedJob, pool: NodePool) -> str:
        if not self._snapshot.nodes:  # none has been enrolled yet, so nothing is known of their size
            return Reason.FEW_NODES
        if not pool.fits_when_idle(job):
            self._decisions.failed[job.id] = _never_runnable(job)
        elif starving := pool.reserved_for(job):
            return held_back_for(starving, job)
        return Reason.FEW_NODES if job.nodes else Reason.NODES_BUSY


def _never_runnable(job: QueuedJob) -> str:
    needs = [f"{job.ncpus} CPU{'s' if job.ncpus != 1 else ''}"]
    if job.mem:
        needs.append(f"{job.mem / 2**20:,.0f} MB of memory")
    if job.arch is not None:
        needs.append(f"one of the platforms {', '.join(sorted(job.arch))}")
    if job.host:
        needs.append(f"the name {job.host}")
    subject = f"fewer than {job.nodes} nodes have" if job.nodes > 1 else "no node has"
    return f"can never run: {subject} {' and '.join(needs)}"
