"""Stands in for a client's side of one task: its slot folder and its shared memory."""

import mmap
import os
import re
import subprocess
from contextlib import suppress

import psutil

from musterd.boinc.version_folders import this_platform
from musterd.launcher import local
from musterd.launcher.build import launcher_path
from musterd.model.archives import as_output
from musterd.model.arguments import split_args
from musterd.model.jobs import OutputFile
from musterd.model.launcher import job_flags, read_failure
from tests.support.commands import wait_for

ACCOUNT_KEY = "0123456789abcdef" * 2
_STATUS = 5 * 1024


class Slot:
    """Set `launch`, `files`, `inputs`, `outputs` and `init_data` before a start."""

    def __init__(self, folder, launch):
        self.folder, self.task, self.launch = folder, folder / "musterd_task", launch
        self.files, self.inputs, self.outputs, self.process = {}, {}, ["stdout"], None
        self.init_data = {"authenticator": ACCOUNT_KEY, "ncpus": 1, "gpu_device_num": -1}
        folder.mkdir(parents=True)
        (folder / "boinc_mmap_file").write_bytes(bytes(local.SHARED_MEMORY_BYTES))
        with open(folder / "boinc_mmap_file", "r+b") as file:
            self.shared = mmap.mmap(file.fileno(), 0)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process:
            self.process.terminate()
            self.process.wait(60)

    def start(self, args=""):
        if not (self.folder / "boinc_setup_complete").exists():  # as newer clients do
            local.fill_slot(self.folder, self.launch, self.files, self.inputs)
            (self.folder / "boinc_setup_complete").touch()
        elements = "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in self.init_data.items())
        (self.folder / "init_data.xml").write_text(elements)
        self.shared[:] = bytes(len(self.shared))
        self.process = self.spawn(f"{job_flags(self._outputs(), 1)} {args}")

    def spawn(self, command_line):
        return subprocess.Popen([launcher_path(this_platform()), *split_args(command_line)], cwd=self.folder)

    def run(self, args=""):
        self.start(args)
        return self.finish()

    def finish(self):
        """Its outputs' texts by name, or its `Failure`. The client must see a success either way."""
        assert self.process.wait(120) == 0, self.stderr
        assert (self.folder / "boinc_finish_called").exists(), self.stderr
        taken = local.take_outputs(self.folder, self._outputs(), self.folder.parent / "taken")
        if failure := read_failure(self.stderr):
            assert not taken
            return failure
        return {name: path.read_text() for name, path in taken.items()}

    def send(self, command):
        wait_for(lambda: self.shared[0] == 0)
        self.shared[1 : len(command) + 5] = b"<%b/>\0" % command.encode()
        self.shared[0] = 1

    def quit(self, command="quit"):
        self.send(command)
        assert self.process.wait(120) == 0
        assert not (self.folder / "boinc_finish_called").exists()

    def status(self, name):
        """A figure of its last report."""
        found = re.search(rb"<%b>([\d.]+)<" % name.encode(), self.shared[_STATUS + 1 : _STATUS + 1024])
        return float(found[1]) if found else 0.0

    @property
    def stderr(self):
        return (self.folder / "stderr.txt").read_text(errors="replace")

    def _outputs(self):
        given = (OutputFile(open_name=one) if isinstance(one, str) else one for one in self.outputs)
        return [as_output(one) for one in given]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def working_in(folder):
    """The live processes whose working folder this is, also if they see it under another path."""
    found = []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.path.samefile(f"/proc/{process.pid}/cwd", folder):
                found.append(process)
    return found
