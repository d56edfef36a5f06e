"""Rate limits on account calls and password hashing, which anyone can trigger."""

import asyncio
import ipaddress
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from aiohttp import web

MAX_CALLERS = 100_000
MAX_WAITING_HASHES = 50

T = TypeVar("T")


class Throttled(Exception):
    """The caller should try again later."""

    def __init__(self, seconds: float = 60.0) -> None:
        self.minutes = math.ceil(seconds / 60)
        super().__init__("try again in " + (f"{self.minutes} minutes" if self.minutes > 1 else "a minute"))


class Throttle:
    def __init__(self) -> None:
        self._minute = 0.0
        self._calls: Counter[str] = Counter()
        self._hashing = asyncio.Lock()
        self._waiting = 0

    def count_call(self, caller: str, now: float, per_minute: int) -> None:
        if now // 60 != self._minute:
            self._minute, self._calls = now // 60, Counter()
        calls = self._calls[caller]
        if calls >= per_minute or (calls == 0 and len(self._calls) >= MAX_CALLERS):
            raise Throttled
        self._calls[caller] += 1

    async def hash(self, work: Callable[[], T]) -> T:
        """Runs `work` in a thread, one at a time, so that hashing never takes more than a core."""
        if self._waiting >= MAX_WAITING_HASHES:
            raise Throttled
        self._waiting += 1
        try:
            async with self._hashing:
                return await asyncio.to_thread(work)
        finally:
            self._waiting -= 1


def caller_of(request: web.Request, trusted_proxies: Iterable[str]) -> str:
    """An IPv4 address or an IPv6 network. X-Forwarded-For counts only from a trusted proxy."""
    try:
        address = _address(request.remote or "")
        trusted = [ipaddress.ip_network(proxy) for proxy in trusted_proxies]
        forwarded = [hop for line in request.headers.getall("X-Forwarded-For", ()) for hop in line.split(",")]
        while forwarded and any(address in network for network in trusted):
            address = _address(forwarded.pop().strip())
    except ValueError:
        return ""
    return str(address) if address.version == 4 else address.packed[:8].hex()


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text)
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address
