"""Times what the launcher adds to a task, and how soon it obeys the client's orders."""

import mmap
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from musterd.boinc.version_folders import this_platform
from musterd.launcher import local
from musterd.launcher.build import launcher_path
from musterd.model.apps import Launch

ROUNDS = 20
LAUNCH = Launch(program="run")


def seconds_until(condition):
    start = time.monotonic()
    while not condition():
        assert time.monotonic() < start + 10, "the launcher did not obey"
        time.sleep(0.001)
    return time.monotonic() - start


def time_orders(slot, script):
    script.write_text("#!/bin/sh\nsleep 60 & echo $! > new; mv new pid; wait\n")
    local.fill_slot(slot, LAUNCH, {"run": script}, {})
    (slot / "init_data.xml").touch()
    (slot / "boinc_mmap_file").write_bytes(bytes(local.SHARED_MEMORY_BYTES))
    with (
        open(slot / "boinc_mmap_file", "r+b") as file,
        mmap.mmap(file.fileno(), 0) as shared,
        subprocess.Popen([launcher_path(this_platform())], cwd=slot),
    ):
        seconds_until((slot / "musterd_task/pid").exists)
        grandchild, times = psutil.Process(int((slot / "musterd_task/pid").read_text())), {}
        for order, is_obeyed in {
            "suspend": lambda: grandchild.status() == psutil.STATUS_STOPPED,
            "resume": lambda: grandchild.status() != psutil.STATUS_STOPPED,
            "quit": lambda: not grandchild.is_running(),
        }.items():
            time.sleep(random.random() / 10)  # any moment between two of the launcher's looks
            shared[1:16], shared[0] = f"<{order}/>".encode().ljust(15, b"\0"), 1
            times[order] = seconds_until(is_obeyed)
    return times


def time_round():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "run")
        script.write_text("#!/bin/sh\n")
        empty = local.run_task(LAUNCH, {"run": script}, Path(folder, "empty")).elapsed
        return {"an empty task": empty} | time_orders(Path(folder, "orders"), script)


if __name__ == "__main__":
    rounds = [time_round() for _ in range(ROUNDS)]
    for name in rounds[0]:
        times = [1000 * each[name] for each in rounds]
        print(f"{name}: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")
