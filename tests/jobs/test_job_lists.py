import io

import pytest

from musterd.errors import MusterdError
from musterd.jobs.job_lists import read_job_list
from musterd.model.submission import JobEntry
from musterd.settings.units import parse_duration, parse_number, parse_size

JOBS = [
    JobEntry(name="a", args='-x 1,2 "é b"', inputs={"In.dat": "a.dat"}, fpops=1.5e12, memory=2e6),
    JobEntry(name="b", args="-y;", inputs={"In.dat": "b.dat"}, fpops=2e9),
]
SAVED = {
    "clean": 'name,args,input:In.dat,fpops,memory\na,"-x 1,2 ""é b""",a.dat,1.5e12,2e6\nb,-y;,b.dat,2e9,\n',
    "european spreadsheet": (
        "\ufeffsep=;\r\nJobs of May;;;;;\r\n;;;;;\r\n;Name;ARGS;Input: In.dat;Fpops;Memory\r\n"
        ';a;"-x 1,2 ""é b""";a.dat;1,50E+12;2.000.000\r\n;;;;;\r\n'
        ';b;"-y;";b.dat;2\u00a0000\u00a0000\u00a0000;\r\n'
    ),
    "tabs and old line ends": (
        "fpops\tJob name\targuments\tmemory\tfile:In.dat\r"
        '1.5e12\ta\t-x 1,2 "é b"\t2000000 b\ta.dat\r2e9\tb\t-y;\t\tb.dat'
    ),
    "typed with spaces": (
        "\nname, args, input:In.dat, fpops, memory, Notes\n"
        'a, "-x 1,2 ""é b""", a.dat , 1.5e12, "2,000,000", again\n\n'
        "b, -y;, b.dat, 2e9\n"
    ),
    "json lines with a table's cells": (
        '{"Name": "a", "args": "-x 1,2 \\"é b\\"", "input:In.dat": "a.dat", "fpops": "1.5e12",'
        ' "memory": "1953.125KB", "notes": ["any", 1]}\n'
        '{"name": "b", "arguments": "-y;", "input:In.dat": "b.dat", "fpops": "2,000,000,000", "memory": ""}'
    ),
    "json lines": (
        '\ufeff{"name": "a", "args": "-x 1,2 \\"é b\\"", "inputs": {"In.dat": "a.dat"}, "fpops": 1.5e12,'
        ' "memory": 2000000}\r\n\r\n{"name": "b", "args": "-y;", "inputs": {"In.dat": "b.dat"}, "fpops": 2e9}'
    ),
}


def read(text, encoding="utf-8"):
    return [entry for _, entry in read_job_list(io.BytesIO(text.encode(encoding)), "list")]


@pytest.mark.parametrize("way", SAVED)
def test_a_list_gives_the_same_jobs_however_it_was_saved(way):
    assert read(SAVED[way]) == JOBS


@pytest.mark.parametrize("way", ["clean", "json lines with a table's cells"])
def test_a_list_may_be_pasted_with_its_fence_and_a_comment(way):
    assert read(f"```text\n# for May\n{SAVED[way]}\n```\n") == JOBS


def test_a_null_is_an_empty_cell():
    assert read('{"name": null, "args": null, "inputs": null, "quorum": 2.0}') == [JobEntry(quorum=2)]


def test_a_lone_column_is_not_split():
    assert [job.args for job in read('args\n-x 1,2;3\n"-y 4,5"\n')] == ["-x 1,2;3", "-y 4,5"]


def test_inputs_keep_their_own_names_unless_the_heading_gives_one():
    assert read("input,file 2\nd/a,b\n")[0].inputs == {"a": "d/a", "b": "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("a,1\nb,2\n", "has no header"),
        ("name,args\n\n", "lists no jobs"),
        ("name,prority\na,1\n", "line 1: the column 'prority' is unknown; did you mean 'priority'"),
        ("name,args,fpops\na,1,5\nTotal,,5\n", "line 3: this looks like a row of totals"),
        ("name,args,Name\n", "two columns for name"),
        ("name,args\na,1,2\n", "line 2: '2' is under no heading"),
        ('name,args\na,"x\ny"\nb,"open\n', "line 4: unexpected end of data"),
        ("name;memory\n\na;1.500\n", "line 3: memory: '1.500' can be read in two ways: write 1500 or 1.5000"),
        ("name,quorum\na,1.5\n", "line 2: quorum: '1.5' is not a whole number"),
        ('{"name": "a"}\n{"nmae": "b"}\n', "line 2: the field 'nmae' is unknown; did you mean 'name'"),
        ('{"credit": NaN}', "line 1: .* write null for NaN"),
        ('{"version": 1.10}', "line 1: Expected `str \\| null`, got `float`"),
        ('fpops,credit,memory\n"2,000,000","0,5","3,600"\n', "'3,600' can be read in two ways"),
        ('[\n{"name": "a"}]', "line 1: JSON Lines has one whole object on each line"),
        ('{"args": ' + "[" * 100_000 + "}", "line 1: "),
        ("name\n" + "x" * 2_000_000, "line 2: a line may have at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_list_is_refused_with_its_line(text, message):
    with pytest.raises(MusterdError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_the_encoding_makes_no_difference(encoding):
    assert read(SAVED["clean"], encoding) == JOBS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_long_list_may_have_its_first_accent_at_the_end(encoding):
    jobs = read("args\r\n" + f"{'x' * 98}\r\n" * 3000 + "café\r\n", encoding)
    assert [job.args for job in jobs] == ["x" * 98] * 3000 + ["café"]


@pytest.mark.parametrize(
    ("cell", "other", "seconds"),
    [
        ("3,600", "200,000,000", 3600),
        ("3.600", "200.000.000", 3600),
        ("3,600", "2,00,00,000", 3600),
        ("1,500h", "200.000.000", 5400),
        ("3.600", "1,50E+12", 3600),
        ("1.500 min", "1,234.5", 90),
    ],
)
def test_other_numbers_show_how_digits_are_grouped(cell, other, seconds):
    first, second = read(f"args;deadline;fpops\n{cell};{cell};\n;;{other}\n")
    assert (first.deadline, first.args, second.fpops) == (seconds, cell, parse_number(other))


@pytest.mark.parametrize("label", ["Summe", "Total:", "Grand Total", "Total général", "Итого", "合計"])
def test_a_row_of_totals_is_no_job(label):
    jobs = read(f"name,args,fpops\na,-x,1.234E+12\nb,-y,2E+12\n{label},,3.23E+12\n")
    assert [job.name for job in jobs] == ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "name,args,fpops\na,-x,1e9\nb,-y,2e9\nSamtals,,3e9",
        "name,args,fpops\na,-x,1e9\nb,-y,2e9\n,,3e9",
        "name,fpops\na,1e9\nb,2e9\nSamtals,3e9",
        "name,args\na,10\nb,20\nc,40\nSamtals,70",
        "name,args\na,10\nb,20\nSumme,30",
        "args,fpops\n-x,1e9\n-y,2e9\nSumme,3e9",
        "name,args\na,-x\nb,-y\nSumme,",
    ],
)
def test_what_may_be_a_row_of_totals_is_refused(text):
    with pytest.raises(MusterdError, match=f"line {len(text.splitlines())}: this looks like a row of totals"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "name,args\nsmall,1\nmedium,2\nlarge,3",
        "name,priority\na,1\nb,2\nc,3",
        "name,args,memory\nmin,-a,1GB\nmax,-b,1GB\nsum,-c,2GB",
        "name,args,memory\nfast,-a,1GB\nslow,-b,1GB\nbaseline,,1GB",
        "args\nmin\nmax\nsum",
    ],
)
def test_jobs_that_resemble_totals_are_jobs(text):
    assert len(read(text)) == 3


def test_amounts():
    numbers = ("0.125", "0,125", "1,234.5", "1.234,5", "1'234", "-3", "1E+3")
    assert list(map(parse_number, numbers)) == [0.125, 0.125, 1234.5, 1234.5, 1234, -3, 1000]
    assert list(map(parse_size, ("5", "1e3", "2k", "1.5 GB", "1MiB"))) == [5, 1000, 2048, 1.5 * 2**30, 2**20]
    assert list(map(parse_duration, ("5", "90m", "2 h", "1d", "1:00:30"))) == [5, 5400, 7200, 86400, 3630]
