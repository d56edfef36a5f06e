"""Keeps the pages that are the same for all visitors, for a few seconds."""

from collections.abc import Hashable

CACHE_SECONDS = 10
MAX_BYTES = 2**23


class PageCache:
    def __init__(self) -> None:
        self._period = 0.0
        self._pages: dict[Hashable, bytes] = {}
        self._room = MAX_BYTES

    def get(self, key: Hashable, now: float) -> bytes | None:
        if now // CACHE_SECONDS != self._period:
            self._period, self._pages, self._room = now // CACHE_SECONDS, {}, MAX_BYTES
        return self._pages.get(key)

    def put(self, key: Hashable, body: bytes, now: float) -> None:
        """`now` is when the page was asked for, so that a slow one is not kept for longer."""
        if now // CACHE_SECONDS == self._period and len(body) <= self._room:
            self._pages[key] = body
            self._room -= len(body)
