import io

import pytest

from musterd.errors import MusterdError
from musterd.protocol.amounts import parse_bytes, parse_number, parse_seconds
from musterd.protocol.job_lists import read_job_list
from musterd.protocol.submission import JobEntry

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
    "json lines": (
        '\ufeff{"name": "a", "args": "-x 1,2 \\"é b\\"", "inputs": {"In.dat": "a.dat"}, "fpops": 1.5e12,'
        ' "memory": 2000000}\r\n\r\n{"name": "b", "args": "-y;", "inputs": {"In.dat": "b.dat"}, "fpops": 2e9}'
    ),
}


def read(text, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(text.encode(encoding)), "utf-8-sig", newline="")
    return [entry for _, entry in read_job_list(file, "list")]


@pytest.mark.parametrize("way", SAVED)
def test_a_list_gives_the_same_jobs_however_it_was_saved(way):
    assert read(SAVED[way]) == JOBS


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
        ('{"name": "a"}\n{"nmae": "b"}\n', "line 2: Object contains unknown field `nmae`"),
        ('[\n{"name": "a"}]', "line 1: JSON Lines has one whole object on each line"),
        ('{"args": ' + "[" * 100_000 + "}", "line 1: "),
        ("name\n" + "x" * 2_000_000, "line 2: a line may have at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_list_is_refused_with_its_line(text, message):
    with pytest.raises(MusterdError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_remedy(encoding):
    with pytest.raises(MusterdError, match="save it as UTF-8"):
        read(SAVED["clean"], encoding)


def test_amounts():
    numbers = ("0.125", "0,125", "1,234.5", "1.234,5", "1'234", "-3", "1E+3")
    assert list(map(parse_number, numbers)) == [0.125, 0.125, 1234.5, 1234.5, 1234, -3, 1000]
    assert list(map(parse_bytes, ("5", "1e3", "2k", "1.5 GB", "1MiB"))) == [5, 1000, 2048, 1.5 * 2**30, 2**20]
    assert list(map(parse_seconds, ("5", "90m", "2 h", "1d", "1:00:30"))) == [5, 5400, 7200, 86400, 3630]
