"""Kills what is left of a server whose postmaster has died: orphans.py DATA_FOLDER UID GID

A backend notices that death only when it next waits, which in a long query may be never, and no new server
can start beside it. Its work is not committed, so nothing is lost. This is a script because it must run as
the server's account: in a container, even root may not look into another account's processes.
"""

import os
import sys
from contextlib import suppress

import psutil


def kill_orphans(data: os.stat_result) -> None:
    """Every process of a server works in its data folder, and those of no other server do."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name() == "postgres" and os.path.samestat(_working_folder(process), data):
                process.kill()


def _working_folder(process: psutil.Process) -> os.stat_result:
    """By /proc, since the account may be unable to reach the folder by its path."""
    return os.stat(f"/proc/{process.pid}/cwd" if sys.platform == "linux" else process.cwd())


if __name__ == "__main__":
    folder = os.stat(sys.argv[1])
    if os.geteuid() == 0:
        os.setgid(int(sys.argv[3]))
        os.setuid(int(sys.argv[2]))
    kill_orphans(folder)
