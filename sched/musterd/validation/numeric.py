"""Reads text as words and numbers, and compares two of them within a tolerance."""

import decimal
import hashlib
import re
import string
from collections.abc import Iterable, Iterator
from decimal import Decimal
from operator import itemgetter

LONGEST_RUN = 2**20
"""A longer run of characters without a separator is not split into tokens, but compared exactly."""

_RUN_BYTES = (string.ascii_letters + string.digits + "_.+-()").encode()
_NUMBER = rb"""[-+]?(?:
      (?: \d++\.\d*+ | \.\d++ ) [ed][-+]?\d{1,9}(?!\d)
    | \d++ (?: [ed][-+] | e ) \d{1,4}(?!\d)
    | \d*+\.\d++
    | \d++ (?:\.(?!\.))?
    | (?: inf(?:inity)? | nan(?:\((?:ind|snan)\))? ) (?!\w)
)"""
_TOKEN = re.compile(
    rb"""
      \d++ (?:\.\d++){2,}                                     # a version, an address or a date
    | 0x[\w.]++
    | [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}           # a UUID
    | (?=\d++[a-f]) [0-9a-f]{7,}+ (?!\w|(?<=\d[ed])[-+]\d)    # a digest
    | (?P<number>"""
    + _NUMBER
    + rb""")
    | [a-z_]\w*+ (?:(?<=\d)\.\d\w*+)*                         # a name, with any digits in it
    | \.\.++
    | \S
    """,
    re.VERBOSE | re.IGNORECASE,
)
_IS_WHOLE = re.compile(rb"[-+]?\d++\.?")
_ARITHMETIC = decimal.Context(prec=50, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def tokens(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """They are the same wherever the chunks end, provided that no chunk exceeds `LONGEST_RUN`."""
    run, digest = b"", None
    for chunk in _ending_in_space(chunks):
        rest = chunk.lstrip(_RUN_BYTES)
        run += chunk[: len(chunk) - len(rest)]
        if digest or len(run) > LONGEST_RUN:
            digest = digest or hashlib.sha256()
            digest.update(run)
            run = b""
        if rest:
            if digest:
                yield b"sha256 " + digest.digest()
            whole = rest.rstrip(_RUN_BYTES)
            yield from map(itemgetter(0), _TOKEN.finditer(run + whole))
            run, digest = rest[len(whole) :], None


def _ending_in_space(chunks: Iterable[bytes]) -> Iterator[bytes]:
    yield from chunks
    yield b" "


def _is_number(token: bytes) -> bool:
    match = _TOKEN.fullmatch(token)
    return bool(match and match["number"])


def _value(number: bytes) -> Decimal:
    """Floats would round long numbers, and make all very large ones infinite."""
    return Decimal(number.partition(b"(")[0].decode().lower().replace("d", "e"))  # Fortran writes 1.0D+3


def are_close(one: bytes, other: bytes, relative: Decimal, absolute: Decimal) -> bool:
    """Whether two tokens are numbers that agree. Two whole numbers must be equal."""
    if not (_is_number(one) and _is_number(other)):
        return False
    x, y = _value(one), _value(other)
    if x.is_nan() or y.is_nan():
        return x.is_nan() and y.is_nan()
    if x.is_infinite() or y.is_infinite() or (_IS_WHOLE.fullmatch(one) and _IS_WHOLE.fullmatch(other)):
        return x == y
    larger = max(x.copy_abs(), y.copy_abs())
    return _ARITHMETIC.subtract(x, y).copy_abs() <= max(_ARITHMETIC.multiply(relative, larger), absolute)
