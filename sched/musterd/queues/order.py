"""The order in which jobs are considered."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from musterd.queues.model import Queue, QueuedJob
from musterd.queues.policy import Options
from musterd.settings.queues import SortKey

JobKey = Callable[[QueuedJob], float]

# Lower comes first, and a job that did not request the resource comes last.
_KEYS: dict[SortKey, JobKey] = {
    "shortest_job_first": lambda job: job.cput or math.inf,
    "longest_job_first": lambda job: -job.cput,
    "short_walltime_first": lambda job: job.walltime or math.inf,
    "large_walltime_first": lambda job: -job.walltime,
    "smallest_memory_first": lambda job: job.mem or math.inf,
    "largest_memory_first": lambda job: -job.mem,
    "high_priority_first": lambda job: -job.priority,
    "low_priority_first": lambda job: job.priority,
}


def job_keys(options: Options, shares: Mapping[str, float]) -> list[JobKey]:
    keys: dict[SortKey, JobKey] = {**_KEYS, "fair_share": lambda job: -shares[job.owner]}
    return [keys[name] for name in options.sort_keys]


def queue_order(queues: Iterable[Queue], options: Options) -> list[Queue]:
    if options.sort_queues and (options.round_robin or options.by_queue):
        return sorted(queues, key=lambda queue: -queue.priority)
    return list(queues)


def sort_jobs(jobs: list[QueuedJob], keys: Sequence[JobKey]) -> None:
    for key in reversed(keys):
        jobs.sort(key=key)


def by_fair_share(
    jobs: Iterable[QueuedJob], shares: Mapping[str, float], usage: Mapping[str, float]
) -> Iterator[QueuedJob]:
    """Yields the first job of the owner with the largest share over usage. Usage may grow meanwhile."""
    owned: defaultdict[str, deque[tuple[int, QueuedJob]]] = defaultdict(deque)
    for position, job in enumerate(jobs):
        owned[job.owner].append((position, job))
    heap = [(-shares[owner] / usage[owner], pending[0][0], owner) for owner, pending in owned.items()]
    heapq.heapify(heap)
    while heap:
        claim, _, owner = heap[0]
        pending = owned[owner]
        if claim == -shares[owner] / usage[owner]:  # else it started a job in another queue
            yield pending.popleft()[1]
        if pending:
            heapq.heapreplace(heap, (-shares[owner] / usage[owner], pending[0][0], owner))
        else:
            heapq.heappop(heap)


def in_turns(queues: Iterable[Iterable[QueuedJob]]) -> Iterator[QueuedJob]:
    """One job from each queue that still has any, round and round."""
    turns = deque(map(iter, queues))
    while turns:
        queue = turns.popleft()
        if (job := next(queue, None)) is not None:
            yield job
            turns.append(queue)
