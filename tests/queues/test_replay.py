import gzip

import pytest

from musterd.errors import MusterdError
from musterd.queues.calendar import Window
from musterd.synthetic.replay import Replay, summarise
from musterd.synthetic.swf import read_trace
from tests.queues.cycles import policy
from tests.support.commands import Cli


def row(number, submitted, run_time, cpus, *, asked_cpus=-1, asked_time=-1, user=1):
    fields = [number, submitted, -1, run_time, cpus, -1, -1, asked_cpus, asked_time, -1, 1, user, *[-1] * 6]
    return " ".join(map(str, fields)) + "\n"


TRACE = "; MaxProcs: 4\n\n" + "".join(
    [
        row(1, 0, 100, 3),
        row(2, 10, 50, 4, user=2),
        row(3, 20, 200, -1, asked_cpus=1),
        row(4, 21, -1, 1),
        row(5, 22, 10, -1),
        row(6, 30, 0, 1),
        row(7, 400, 10, 5),
        row(8, 400, 10, 1),
    ]
)


def replay(tmp_path, text, cpus, chosen):
    (tmp_path / "trace.swf").write_text(text)
    result = Replay(read_trace(tmp_path / "trace.swf"), cpus, chosen)
    result.run()
    return result


def starts(result):
    return {result.trace.jobs[index].number: start for index, start in result.starts.items()}


def test_the_command_replays_a_gzipped_trace_without_a_project(tmp_path):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(TRACE.encode()))
    flags = ["--cpus", 4, "--set", "strict_fifo=true", "--starts", tmp_path / "starts.csv"]
    summary = Cli(tmp_path).json("simulate", "--swf", tmp_path / "trace.gz", *flags)
    assert (tmp_path / "starts.csv").read_text() == "job,start\n1,0\n2,100\n3,150\n6,150\n8,400\n"
    assert [summary[name] for name in ("jobs", "skipped", "started", "failed")] == [6, 2, 5, 1]
    assert (summary["mean_wait"], summary["max_wait"]) == ((90 + 130 + 120) / 5, 130)
    assert summary["mean_slowdown"] == pytest.approx((1 + 140 / 50 + 330 / 200 + 12 + 1) / 5)
    assert summary["utilisation"] == pytest.approx(710 / (4 * 410))
    assert [(each["owner"], round(each["used"] * 710)) for each in summary["shares"]] == [
        ("1", 510),
        ("2", 200),
    ]


def test_policies_stand_side_by_side_and_backfill_needs_no_other_setting(tmp_path):
    (tmp_path / "trace").write_text(TRACE)
    cli, command = Cli(tmp_path), ("simulate", "--swf", tmp_path / "trace", "--cpus", 4)
    compared = cli.json(*command, "--compare", "backfill=false,true")
    assert compared == [
        {"settings": [setting], **cli.json(*command, "--set", setting)}
        for setting in ("backfill=false", "backfill=true")
    ]
    lines = [line.split() for line in cli(*command, "--compare", "backfill=false,true").stdout.splitlines()]
    assert lines[2] == ["backfill", "false", "true"]
    assert ["longest", "wait", "(s)", "210", "130"] in lines


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--compare backfill=false,true", "--swf needs --cpus"),
        ("--cpus 4 --jobs 5", "--jobs is for a fleet"),
        ("--cpus 4 --compare backfill=false,true --starts out.csv", "--starts is for one replay"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, flags, message):
    assert message in Cli(tmp_path).refused("simulate", "--swf", "trace", *flags.split())


def test_without_strict_order_small_jobs_pass_until_a_large_one_starves(tmp_path):
    assert starts(replay(tmp_path, TRACE, 4, policy())) == {1: 0, 2: 220, 3: 20, 6: 100, 8: 400}
    helping = policy("help_starving_jobs true; max_starve 5")
    assert starts(replay(tmp_path, TRACE, 4, helping)) == {1: 0, 2: 100, 3: 150, 6: 150, 8: 400}


def test_sorting_goes_by_the_requested_time_and_fair_share_by_the_time_used(tmp_path):
    text = row(1, 0, 100, 1) + row(2, 1, 10, 1) + row(3, 2, 5, 1, asked_time=20, user=2)
    assert starts(replay(tmp_path, text, 1, policy("sort_by shortest_job_first"))) == {1: 0, 2: 100, 3: 110}
    assert starts(replay(tmp_path, text, 1, policy("fair_share true; unknown_shares 1"))) == {
        1: 0,
        3: 100,
        2: 105,
    }


def test_jobs_wait_out_dedicated_time_and_a_limit_of_0_is_reported(tmp_path):
    assert starts(replay(tmp_path, row(1, 0, 100, 1), 1, policy(windows=[Window(50, 80)]))) == {1: 80}
    assert summarise(replay(tmp_path, row(1, 0, 100, 1), 1, policy("", "max_running=0"))).never_started == 1


@pytest.mark.parametrize("oddity", ["nan", "N/A", "1.8446744073709552e19", "-9223372036854775808", "3,5"])
def test_a_column_that_a_replay_can_do_without_never_stops_it(tmp_path, oddity):
    clean = row(1, 5, 100, 2).split()
    needed = (0, 1, 3, 4, 11)
    odd = [word if column in needed else oddity for column, word in enumerate(clean)]
    skipped = row(2, -1, 5, 1) + row(3, oddity, -1, oddity)
    traces = []
    for words in clean, odd, odd[:12]:
        (tmp_path / "trace").write_text(" ".join(words) + "\n" + skipped)
        traces.append(read_trace(tmp_path / "trace"))
    assert traces[0] == traces[1] == traces[2]
    assert (len(traces[0].jobs), traces[0].skipped) == (1, 2)


def test_a_job_keeps_whatever_name_the_trace_gives_it(tmp_path):
    assert starts(replay(tmp_path, row("17[2]", 0, 9, 1) + row(10**15, 1, 9, 1), 1, policy())) == {
        "17[2]": 0,
        10**15: 9,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"; only a header\n", "has no job"),
        (b"\n1,0,-1,10,1\n", ":2: a job has 18 numbers"),
        (row(1, 0, "nan", 1).encode(), ":1: 'nan' is not a number"),
        (gzip.compress(TRACE.encode())[:-20], "damaged gzip"),
    ],
)
def test_a_bad_trace_is_refused(tmp_path, content, message):
    (tmp_path / "trace").write_bytes(content)
    with pytest.raises(MusterdError, match=message):
        read_trace(tmp_path / "trace")
