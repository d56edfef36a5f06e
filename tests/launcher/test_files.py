"""What the launcher gives a program, and what it returns."""

import io
import random
import tarfile

import pytest

from musterd.model.archives import belongs, members
from musterd.model.jobs import ARCHIVE_SUFFIX, OutputFile
from musterd.model.launcher import Failure
from tests.support.slot import ACCOUNT_KEY

LONG = "é" * 90


def test_a_stdout_file_that_the_program_wrote_is_kept(slot):
    slot.outputs = ["stdout", "stdout.txt", "stderr.txt"]
    outputs = slot.write("echo printed; echo written > stdout.txt; echo oops >&2").run()
    assert outputs == {"stdout": "printed\n", "stdout.txt": "written\n", "stderr.txt": "oops\n"}


def test_an_input_is_not_returned_as_standard_output(slot):
    slot.add_input("stdout", "earlier\n")
    assert slot.write("tr a-z A-Z < stdout").run() == {"stdout": "EARLIER\n"}


@pytest.mark.parametrize(
    ("output", "script", "fault"),
    [
        ("out/traj.csv", "mkdir out", "out/traj.csv is missing"),
        ("frame_*.png", "touch frame.png", "frame_*.png is missing"),
        ("out/", "touch out", "out/ is missing"),
        ("out", "mkdir out", "out is a folder, so name it out/"),
        ("out", "mkfifo out", "out is not a plain file"),
        ("out", "seq 2000 > out", "out has more than the limit of 5000 bytes"),
        ("*", "seq 1000 | tee a > b", "* has more than the limit of 5000 bytes"),
        ("out", "ln -s ../init_data.xml out", "out is a link that leaves the task's folder"),
        ("d/init_data.xml", "ln -s .. d", "d/init_data.xml is a link that leaves the task's folder"),
        ("d/", "mkdir d; ln -s ../../init_data.xml d/a", "d/a is a link that leaves the task's folder"),
        ("out", "cp ../init_data.xml out", "out holds the volunteer's account key"),
        ("stdout", "cat ../init_data.xml", "stdout holds the volunteer's account key"),
        ("*.xml", "cp ../init_data.xml a.xml", "a.xml holds the volunteer's account key"),
    ],
)
def test_a_faulty_output_is_named_and_nothing_is_returned(slot, output, script, fault):
    slot.outputs = ["first", OutputFile(open_name=output, max_nbytes=5000)]
    assert slot.write(f"touch first; {script}").run() == Failure(0, f"its output {fault}")


def test_the_account_key_is_found_across_reads(slot):
    failure = slot.write(f"head -c {2**16 - 10} /dev/zero; echo {ACCOUNT_KEY}").run()
    assert "account key" in failure.reason


@pytest.mark.parametrize("status", [0, 1])
def test_the_account_key_is_blanked_in_stderr(slot, status):
    slot.write(f"cat ../init_data.xml >&2; exit {status}").run()
    assert f"<authenticator>{'*' * 32}<" in slot.stderr


def test_folders_and_patterns_as_outputs(slot):
    slot.outputs = ["out/", "frame_?.png", "run*/*.log", OutputFile(open_name="none*", optional=True)]
    wanted = ["out/.a", f"out/{LONG}/{LONG}", "frame_1.png", "frame_é.png", "run 1/a.log"]
    others = ["frame_10.png", "run 1/.b.log", "run 1/a.txt", "a.log"]
    script = "".join(f"echo '{name}' > '{name}';" for name in wanted + others)
    outputs = slot.write(f"mkdir -p out/{LONG} 'run 1'; {script} ln -s ../a.log out/link").run()
    assert outputs == {name: f"{name}\n" for name in wanted} | {"out/link": "a.log\n"}
    with tarfile.open(slot.folder / "musterd_files/musterd_output_0") as archive:
        assert archive.getnames() == ["out/.a", "out/link", f"out/{LONG}/{LONG}"]


def test_a_pattern_leaves_out_the_program_and_its_progress(slot):
    slot.outputs = ["*"]
    assert slot.write("echo 1 | tee fraction_done > a").run() == {"a": "1\n"}


def test_folders_and_patterns_as_inputs(slot, tmp_path):
    (tmp_path / "data" / LONG).mkdir(parents=True)
    (tmp_path / "data/empty").mkdir()
    (tmp_path / "data" / LONG / "tool").write_text("echo ran")
    (tmp_path / "data" / LONG / "tool").chmod(0o755)
    for name in ("a.csv", "b.csv", "c.txt"):
        (tmp_path / name).write_text(name)
    slot.inputs = {"data": tmp_path / "data", "*.csv": tmp_path / "*.csv", "more": tmp_path / "*.txt"}
    outputs = slot.write(f"cat *.csv more/*; data/{LONG}/tool; ls data; ls | wc -l | tr -d ' '").run()
    assert outputs == {"stdout": f"a.csvb.csvc.txtran\nempty\n{LONG}\n5\n"}


@pytest.mark.parametrize(
    ("name", "kind", "fault"),
    [
        ("../escaped", tarfile.REGTYPE, "no plain file inside"),
        ("link", tarfile.SYMTYPE, "no plain file inside"),
        ("it's a $program", tarfile.REGTYPE, "comes twice"),
    ],
)
def test_an_archive_replaces_nothing_and_stays_in_the_folder(slot, name, kind, fault):
    header, packed = tarfile.TarInfo(name), io.BytesIO()
    header.type = kind
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(header)
    slot.add_input(f"a{ARCHIVE_SUFFIX}", packed.getvalue().decode())
    assert fault in slot.write("echo ran").run().reason
    assert not (slot.folder / "escaped").exists()


def test_patterns_match_as_the_server_expects(slot):
    rng = random.Random(1)
    names = sorted({"".join(rng.choices("abé[.", k=rng.randint(1, 4))) for _ in range(150)} - {".", ".."})
    patterns = {"".join(rng.choices("abé[.**?", k=rng.randint(1, 4))) + "?" for _ in range(100)}
    slot.outputs = [OutputFile(open_name=pattern, optional=True) for pattern in sorted(patterns)]
    slot.write('touch "$@"').run(" ".join(names))
    for number, output in enumerate(slot.outputs):
        path, pattern = slot.folder / f"musterd_files/musterd_output_{number}", output.open_name
        found = [one.name for one in members(io.BytesIO(path.read_bytes()))] if path.exists() else []
        assert found == [name for name in names if belongs(name, pattern)], pattern
