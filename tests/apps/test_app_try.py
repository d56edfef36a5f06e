import re
from pathlib import Path

import pytest

from musterd.apps import trial
from musterd.boinc.version_folders import this_platform
from musterd.errors import MusterdError
from musterd.launcher.local import LocalResult


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def script(text):
    return write("run.sh", f"#!/bin/sh\n{text}\n")


async def test_a_job_runs_with_all_that_its_version_was_given(musterd, project, connection):
    program = script(
        'printf "%s|" "$@" "$MODE"; cat table in.txt data/a; echo careful >&2\n'
        "seq 100 > frame_1.txt; head -c 9 /dev/zero > frame_2.txt"
    )
    flags = ["--file", write("table", "t"), "--env", "MODE=a b", "--output=stdout", "--output=frame_*"]
    await musterd("app", "add", "sim", program, *flags)
    write("data/a", "\x1b[2J")
    shown = await musterd(
        "app", "try", "sim", write("x/in.txt", "i"), "data", "--args", "'x y' z", "--keep=k"
    )
    assert "    x y|z|a b|ti\\x1b[2J\n" in shown.out and "Standard error\n    careful\n" in shown.out
    assert "    10\n    ...\nOutput frame_2.txt, 9 bytes\nStandard" in shown.out
    assert Path("k/frame_2.txt").read_bytes() == bytes(9)
    assert not list(project.files_folder.glob("incoming/*")) and not await connection.fetch("TABLE job")
    await musterd("submit", "sim", *re.search("with: (.*)", shown.out)[1].split())
    assert "exists already" in await musterd.refused("app", "try", "sim", "--keep=k")


async def test_time_and_memory_are_the_programs(musterd):
    work = "b = b'x' * 150 * 2**20\nimport time\nwhile time.process_time() < 0.5: pass"
    await musterd("app", "add", "sim", write("run.py", f"#!/usr/bin/env python3\n{work}\n"))
    shown = (await musterd("app", "try", "sim")).out
    cpu, peak, asked = re.search(r"and (\S+) s of CPU.*: (\d+) MB.*--memory (\d+)MB", shown, re.S).groups()
    assert 0.5 <= float(cpu) < 3 and 150 <= int(peak) < 200 and int(asked) >= 225


@pytest.mark.parametrize(
    ("elapsed", "cpu_time", "ncpus", "fpops"), [(0.01, 0, 1, 4e9), (100, 2, 1, 4e11), (101, 350, 4, 1.7e12)]
)
def test_the_estimate_covers_the_whole_run(elapsed, cpu_time, ncpus, fpops):
    result = LocalResult(
        exit_status=0, failure="", stderr="", outputs={}, elapsed=elapsed, cpu_time=cpu_time, peak_memory=0
    )
    assert trial.suggested_fpops(result, ncpus) == fpops


async def test_a_failure_is_shown_with_its_cause(musterd, capsys):
    await musterd("app", "add", "sim", script('echo oops >&2; eval "$1"'), "--output", "out/traj.csv")
    for flags, cause in [
        (["--args", "true"], "out/traj.csv"),
        (["--args", "'exit 7'"], "7"),
        (["--args", "'sleep 60'", "--walltime", "1"], "time"),
    ]:
        assert re.match(f"the job failed: .*{cause}", await musterd.refused("app", "try", "sim", *flags))
        assert "    oops" in capsys.readouterr().out


async def test_the_newest_version_runs_unless_another_is_named(musterd, monkeypatch):
    monkeypatch.setattr(trial.os, "cpu_count", lambda: 6)
    for text, flags in ("first", []), ("second", []), ("$OMP_NUM_THREADS", ["--plan-class=mt"]), ("bad", []):
        await musterd("app", "add", "sim", script(f"echo {text}"), "--output=stdout", *flags)
    await musterd("app", "set-version", "sim", "1.02", "--deprecated")
    for flags, text in ([], "second"), (["--version=1.00"], "first"), (["--plan-class=mt"], "6"):
        assert f"    {text}\n" in (await musterd("app", "try", "sim", *flags)).out


async def test_what_could_not_be_submitted_or_run_here_is_refused(musterd):
    await musterd("app", "add", "sim", script("true"))
    await musterd("app", "add", "native", native := write("native", "API_VERSION_8.2.1\0"))
    await musterd("app", "add", "foreign", native, "--platform", "powerpc-apple-darwin")
    for arguments, message in [
        (["sim", "--args", "''"], "an empty argument"),
        (["sim", "run.sh"], "a file of the app itself"),
        (["sim", write("a/in", "1"), write("b/in", "2")], "'in'"),
        (["sim", "--output", "../x"], "relative path"),
        (["sim", "--version", "2.0"], "has no version 2.00"),
        (["native"], "built on the BOINC API"),
        (["foreign"], f"no version for this machine, {this_platform()}"),
    ]:
        with pytest.raises(MusterdError, match=message):
            await musterd("app", "try", *arguments)


@pytest.mark.parametrize("start", ["", "\ufeff", "#!/bin/sh\r\n"])
async def test_scripts_that_were_saved_on_windows_run(musterd, start):
    Path("main.sh").write_bytes(f"{start}./helper.sh\r\ncat table > copy\r\n".encode())
    Path("helper.sh").write_bytes(b"#!/bin/sh\r\necho helped > out\r\n")
    Path("table").write_bytes(b"#! a\r\n")
    await musterd("app", "add", "crlf", "main.sh", "--file", "helper.sh", "--file", "table")
    await musterd("app", "try", "crlf", "--output", "out", "--output", "copy", "--keep", "kept")
    assert Path("kept/out").read_bytes() == b"helped\n"
    assert Path("kept/copy").read_bytes() == b"#! a\r\n"


async def test_an_output_that_the_server_would_refuse_is_named(musterd):
    Path("odd.sh").write_text("mkdir logs; touch 'logs/a\\b'\n")
    await musterd("app", "add", "odd", "odd.sh", "--output", "logs/")
    assert "the job failed: its output logs/ holds" in await musterd.refused("app", "try", "odd")
