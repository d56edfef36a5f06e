"""Replays a trace through the cycle in virtual time, on one node."""

import heapq
import math
import statistics
from collections import Counter
from collections.abc import Callable

from msgspec import Struct

from musterd.queues.cycle import Snapshot, run_cycle
from musterd.queues.model import Node, Queue, QueuedJob, Running
from musterd.queues.policy import Policy
from musterd.queues.shares import Usage
from musterd.synthetic.swf import Trace, TraceJob

SLOWDOWN_FLOOR = 10.0
"""Shorter jobs count as this many seconds in the bounded slowdown, as is usual."""
_INSTANT = 1e-6  # what a job of no length requests, since a request of 0 is no request
_QUEUES = (Queue(name="default", cluster=True),)


class Replay:
    """Jobs are known by their position in the trace, and times here count from its second 0."""

    def __init__(self, trace: Trace, cpus: int, policy: Policy) -> None:
        self.trace, self.cpus, self.policy = trace, cpus, policy
        self.starts: dict[int, float] = {}
        self.failed = 0
        self._now = trace.jobs[0].submitted
        self._arrived = 0
        self._waiting: dict[int, QueuedJob] = {}
        self._widths: Counter[int] = Counter()
        self._running: dict[int, Running] = {}
        self._ends: list[tuple[float, int]] = []
        self._load = 0
        self._reserved: list[int] = []
        self._usage = Usage(self._now)

    def run(self, progress: Callable[[float], object] = lambda arrivals: None) -> None:
        while (moment := self._next_event()) < math.inf:
            self._advance_to(moment)
            jobs = self.trace.jobs
            while self._arrived < len(jobs) and jobs[self._arrived].submitted <= moment:
                self._arrive(jobs[self._arrived])
                progress(1)
            # Under strict_fifo, a job that can never run holds up its queue for one cycle.
            while self._anything_to_decide() and self._cycle():
                pass

    def _next_event(self) -> float:
        trace = self.trace
        arrival = trace.jobs[self._arrived].submitted if self._arrived < len(trace.jobs) else math.inf
        moment = min(arrival, self._ends[0][0]) if self._ends else arrival
        if self._waiting:  # they may be waiting for dedicated time to pass
            reopens = (window.end - trace.epoch for window in self.policy.calendar.windows)
            moment = min(moment, next((end for end in reopens if end > self._now), math.inf))
        return moment

    def _advance_to(self, moment: float) -> None:
        if self.policy.prime.fair_share or self.policy.non_prime.fair_share:
            for running in self._running.values():
                self._usage.charge(running.owner, running.ncpus * (moment - self._now))
            self._usage.decay(moment, self.policy.half_life)
        self._now = moment
        while self._ends and self._ends[0][0] <= moment:
            self._load -= self._running.pop(heapq.heappop(self._ends)[1]).ncpus

    def _arrive(self, row: TraceJob) -> None:
        walltime = row.requested_time or _INSTANT
        self._waiting[self._arrived] = QueuedJob(
            id=self._arrived,
            owner=row.user,
            submitted_at=self.trace.epoch + row.submitted,
            cput=walltime * row.cpus,
            walltime=walltime,
            ncpus=row.cpus,
            mem=row.memory,
        )
        self._widths[row.cpus] += 1
        self._usage.charge(row.user, 0)
        self._arrived += 1

    def _anything_to_decide(self) -> bool:
        return any(cpus <= self.cpus - self._load or cpus > self.cpus for cpus in self._widths)

    def _cycle(self) -> bool:
        """Says whether a job failed."""
        snapshot = Snapshot(
            now=self.trace.epoch + self._now,
            queues=_QUEUES,
            waiting=list(self._waiting.values()),
            running=self._running.values(),
            nodes=(Node(name="node", ncpus=self.cpus, load=self._load),),
            usage=self._usage.seconds,
            reserved=self._reserved,
        )
        decisions = run_cycle(self.policy, snapshot, explain=False)
        self._reserved = decisions.reserved
        for start in decisions.starts:
            job = self._take(start.job.id)
            self.starts[job.id] = self._now
            ends = snapshot.now + job.walltime
            self._running[job.id] = Running(job.queue, job.owner, 1, job.mem, job.ncpus, 0, start.nodes, ends)
            self._load += job.ncpus
            heapq.heappush(self._ends, (self._now + self.trace.jobs[job.id].run_time, job.id))
        for job_id in decisions.failed:
            self._take(job_id)
            self.failed += 1
        return bool(decisions.failed)

    def _take(self, job_id: int) -> QueuedJob:
        job = self._waiting.pop(job_id)
        self._widths[job.ncpus] -= 1
        if not self._widths[job.ncpus]:
            del self._widths[job.ncpus]
        return job


class OwnerSummary(Struct):
    owner: str
    jobs: int
    share: float
    """Of the fair-share tree."""
    used: float
    """Of all the CPU time used."""
    mean_wait: float


class Summary(Struct, kw_only=True):
    jobs: int
    skipped: int
    started: int
    failed: int
    never_started: int
    mean_wait: float
    median_wait: float
    p95_wait: float
    max_wait: float
    mean_slowdown: float
    utilisation: float
    makespan: float
    shares: list[OwnerSummary]


def summarise(replay: Replay) -> Summary:
    trace = replay.trace
    ran = [(trace.jobs[index], start - trace.jobs[index].submitted) for index, start in replay.starts.items()]
    waits = sorted(wait for _, wait in ran) or [0.0]
    slowdowns = [max(1, (wait + job.run_time) / max(job.run_time, SLOWDOWN_FLOOR)) for job, wait in ran]
    first = trace.jobs[0].submitted
    makespan = max((job.submitted + wait + job.run_time for job, wait in ran), default=first) - first
    work = sum(job.run_time * job.cpus for job, _ in ran)
    return Summary(
        jobs=len(trace.jobs),
        skipped=trace.skipped,
        started=len(ran),
        failed=replay.failed,
        never_started=len(trace.jobs) - len(ran) - replay.failed,
        mean_wait=statistics.fmean(waits),
        median_wait=statistics.median(waits),
        p95_wait=waits[math.ceil(0.95 * len(waits)) - 1],
        max_wait=waits[-1],
        mean_slowdown=statistics.fmean(slowdowns or [0.0]),
        utilisation=work / (makespan * replay.cpus or 1),
        makespan=makespan,
        shares=_by_owner(ran, work, replay.policy.tree.shares({job.user for job in trace.jobs})),
    )


def _by_owner(ran: list[tuple[TraceJob, float]], work: float, shares: dict[str, float]) -> list[OwnerSummary]:
    owners = {job.user: OwnerSummary(job.user, 0, shares[job.user], 0.0, 0.0) for job, _ in ran}
    for job, wait in ran:
        owner = owners[job.user]
        owner.jobs += 1
        owner.used += job.run_time * job.cpus / (work or 1)
        owner.mean_wait += (wait - owner.mean_wait) / owner.jobs
    return sorted(owners.values(), key=lambda owner: -owner.used)
