"""The launcher, run as a client runs it: in the task's folder, beside the client's command file."""

import mmap
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from musterd.model.launcher import (
    STATUS_FILE,
    Status,
    cluster_args,
    launcher_script,
    read_status,
    walltime_args,
)
from tests.support.commands import wait_for

PROGRAM = "it's a $program"
ENDLESS = "sleep 300 & echo $! > pid.new; mv pid.new pid; wait"
TOOLS = ("chmod", "cp", "date", "dd", "find", "ln", "mkdir", "mv", "rm", "sleep", "touch", "tr")


class Slot:
    def __init__(self, folder, shell, path):
        self.folder, self.shell, self.path, self.launcher = folder, shell, path, None
        (folder / "launcher").write_bytes(launcher_script(PROGRAM, "my state"))
        (folder / "init_data.xml").touch()
        (folder / "boinc_mmap_file").write_bytes(bytes(8192))
        with open(folder / "boinc_mmap_file", "r+b") as file:
            self.shared = mmap.mmap(file.fileno(), 0)

    def start(self, script, *args):
        (self.folder / PROGRAM).write_text(f"#!/bin/sh\n{script}\n")
        self.launcher = subprocess.Popen(
            [*self.shell, "launcher", *args], cwd=self.folder, env={"PATH": self.path}
        )
        return self.launcher

    def run(self, script, *args):
        return self.start(script, *args).wait(60)

    def interrupt(self, script, *args):
        self.start_endless(script, *args)
        self.launcher.terminate()
        self.launcher.wait(60)

    def start_endless(self, script=":", *args):
        """Returns a process that the program started."""
        self.start(f"{script}; {ENDLESS}", *args)
        wait_for((self.folder / "pid").exists)
        return psutil.Process(int(self.read("pid")))

    def send(self, command):
        wait_for(lambda: self.shared[0] == 0)
        self.shared[1 : len(command) + 2] = command + b"\0"
        self.shared[0] = 1

    def read(self, name):
        return (self.folder / name).read_text()


@pytest.fixture(params=["sh", "as on macOS"])
def slot(request, tmp_path):
    (folder := tmp_path / "slot").mkdir()
    if request.param == "sh":
        slot = Slot(folder, ["/bin/sh"], os.environ["PATH"])
    else:  # bash, and no setsid
        (tmp_path / "bin").mkdir()
        for tool in TOOLS:
            (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
        slot = Slot(folder, [shutil.which("bash"), "--posix"], str(tmp_path / "bin"))
    yield slot
    slot.launcher.terminate()
    slot.launcher.wait()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_passes_arguments_and_keeps_both_streams(slot):
    assert slot.run('printf "[%s]" "$@"; echo oops >&2', "two words", "*", "") == 0
    assert slot.read("stdout") == slot.read("stdout.txt") == "[two words][*][]"
    assert slot.read("stderr.txt") == "oops\n"
    assert slot.read("boinc_finish_called") == "0\n"


def test_leaves_a_stdout_file_that_the_program_wrote(slot):
    slot.run("echo printed; echo written > stdout.txt")
    assert slot.read("stdout.txt") == "written\n"


def test_an_input_is_not_returned_as_standard_output(slot):
    (slot.folder / "stdout").write_text("earlier\n")
    slot.run("tr a-z A-Z < stdout")
    assert slot.read("stdout") == "EARLIER\n"


def test_an_interrupted_program_leaves_nothing_for_its_next_start(slot, tmp_path):
    (tmp_path / "outside").mkdir(mode=0o500)
    (slot.folder / "my state").write_text("an input, which the program has not written")
    slot.interrupt("echo a; echo b >&2; mkdir d; touch d/f .hidden ./-r; chmod 500 d; ln -s ../outside link")
    assert slot.run("touch ran") == 0
    clients = {"boinc_mmap_file", "boinc_temporary_exit", "init_data.xml", "stderr.txt"}
    assert set(os.listdir(slot.folder)) == {*clients, "musterd_ended"}
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o500
    (slot.folder / "launcher").write_bytes(launcher_script(PROGRAM))
    assert slot.run("echo again") == 0
    assert (slot.read("stdout"), slot.read("stderr.txt")) == ("again\n", "")


def test_a_program_resumes_from_its_checkpoint_until_it_has_ended(slot):
    slot.interrupt("echo first; echo 1 > 'my state'")
    assert slot.run("tr 1 2 < 'my state'") == 0
    assert slot.read("stdout") == "first\n2\n"
    slot.run("echo once more")
    assert not (slot.folder / "stdout").exists()


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -s KILL $$", 137)])
def test_returns_the_exit_status(slot, script, status):
    assert slot.run(script) == status


def test_a_cluster_job_returns_its_status_in_a_file(slot):
    assert slot.run('echo "$@"; exit 7', cluster_args(0), "rest") == 0
    assert read_status((slot.folder / STATUS_FILE).read_bytes()) == Status(7, timed_out=False)
    assert slot.read("stdout") == "rest\n"


def test_walltime_ends_the_program(slot):
    assert slot.run(ENDLESS, cluster_args(0.5)) == 0
    assert read_status((slot.folder / STATUS_FILE).read_bytes()) == Status(143, timed_out=True)


def test_a_volunteers_task_fails_at_its_walltime_even_if_the_program_exits_with_0(slot):
    assert slot.run(f"trap 'exit 0' TERM; echo \"$@\"; {ENDLESS}", walltime_args(1), "rest") == 124
    assert slot.read("stdout") == "rest\n"
    assert "stopped at its walltime of 1 s" in slot.read("stderr.txt")


def test_a_resumed_task_has_only_the_rest_of_its_walltime(slot):
    slot.interrupt(": > 'my state'; until [ -s musterd_seconds ]; do sleep 0.1; done", walltime_args(1000))
    (slot.folder / "musterd_seconds").write_text("1000\n")
    assert slot.run(ENDLESS, walltime_args(1000)) == 124


def test_a_status_from_elsewhere_is_not_believed():
    assert read_status(b"exit 0\nexit 1\n") is None


def test_obeys_suspend_resume_and_quit(slot):
    grandchild = slot.start_endless()
    slot.send(b"<suspend/>")
    wait_for(lambda: grandchild.status() == psutil.STATUS_STOPPED)
    slot.send(b"<resume/>")
    wait_for(lambda: grandchild.status() != psutil.STATUS_STOPPED)
    slot.send(b"<quit/>")
    assert slot.launcher.wait(60) == 0
    wait_for(lambda: has_ended(grandchild))
    assert not (slot.folder / "boinc_finish_called").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_program_dies_with_the_launcher(slot, number):
    grandchild = slot.start_endless()
    wait_for(lambda: len(psutil.Process(slot.launcher.pid).children()) == 2)
    slot.launcher.send_signal(number)
    slot.launcher.wait(60)
    wait_for(lambda: has_ended(grandchild))
    assert not (slot.folder / "boinc_finish_called").exists()
