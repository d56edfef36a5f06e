"""Chooses nodes for the jobs of one cycle.

A set of nodes is an integer with a bit for each. Within a cycle nodes only fill up, so a node that was once
too full for a request is struck from that request's set, and a choice costs about the same on any cluster.
"""

import bisect
import math
from collections.abc import Iterator, Sequence

from musterd.queues.model import Node, QueuedJob
from musterd.queues.policy import Options

_Request = tuple[int, int, frozenset[str] | None, str]
"""All that a job asks of nodes, apart from memory."""
_MEMORY_STEPS = 32


def _members(nodes: int) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


def _round_down(mem: float) -> float:
    """To one of a few steps in each power of two, so that similar requests share a set."""
    fraction, exponent = math.frexp(mem)
    return math.ldexp(int(fraction * _MEMORY_STEPS) / _MEMORY_STEPS, exponent)


class NodePool:
    def __init__(self, nodes: Sequence[Node], options: Options, position: int = 0) -> None:
        self.position = position
        """The node used last, for `load_balancing_rr`."""
        self._nodes = nodes
        self._least_loaded = options.load_balancing
        self._rotate = options.load_balancing_rr
        self._load = [node.load for node in nodes]
        self._mem_free = [node.mem - node.mem_assigned for node in nodes]
        self._max_load = [node.capacity for node in nodes]
        self._ideal_load = [node.ideal for node in nodes]
        self._free = sum(
            1 << index for index, node in enumerate(nodes) if node.in_service and not node.exclusive
        )
        self._in_service = sum(1 << index for index, node in enumerate(nodes) if node.in_service)
        self._reserved: list[tuple[int, QueuedJob]] = []
        self._unreserved = self._in_service
        self._large_enough: dict[tuple[_Request, int], int] = {}
        self._memory_sizes = sorted({node.mem for node in nodes})
        self._by_load: dict[float, int] = {}
        for index, load in enumerate(self._load):
            self._by_load[load] = self._by_load.get(load, 0) | 1 << index
        self._loads = sorted(self._by_load)
        self._by_name = {node.name: 1 << index for index, node in enumerate(nodes)}
        self._by_arch: dict[frozenset[str] | None, int] = {None: (1 << len(nodes)) - 1}
        self._under_ideal: dict[int, int] = {}
        self._under_max: dict[int, int] = {}
        self._with_memory: dict[float, int] = {}
        self._most_memory_now: dict[tuple[_Request, int], float] = {}
        self._most_memory_idle: dict[tuple[_Request, bool], float] = {}

    def choose(self, job: QueuedJob, avoid: int = 0) -> tuple[int, ...]:
        """The nodes on which the job could start now, if any."""
        request = ((job.ncpus, job.nodes, job.arch, job.host), avoid)
        if job.mem > self._most_memory_now.get(request, math.inf):
            return ()
        matching = self._matching(job) & self._free & ~avoid
        if job.nodes:
            matching &= self._by_load.get(0, 0)
            chosen = self._whole_nodes(job, matching)
        else:
            chosen = self._shared_node(job, matching)
        if not chosen:
            roomy = matching & self._under_max.get(job.ncpus, -1)
            free = [
                self._mem_free[index]
                for index in _members(roomy)
                if self._load[index] + job.ncpus <= self._max_load[index]
            ]
            self._most_memory_now[request] = _enough_for(job, free)
        return chosen

    def has_room(self, job: QueuedJob, index: int) -> bool:
        return bool(self.choose(job, ~(1 << index)))

    def assign(self, job: QueuedJob, chosen: tuple[int, ...]) -> tuple[str, ...]:
        """Allocates the nodes that `choose` returned, and returns their names."""
        if job.nodes:
            self._free &= ~sum(1 << index for index in chosen)
            return tuple(self._nodes[index].name for index in chosen)
        index = self.position = chosen[0]
        self._mem_free[index] -= job.mem
        before = self._load[index]
        after = self._load[index] = before + job.ncpus
        by_load, bit = self._by_load, 1 << index
        by_load[before] ^= bit
        if not by_load[before]:
            del by_load[before]
            self._loads.remove(before)
        if after in by_load:
            by_load[after] |= bit
        else:
            by_load[after] = bit
            bisect.insort(self._loads, after)
        return (self._nodes[index].name,)

    def fits_when_idle(self, job: QueuedJob, *, only_in_service: bool = False) -> bool:
        key = ((job.ncpus, job.nodes, job.arch, job.host), only_in_service)
        if key not in self._most_memory_idle:
            nodes = [self._nodes[index] for index in _members(self._matching(job))]
            sizes = [
                node.mem
                for node in nodes
                if job.ncpus <= node.capacity and (node.in_service or not only_in_service)
            ]
            self._most_memory_idle[key] = _enough_for(job, sizes)
        return job.mem <= self._most_memory_idle[key]

    def needs_any_of(self, job: QueuedJob, nodes: int) -> bool:
        """Whether the job could run on an idle cluster, but not without some of these nodes."""
        able = self._could_hold(job)
        return (able & ~nodes).bit_count() < (job.nodes or 1) <= able.bit_count()

    def reserve(self, job: QueuedJob) -> bool:
        """Keeps later jobs off the nodes that could hold this one. False if others have reserved too many."""
        nodes = self._could_hold(job) & self._unreserved
        if nodes.bit_count() < (job.nodes or 1):
            return False
        self._reserved.append((nodes, job))
        self._unreserved &= ~nodes
        self._free &= ~nodes
        return True

    @property
    def all_reserved(self) -> bool:
        return bool(self._reserved) and not self._unreserved

    def reserved_for(self, job: QueuedJob) -> QueuedJob | None:
        """The first job to have reserved a node that this one might use."""
        if self.all_reserved and len(self._reserved) == 1:
            return self._reserved[0][1]
        return next((first for nodes, first in self._reserved if nodes & self._could_hold(job)), None)

    def _could_hold(self, job: QueuedJob) -> int:
        key = ((job.ncpus, job.nodes, job.arch, job.host), bisect.bisect_left(self._memory_sizes, job.mem))
        if key not in self._large_enough:
            self._large_enough[key] = sum(
                1 << index
                for index in _members(self._matching(job) & self._in_service)
                if job.ncpus <= self._max_load[index] and job.mem <= self._nodes[index].mem
            )
        return self._large_enough[key]

    def _matching(self, job: QueuedJob) -> int:
        if job.arch is not None and job.arch not in self._by_arch:
            self._by_arch[job.arch] = sum(
                1 << index for index, node in enumerate(self._nodes) if node.arch & job.arch
            )
        matching = self._by_arch[job.arch]
        return matching & self._by_name.get(job.host, 0) if job.host else matching

    def _whole_nodes(self, job: QueuedJob, idle: int) -> tuple[int, ...]:
        chosen = []
        for index in _members(idle):
            if job.ncpus <= self._max_load[index] and job.mem <= self._mem_free[index]:
                chosen.append(index)
                if len(chosen) == job.nodes:
                    return tuple(chosen)
        return ()

    def _shared_node(self, job: QueuedJob, matching: int) -> tuple[int, ...]:
        step = _round_down(job.mem)
        matching &= self._with_memory.setdefault(step, -1)
        if self._least_loaded and (roomy := matching & self._under_ideal.setdefault(job.ncpus, -1)):
            by_load = self._by_load
            for load in self._loads:
                if (equals := roomy & by_load[load]) and (
                    chosen := self._first(job, step, equals, self._ideal_load, self._under_ideal)
                ):
                    return chosen
        roomy = matching & self._under_max.setdefault(job.ncpus, -1)
        return self._first(job, step, roomy, self._max_load, self._under_max)

    def _first(
        self, job: QueuedJob, step: float, nodes: int, ceiling: list[float], under: dict[int, int]
    ) -> tuple[int, ...]:
        """The first of `nodes` with room. Those found to be full are removed from the cached sets."""
        after = self.position + 1 if self._rotate else 0
        while nodes:
            ahead = (nodes >> after << after or nodes) if after else nodes
            bit = ahead & -ahead
            index = bit.bit_length() - 1
            if self._load[index] + job.ncpus > ceiling[index]:
                under[job.ncpus] &= ~bit
            elif job.mem <= self._mem_free[index]:
                return (index,)
            elif step > self._mem_free[index]:
                self._with_memory[step] &= ~bit
            nodes ^= bit
        return ()


def _enough_for(job: QueuedJob, sizes: list[float]) -> float:
    """The most memory that as many nodes as the job needs can each give. Negative if they are too few."""
    needed = job.nodes or 1
    return sorted(sizes)[-needed] if len(sizes) >= needed else -1.0
