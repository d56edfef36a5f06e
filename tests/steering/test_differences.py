"""Finding where two outputs differ."""

import gzip
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from musterd.files.outputs import ValidatedOutput
from musterd.files.store import OutputKey
from musterd.results.delivery import NamedOutput
from musterd.steering import replicas

CLOSE = Decimal("1e-3"), Decimal(0)


def compare(a, b, packed=False, tolerances=None):
    rows = {OutputKey(1, replica, 0, "row-0"): content for replica, content in enumerate((a, b))}
    named = [NamedOutput("out", ValidatedOutput(key, len(content), "")) for key, content in rows.items()]
    found = replicas._compare(None, rows, *named, packed, tolerances)
    return found and (found.where, found.excerpts)


@settings(derandomize=True, max_examples=60)
@given(st.sampled_from([0, 1, 4095, 4096, 9000]), st.binary(max_size=4), st.binary(max_size=4))
def test_the_first_byte_that_differs(length, one, other):
    a, b = b"x" * length + one, b"x" * length + other
    first = next((at for at in range(max(len(a), len(b))) if a[at : at + 1] != b[at : at + 1]), None)
    assert compare(a, b) is None if first is None else compare(a, b)[0].endswith(f"byte {first + 1:,}")


@pytest.mark.parametrize(
    ("a", "b", "options", "found"),
    [
        (b"a\r\n", b"a\n", {}, ("line 1, byte 2", ("a\r\n", "a\n"))),
        (b"\xff\x00", b"\xff", {}, ("line 1, byte 2", ("\\xff\x00", "\\xff"))),
        (
            b"1.0\n2.0 3.0",
            b"1.00001\n2.0 4.0",
            {"tolerances": CLOSE},
            ("line 2, byte 9", ("2.0 3.0", "2.0 4.0")),
        ),
        (b"1.0\n", b"1.00001\n", {"tolerances": CLOSE}, None),
        (gzip.compress(b"a", mtime=1), gzip.compress(b"a", mtime=2), {"packed": True}, None),
        (
            gzip.compress(b"ab", mtime=0),
            gzip.compress(b"ac", mtime=0),
            {"packed": True},
            ("line 1, byte 2", ("ab", "ac")),
        ),
        (gzip.compress(b"a", mtime=0), b"junk", {"packed": True}, ("that of replica 1 cannot be read", None)),
    ],
)
def test_examples(a, b, options, found):
    assert compare(a, b, **options) == found


def test_the_search_is_bounded(monkeypatch):
    monkeypatch.setattr(replicas, "SEARCHED_BYTES", 100)
    a, b = (gzip.compress(bytes(10**6) + end) for end in (b"a", b"b"))
    assert compare(a, b, packed=True)[0].startswith("not in the first 100 bytes")
