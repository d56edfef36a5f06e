"""Encodes a job's needs as one key, whose order lets a search skip the jobs that a host cannot run.

The key is in Z-order: the first bit of each need, then the second of each, and so on. So the keys that share
a prefix form a box, and the prefix itself is the easiest corner of that box.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from musterd.model.jobs import JobSpec


class Amounts(NamedTuple):
    memory: float
    disk: float
    bandwidth: float
    fpops: float
    walltime: float
    deadline: float


_COUNT = len(Amounts._fields)
_BITS = 64 * _COUNT
_FLOATS, _INTEGERS = struct.Struct(f">{_COUNT}d"), struct.Struct(f">{_COUNT}Q")
_INFINITY = 0x7FF << 52


def needs_key(spec: JobSpec) -> bytes:
    """Keys are stored, so a change to their form needs a migration."""
    amounts = spec.memory, spec.disk, spec.bandwidth, spec.fpops, spec.walltime or math.inf, spec.deadline
    # The bits of positive floats sort as the floats do. A later deadline is easier, so it counts down.
    *others, deadline = _INTEGERS.unpack(_FLOATS.pack(*map(abs, amounts)))
    digits = bytearray(_BITS)
    for n, bits in enumerate((*others, _INFINITY - deadline)):
        digits[n::_COUNT] = f"{bits:064b}".encode()
    return _as_key(int(digits, 2))


def next_fitting(key: bytes, fits: Callable[[Amounts], bool]) -> bytes | None:
    """`key` if it fits. Otherwise the end of the largest box around it in which nothing does, if it has one.

    Whatever is easier than something that `fits` must fit too.
    """
    number = int.from_bytes(key.ljust(_BITS // 8, b"\0"))
    if fits(_amounts(number)):
        return key
    free_bits = bisect_left(range(_BITS + 1), True, key=lambda n: fits(_amounts(number >> n << n))) - 1
    end = (number >> free_bits) + 1 << free_bits
    return None if end >> _BITS else _as_key(end)


def _as_key(number: int) -> bytes:
    return number.to_bytes(_BITS // 8).rstrip(b"\0")


def _amounts(number: int) -> Amounts:
    digits = f"{number:0{_BITS}b}"
    *others, deadline = (int(digits[n::_COUNT], 2) for n in range(_COUNT))
    return Amounts(*_FLOATS.unpack(_INTEGERS.pack(*others, _INFINITY - deadline)))
