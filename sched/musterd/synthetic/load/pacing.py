"""Which host calls when: one class for each pace."""

import heapq
from collections import Counter, deque
from collections.abc import Callable
from math import inf
from random import Random

from musterd.synthetic.attachment import retry_delay
from musterd.synthetic.load.hosts import Host
from musterd.synthetic.load.plan import Phase

CALLS_IN_A_ROW = 10
"""What a host with `call_seconds` makes in its turn."""
_ATTEMPTS = 3
_MISSED_GROUPS = 100_000


class ClosedLoop:
    """A host calls as soon as a connection is free."""

    def __init__(self, hosts: deque[Host]) -> None:
        self.waiting = hosts
        self._calls: Counter[Host] = Counter()

    def next_at(self, now: float) -> float:
        """When the next call is meant to start. Latency counts from then."""
        return now if self.waiting else inf

    def take(self) -> Host:
        return self.waiting.popleft()

    def give_back(self, host: Host, now: float, served: bool, delay: float) -> None:
        if host.known_versions.machine.group.call_seconds:
            self._calls[host] += 1
            if self._calls[host] % CALLS_IN_A_ROW:
                return self.waiting.appendleft(host)
        return self.waiting.append(host)

    def missed(self, end: float) -> list[tuple[float, int]]:
        """The calls that were due and never made: a time, and how many it stands for."""
        return []


class Round(ClosedLoop):
    """Each host calls until it no longer needs to, or has failed a few times."""

    def __init__(self, hosts: deque[Host], needs_call: Callable[[Host], bool]) -> None:
        super().__init__(deque(filter(needs_call, hosts)))
        self._needs_call = needs_call
        self._failures: dict[int, int] = {}

    def give_back(self, host: Host, now: float, served: bool, delay: float) -> None:
        if self._needs_call(host):
            failures = self._failures[host.serial] = self._failures.get(host.serial, 0) + (not served)
            if failures < _ATTEMPTS:
                self.waiting.append(host)


class OpenLoop(ClosedLoop):
    """Calls are due at a set rate, however slowly the earlier ones are answered."""

    def __init__(self, hosts: deque[Host], start: float, rate: float) -> None:
        super().__init__(hosts)
        self._due, self._interval = start, 1 / rate

    def next_at(self, now: float) -> float:
        return self._due if self.waiting else inf

    def take(self) -> Host:
        self._due += self._interval
        return self.waiting.popleft()

    def missed(self, end: float) -> list[tuple[float, int]]:
        count = round((end - self._due) / self._interval)
        step = max(1, count // _MISSED_GROUPS)
        return [(self._due + n * self._interval, min(step, count - n)) for n in range(0, count, step)]


class Stampede(ClosedLoop):
    """Every host needs one answer. One that is turned away waits as the stock client does."""

    def __init__(self, hosts: deque[Host], start: float, phase: Phase, random: Random) -> None:
        interval = 1 / phase.rate if phase.rate else 0.0
        self._due = [(start + n * interval, host.serial, host) for n, host in enumerate(hosts)]
        heapq.heapify(self._due)
        self._speedup, self._random = phase.speedup, random
        self._failures: dict[int, int] = {}

    def next_at(self, now: float) -> float:
        return self._due[0][0] if self._due else inf

    def take(self) -> Host:
        return heapq.heappop(self._due)[2]

    def give_back(self, host: Host, now: float, served: bool, delay: float) -> None:
        if not served:
            failures = self._failures[host.serial] = self._failures.get(host.serial, 0) + 1
            wait = max(delay, retry_delay(failures, self._random))
            heapq.heappush(self._due, (now + wait / self._speedup, host.serial, host))

    def missed(self, end: float) -> list[tuple[float, int]]:
        return [(due, 1) for due, _, _ in self._due if due < end]
