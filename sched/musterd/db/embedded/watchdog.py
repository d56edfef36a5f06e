"""Runs PostgreSQL, and stops it when its last user is gone, even one that was killed.

Run as a bare script, to stay small: watchdog.py USERS_LOCK SERVER_LOCK_FD UID GID COMMAND...
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading


def run_until_unused(users_lock: str, server_lock: int, uid: int, gid: int, command: list[str]) -> None:
    if os.geteuid() == uid:
        postgres = subprocess.Popen(command, pass_fds=[server_lock])
    else:
        postgres = subprocess.Popen(command, pass_fds=[server_lock], user=uid, group=gid, extra_groups=[])

    def stop_when_unused() -> None:
        # Never released, so that a newcomer waits for the end of the shutdown.
        fcntl.flock(os.open(users_lock, os.O_WRONLY), fcntl.LOCK_EX)
        postgres.send_signal(signal.SIGINT)

    threading.Thread(target=stop_when_unused, daemon=True).start()
    postgres.wait()


if __name__ == "__main__" and os.fork() == 0:  # it may outlive the process that started it
    run_until_unused(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
