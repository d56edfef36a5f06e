"""Counts what runs against the limits of the server and of its queues."""

import math
from collections.abc import Iterable
from itertools import chain

from musterd.queues.model import NO_LIMITS, Limits, Queue, QueuedJob, Reason, Running
from musterd.queues.policy import Policy

_SERVER_REASONS = (Reason.SERVER_JOBS, Reason.SERVER_USER, Reason.SERVER_GROUP)
_QUEUE_REASONS = (Reason.QUEUE_JOBS, Reason.QUEUE_USER, Reason.QUEUE_GROUP)


class _Scope:
    """The server, or one queue."""

    def __init__(self, limits: Limits, reasons: tuple[Reason, Reason, Reason]) -> None:
        self._limits = limits
        self._reasons = reasons
        self._jobs = 0
        self._by_owner: dict[str, int] = {}
        self._by_group: dict[str, int] = {}
        self._mem, self._ncpus, self._nodect = 0.0, 0, 0
        caps = (limits.resources_available.mem, limits.resources_max.mem)
        self.most_memory = next((cap for cap in caps if cap is not None), math.inf)
        self.counts_memory = limits.resources_available.mem is not None

    def add(self, running: Running, group: str) -> None:
        self._jobs += running.jobs
        self._by_owner[running.owner] = self._by_owner.get(running.owner, 0) + running.jobs
        self._by_group[group] = self._by_group.get(group, 0) + running.jobs
        self._mem += running.mem
        self._ncpus += running.ncpus
        self._nodect += running.nodect

    def count_refusal(self, owner: str, group: str) -> Reason | None:
        limits = self._limits
        if limits.max_running is not None and self._jobs >= limits.max_running:
            return self._reasons[0]
        if limits.max_user_run is not None and self._by_owner.get(owner, 0) >= limits.max_user_run:
            return self._reasons[1]
        if limits.max_group_run is not None and self._by_group.get(group, 0) >= limits.max_group_run:
            return self._reasons[2]
        return None

    def resource_refusal(self, job: QueuedJob) -> Reason | None:
        total, each = self._limits.resources_available, self._limits.resources_max
        if job.mem and _exceeds(job.mem, self._mem, total.mem, each.mem):
            return Reason.MEMORY
        if job.ncpus and _exceeds(job.ncpus, self._ncpus, total.ncpus, each.ncpus):
            return Reason.CPUS
        if job.nodes and _exceeds(job.nodes, self._nodect, total.nodect, each.nodect):
            return Reason.NODES
        return None


def _exceeds(wanted: float, assigned: float, available: float | None, per_job: float | None) -> bool:
    if available is not None:
        return wanted > available - assigned
    return per_job is not None and wanted > per_job


class Tally:
    """Only scopes that have a limit are counted, so having none costs nothing."""

    def __init__(self, policy: Policy, queues: Iterable[Queue], running: Iterable[Running] = ()) -> None:
        self._group_of = policy.tree.group_of
        self._server = [] if policy.limits == NO_LIMITS else [_Scope(policy.limits, _SERVER_REASONS)]
        self._scopes = {
            queue.name: [*self._server, _Scope(queue.limits, _QUEUE_REASONS)]
            for queue in queues
            if queue.limits != NO_LIMITS
        }
        self.limited = bool(self._server or self._scopes)
        if self.limited:
            for each in running:
                self.add(each)

    @property
    def counts_memory(self) -> bool:
        return any(scope.counts_memory for scope in chain(self._server, *self._scopes.values()))

    def most_memory(self, queue: str) -> float:
        """That one job of the queue could ever have."""
        return min((scope.most_memory for scope in self._scopes.get(queue, self._server)), default=math.inf)

    def add(self, running: Running) -> None:
        for scope in self._scopes.get(running.queue, self._server):
            scope.add(running, self._group_of(running.owner))

    def start(self, job: QueuedJob) -> None:
        self.add(Running(job.queue, job.owner, 1, job.mem, job.ncpus, job.nodes))

    def count_refusal(self, job: QueuedJob) -> Reason | None:
        """The job limits: the server's, then the queue's."""
        for scope in self._scopes.get(job.queue, self._server):
            if reason := scope.count_refusal(job.owner, self._group_of(job.owner)):
                return reason
        return None

    def resource_refusal(self, job: QueuedJob) -> Reason | None:
        """Resources: the queue's, then the server's."""
        for scope in reversed(self._scopes.get(job.queue, self._server)):
            if reason := scope.resource_refusal(job):
                return reason
        return None

    def refusal(self, job: QueuedJob) -> Reason | None:
        return self.count_refusal(job) or self.resource_refusal(job)
