"""What `--validator numeric` takes for the same answer."""

import random

import pytest

from musterd.model.task_result import TaskResult
from musterd.validation.comparisons import same_outputs

MEGABYTE = 2**20


@pytest.fixture
def agree(tmp_path):
    def compare(one, other, tolerances=(1e-6, 1e-9)):
        results = []
        for number, content in enumerate((one, other)):
            (path := tmp_path / str(number)).write_text(content)
            files = {"out": str(path)}
            results.append(TaskResult(job_id=1, job_name="j", batch_id=1, args="", state="", files=files))
        verdict = same_outputs(*results, (), tolerances)
        assert same_outputs(*reversed(results), (), tolerances) == verdict
        return verdict

    return compare


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1.00000001eV", "1.00000002eV"),
        ("1.00000001e-3eV", "0.001 eV"),
        ("5eV", "5.00000001eV"),
        ("X>1.00000001", "X>1.00000002"),
        ("x<=-1.00000001", "x <= -1"),
        ("$1.00000001 50.0000001% 2.00000001µm ±.100000001", "$1.0 50% 2µm ±0.1"),
        ("<e>9.80000001m/s2</e>", "<e>9.8m/s2</e>"),
        ("1.00000001+2.00000001i", "1.0+2.0i"),
        ("1.00000001-2.00000001|'3.00000001'", "1.0 -2.0|'3.0'"),
        ("It is 1.00000001.", "It is 1.0."),
        ("1.00000001..2.00000001", "1..2"),
        ("1.00000001D+00 1.d3 1d-2 1E3", "1 1000 0.01 1000"),
        ("100000001e-8", "1"),
        ("+7 007 -0 7.", "7 7 0 7"),
        ("2", "1.99999999"),
        ("nan -nan(ind) +Inf -infinity", "NaN nan inf -INF"),
        ("1.00000001e400", "1e400"),
        ("run7 9f86d081884c7d65 1.00000001", "run7 9f86d081884c7d65 1"),
    ],
)
def test_these_agree(agree, one, other):
    assert agree(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1000000007", "1000000009"),
        ("n=-1000000007ms", "n=-1000000009ms"),
        ("It is 1000000007.", "It is 1000000009."),
        ("9007199254740992", "9007199254740993"),
        ("1.0eV", "1.0keV"),
        ("X>1.0", "X<1.0"),
        ("-1.0", "1.0"),
        ("1e400", "1e500"),
        ("1e400", "inf"),
        ("1.0e99999999999999999999", "2.0e99999999999999999999"),
        ("inf", "-inf"),
        ("nan", "inf"),
        ("nano", "NaNo"),
        ("1_000", "1000"),
        ("run1000000007", "run1000000009"),
        ("id007", "id7"),
        ("v1.10", "v1.1"),
        ("1.10.2", "1.1.2"),
        ("12345678e1", "12345679e1"),
        ("12345678d1ab", "12345679d1ab"),
        ("0e462097431906509019562988736854", "0e830400451993494058024219903391"),
        ("1d5", "1e5"),
        ("0x1.00000001p0", "0x1.00000002p0"),
        ("00000000-0e11-4000-8000-000000000000", "00000000-0e12-4000-8000-000000000000"),
    ],
)
def test_these_differ(agree, one, other):
    assert not agree(one, other)


@pytest.mark.parametrize("digits", [400, 5000, MEGABYTE - 1, MEGABYTE + 1, 2 * MEGABYTE + 5])
def test_whole_numbers_of_any_length_are_exact(agree, digits):
    number = "7" * digits
    assert agree(f"{number}1 1.0", f"   {number}1 1.00000001")
    assert not agree(f"{number}1", f"{number}2")
    assert not agree(f"1{number}", f"2{number}")


def test_no_tolerance_loosens_whole_numbers_and_none_rounds_decimals(agree):
    assert not agree("100", "101", (0.5, 5))
    assert agree("100", "101.0", (0, 1))
    assert not agree("0.10000000000000000001", "0.10000000000000000002", (0, 0))
    assert not agree("1e-400", "2e-400", (1e-6, 0))


@pytest.mark.slow
def test_a_long_line_is_read_alike_wherever_its_chunks_end(agree):
    padding = "#" * (MEGABYTE - 12)
    for shift in range(0, 14, 4):
        assert agree(f"{padding}{' ' * shift}-1.00000001e+5eV", f"{padding}-100000eV")


def test_any_text_gets_a_verdict(agree):
    rng = random.Random(3)
    pieces = ["0", "1", "12345678", ".", "e", "D", "-", "+", "nan", "inf", "(ind)", "x", "_", " ", "é"]
    for _ in range(500):
        one, other = ("".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(2))
        assert agree(one, f" {one}\n")
        assert not agree(f"{one} 1", f"{other} 2")
