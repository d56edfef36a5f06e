"""Chooses a file's erasure code from the fleet's churn and the durability asked for. No I/O.

A stripe is repaired when `repair_at` of its chunks are left. It is lost if, at that moment, too many of those
are in truth gone: their hosts have left but are not yet missed, leave during the repair, or lie.
"""

import math

from msgspec import Struct

from musterd.errors import MusterdError

DEFAULT_DURABILITY = 0.9999
MAX_CHUNKS = 80
CHUNK_BYTES = 2**24
LIARS = 0.05
"""The share of hosts taken to claim chunks that they cannot give."""
REPAIR_DAYS = 3.0

_SMALL_FLEET = 10


class Code(Struct, frozen=True):
    needed: int
    """Any so many of a stripe's chunks rebuild it."""
    chunks: int
    repair_at: int

    @property
    def overhead(self) -> float:
        return self.chunks / self.needed


class Churn(Struct, frozen=True):
    mean_life_days: float
    silent_days: float
    """After which a host is missed."""


def yearly_loss(code: Code, churn: Churn, nbytes: int) -> float:
    """The chance that a file is lost in a year."""
    unusable = 1 - (1 - LIARS) * math.exp(-(churn.silent_days + REPAIR_DAYS) / churn.mean_life_days)
    left = code.repair_at
    too_few = sum(
        math.comb(left, usable) * (1 - unusable) ** usable * unusable ** (left - usable)
        for usable in range(code.needed)
    )
    days_between_repairs = churn.mean_life_days * sum(1 / count for count in range(left + 1, code.chunks + 1))
    stripes = max(1, math.ceil(nbytes / (code.needed * CHUNK_BYTES)))
    return -math.expm1(-too_few * stripes * 365 / days_between_repairs)


def lazy_code(needed: int, chunks: int) -> Code:
    """A sixth of the chunks may go before a repair, which fetches as much for one chunk as for many."""
    return Code(needed, chunks, chunks - max(1, chunks // 6))


def choose_code(users: int, churn: Churn, durability: float, nbytes: int) -> Code:
    """The least overhead that is durable enough. A fleet of some size keeps a fifth free for repairs."""
    chunks = min(MAX_CHUNKS, users, max(_SMALL_FLEET, users * 4 // 5))
    codes = [lazy_code(needed, chunks) for needed in range(lazy_code(1, chunks).repair_at, 0, -1)]
    for code in codes:
        if yearly_loss(code, churn, nbytes) <= 1 - durability:
            return code
    have = f"{users} user{' has a host' if users == 1 else 's have hosts'} that can keep chunks"
    best = 1 - yearly_loss(codes[-1], churn, nbytes) if codes else 0.0
    if best < 0.01:
        raise MusterdError(f"only {have}, which is too few for an archive; wait for more")
    digits = 1 - math.floor(math.log10(1 - best))
    raise MusterdError(
        f"only {have}, too few for a durability of {durability:.12g}; wait for more, "
        f"or ask for --durability {math.floor(best * 10**digits) / 10**digits:.12g}"
    )
