"""EASY backfill: one waiting job has a reserved start, and other jobs run if they cannot delay it."""

import bisect
import math
from collections.abc import Sequence

from msgspec import structs

from musterd.queues.limits import Tally
from musterd.queues.model import Node, Queue, QueuedJob, Running
from musterd.queues.nodes import NodePool
from musterd.queues.policy import Options, Policy

_FIRST_FIT = Options()


class _State:
    """The cluster at some time to come."""

    def __init__(self, tally: Tally, pool: NodePool | None) -> None:
        self.tally, self.pool = tally, pool

    def has_room(self, job: QueuedJob) -> bool:
        return not self.tally.refusal(job) and (self.pool is None or bool(self.pool.choose(job)))


class Reservation:
    """What is left at the reserved start once the job has its room."""

    def __init__(self, job: QueuedJob, start: float, state: _State) -> None:
        self.job, self.start, self._tally, self._pool = job, start, state.tally, state.pool
        self._nodes = self._pool.choose(job) if self._pool else ()
        self.add(job, self._nodes)

    def leaves_limits_for(self, job: QueuedJob) -> bool:
        return not (self._tally.limited and self._tally.refusal(job))

    def nodes_to_avoid(self, job: QueuedJob) -> int:
        """The reserved nodes that have no room to spare for the job, as a set of `NodePool`."""
        pool = self._pool
        return sum(1 << index for index in self._nodes if not pool.has_room(job, index)) if pool else 0

    def add(self, job: QueuedJob, nodes: tuple[int, ...]) -> None:
        """Counts a job that will be running at the reserved start."""
        self._tally.start(job)
        if self._pool:
            self._pool.assign(job, nodes)


class Outlook:
    """When running jobs will give their room back, going by their walltimes.

    `nodes` carry the load of `running`, and not yet that of `started`.
    """

    def __init__(
        self,
        policy: Policy,
        queues: Sequence[Queue],
        nodes: Sequence[Node] | None,
        running: Sequence[Running],
        started: Sequence[Running],
        now: float,
    ) -> None:
        self._policy, self._queues, self._nodes = policy, queues, nodes
        self._running, self._started = running, started
        self._times = sorted(
            {now, *(each.ends for each in (*running, *started) if now < each.ends < math.inf)}
        )
        self._last = self._at(self._times[-1])

    def reserve(self, job: QueuedJob) -> Reservation | None:
        """None if no time is known, as when the job waits for one that has no walltime."""
        if not self._last.has_room(job):
            return None
        times = self._times
        first = bisect.bisect_left(times, True, hi=len(times) - 1, key=lambda at: self._at(at).has_room(job))
        start = self._policy.next_opening(job.queue, times[first], job.walltime)
        return None if start is None else Reservation(job, start, self._at(start))

    def _at(self, moment: float) -> _State:
        left = [each for each in (*self._running, *self._started) if each.ends > moment]
        tally = Tally(self._policy, self._queues, left)
        if self._nodes is None:
            return _State(tally, None)
        nodes = {node.name: node for node in self._nodes}
        changes = [(each, -1) for each in self._running if each.ends <= moment]
        for each, sign in changes + [(each, 1) for each in self._started if each.ends > moment]:
            for name in each.nodes:
                node = nodes[name]
                nodes[name] = structs.replace(
                    node,
                    load=max(0, node.load + sign * each.ncpus),
                    mem_assigned=max(0, node.mem_assigned + sign * each.mem),
                    exclusive=sign > 0 if each.nodect else node.exclusive,
                )
        return _State(tally, NodePool(list(nodes.values()), _FIRST_FIT))
