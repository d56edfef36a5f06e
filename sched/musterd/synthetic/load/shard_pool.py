"""Runs a plan's shards, here or in processes of their own, and adds up what they report."""

import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import zip_longest
from multiprocessing.connection import Connection
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from musterd.errors import MusterdError
from musterd.synthetic.load.address import AddressBook
from musterd.synthetic.load.master import find_scheduler
from musterd.synthetic.load.plan import Phase, Plan
from musterd.synthetic.load.shard import Shard
from musterd.synthetic.load.tally import NameRegistry, Tally, total

_SPARE_FILES = 64


class PhaseResult(Struct):
    """What happened in one phase, tick by tick."""

    phase: Phase
    ticks: list[Tally]
    seconds: float = 0.0


Watcher = Callable[[PhaseResult], None]
"""Called after each tick with the phase so far."""


class _RemoteShard:
    """A shard in another process."""

    def __init__(self, *arguments: object) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve_shard, args=(far_end, self._pipe, *arguments), daemon=True
        )
        self._process.start()
        far_end.close()

    def close(self) -> None:
        self._process.terminate()
        self._process.join()
        self._pipe.close()

    def run(self, phase: Phase) -> Iterator[Tally]:
        self._order(phase)
        return iter(self._receive, None)

    def registered(self) -> int:
        self._order("registered")
        return int(self._receive())

    @property
    def registry(self) -> NameRegistry:
        self._order("registry")
        registry: NameRegistry = self._receive()
        return registry

    def _order(self, order: Phase | str) -> None:
        with suppress(ConnectionError):  # the next `_receive` says why
            self._pipe.send(order)

    def _receive(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise MusterdError("a load process has died; it may have run out of memory") from None
        if isinstance(answer, MusterdError):
            raise answer
        return answer


def _serve_shard(
    pipe: Connection, near_end: Connection, plan: Plan, scheduler_url: str, site: str, number: int
) -> None:
    near_end.close()  # or this process would not notice its parent's death
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        try:
            shard = Shard(plan, scheduler_url, site, number)
            while order := pipe.recv():
                if isinstance(order, Phase):
                    for tally in shard.run(order):
                        pipe.send(tally)
                    pipe.send(None)
                else:
                    pipe.send(shard.registry if order == "registry" else shard.registered())
        except MusterdError as error:
            pipe.send(error)


class ShardPool:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.scheduler_url = find_scheduler(plan.url, AddressBook(plan.allow_remote), plan.timeout)
        self._connections = _raise_file_limit() - _SPARE_FILES
        self._stack = ExitStack()
        self._shards: list[Shard | _RemoteShard] = []

    def __enter__(self) -> Self:
        site = os.urandom(8).hex()  # so that the hosts of one run are not taken for those of the last
        for number in range(self.plan.processes):
            kind = Shard if self.plan.processes == 1 else _RemoteShard
            self._shards.append(kind(self.plan, self.scheduler_url, site, number))
            self._stack.enter_context(closing(self._shards[-1]))
        self.registered()  # waits until every process is ready
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def registered(self) -> int:
        return sum(shard.registered() for shard in self._shards)

    def registries(self) -> list[NameRegistry]:
        return [shard.registry for shard in self._shards]

    def run(self, phase: Phase, watch: Watcher = lambda result: None) -> PhaseResult:
        result, start = PhaseResult(phase, []), time.monotonic()
        runs = [shard.run(self._part(phase, number)) for number, shard in enumerate(self._shards)]
        for tallies in zip_longest(*runs):
            result.ticks.append(total(tally for tally in tallies if tally is not None))
            result.seconds = time.monotonic() - start
            watch(result)
        return result

    def _part(self, phase: Phase, number: int) -> Phase:
        count = len(self._shards)
        concurrency = len(range(number, phase.concurrency, count))
        return replace(
            phase,
            concurrency=min(max(concurrency, 1), self._connections),
            rate=phase.rate / count,
            max_tasks=-(-phase.max_tasks // count),
        )


def _raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 10_240 if hard == resource.RLIM_INFINITY else min(hard, 2**17))
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted
