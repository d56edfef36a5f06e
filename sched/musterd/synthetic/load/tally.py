"""Counts, latencies and task names, in forms that stay small and add up across processes."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from math import exp, log

from msgspec import Struct, field

MAX_NOTES = 50


class Counts(Struct, gc=False):
    rpcs: int = 0
    tasks: int = 0
    reported: int = 0
    acked: int = 0
    errors: int = 0
    refused: int = 0
    empty: int = 0
    unsent: int = 0
    missing_acks: int = 0
    stray_acks: int = 0
    unrunnable: int = 0
    hostid_changes: int = 0
    lost_replies: int = 0
    clone_duplicates: int = 0
    downloads: int = 0
    uploads: int = 0
    download_bytes: int = 0
    upload_bytes: int = 0


class Latencies(Struct):
    """A histogram whose buckets are 1% wide."""

    buckets: dict[int, int] = {}

    def record(self, seconds: float, count: int = 1) -> None:
        bucket = round(100 * log(seconds + 1e-7))
        self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def percentile_ms(self, percent: float) -> float | None:
        above = sum(self.buckets.values()) * (100 - percent) / 100
        for bucket in sorted(self.buckets, reverse=True):
            above -= self.buckets[bucket]
            if above < -1e-9:
                return float(f"{1000 * exp(bucket / 100):.3g}")
        return None


class Tally(Struct):
    counts: Counts = field(default_factory=Counts)
    latencies: Latencies = field(default_factory=Latencies)
    notes: dict[str, int] = {}
    """Errors, audit findings and the server's messages, and how often each came."""
    cpu_seconds: float = 0.0

    def note(self, text: str, count: int = 1) -> None:
        text = text[:200] if len(self.notes) < MAX_NOTES or text[:200] in self.notes else "others"
        self.notes[text] = self.notes.get(text, 0) + count

    def add(self, other: "Tally") -> None:
        for name in Counts.__struct_fields__:
            setattr(self.counts, name, getattr(self.counts, name) + getattr(other.counts, name))
        buckets = self.latencies.buckets
        for bucket, count in other.latencies.buckets.items():
            buckets[bucket] = buckets.get(bucket, 0) + count
        for text, count in other.notes.items():
            self.note(text, count)
        self.cpu_seconds += other.cpu_seconds


def total(tallies: Iterable[Tally]) -> Tally:
    result = Tally()
    for tally in tallies:
        result.add(tally)
    return result


class NameRegistry:
    """Every task name received, as bare text, so that millions fit. One bin is checked at a time."""

    def __init__(self) -> None:
        self.bins = [bytearray() for _ in range(256)]

    def record(self, names: list[str]) -> None:
        bins = self.bins
        for name in names:
            line = name.encode() + b"\0"
            bins[zlib.crc32(line) & 255] += line


def repeated_names(registries: list[NameRegistry]) -> Iterator[tuple[str, int]]:
    """Each name that came more than once, and how many times too often."""
    for bins in zip(*(registry.bins for registry in registries), strict=True):
        for name, count in Counter(b"".join(bins).split(b"\0")[:-1]).items():
            if count > 1:
                yield name.decode(), count - 1
