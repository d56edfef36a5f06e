"""The embedded PostgreSQL: the first process that needs it starts it, and it stops after the last.

Three file locks in the database folder decide this. Each user holds `users.lock` shared, the server's
processes hold `server.lock`, and users come and go one at a time through `gate.lock`.
"""

import os
import signal
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import quote

import psutil

from musterd.db.embedded import cluster
from musterd.errors import MusterdError
from musterd.file_locks import POLL_SECONDS, lock, try_lock

WAIT_SECONDS = 600
"""The time allowed for a start or a stop. Either may have gigabytes to write."""

_SOCKET = f".s.PGSQL.{cluster.PORT}"
_LONGEST_SOCKET_PATH = 100
_EXIT_SECONDS = 1.0
_LARGEST_LOG = 16 * 2**20


class EmbeddedPostgres:
    """One process's use of the server. It runs from entering this context until everyone has left theirs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._data = self._socket_folder = folder / "data"
        self._log = folder / "postgresql.log"
        self._log_start = 0
        self._gate_lock = folder / "gate.lock"
        self._users_lock = folder / "users.lock"
        self._server_lock = folder / "server.lock"

    def __enter__(self) -> Self:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if (owner := self._folder.stat().st_uid) != os.geteuid():
            raise MusterdError(
                f"{self._folder} belongs to user {owner}: run musterd as that user, or chown -R it"
            )
        self._folder.chmod(0o700)
        with ExitStack() as stack:
            if len(os.fsencode(self._data / _SOCKET)) > _LONGEST_SOCKET_PATH:
                short = stack.enter_context(tempfile.TemporaryDirectory(prefix="musterd-", dir="/tmp"))
                self._socket_folder = Path(short, "data")
                self._socket_folder.symlink_to(self._data)
            with lock(self._gate_lock):
                self._use = lock(self._users_lock, shared=True)
            stack.callback(self._leave)
            self._wait_until_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def dsn(self) -> str:
        host = quote(os.fsencode(self._socket_folder))
        return f"postgresql://{cluster.ROLE}@/postgres?host={host}&port={cluster.PORT}&sslmode=disable"

    @property
    def pid(self) -> int | None:
        lines = self._pid_file()
        return int(lines[0]) if lines else None

    def start_if_stopped(self) -> bool:
        """Returns whether it was stopped. Does not wait for it to take connections."""
        with lock(self._gate_lock):
            server_lock = self._lock_server()
            if server_lock is None:
                return False
            with server_lock:
                if not self._data.exists():
                    cluster.create(self._data)
                self._prepare_log()
                cluster.launch(self._data, self._log, self._users_lock, server_lock)
            return True

    def _lock_server(self, seconds: float = 0) -> BinaryIO | None:
        """Call it with gate.lock held. None while the server runs; a dead server's orphans are killed."""
        if server_lock := try_lock(self._server_lock, seconds=seconds):
            return server_lock
        if not self._postmaster_died():
            return None
        cluster.kill_orphans(self._data)
        return try_lock(self._server_lock, seconds=_EXIT_SECONDS)

    def _postmaster_died(self) -> bool:
        """One that starts or stops in good order has no pid file, or is still running."""
        if (pid := self.pid) is None:
            return False
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if process.name() == "postgres" and process.status() != psutil.STATUS_ZOMBIE:
                return False
        return not self._is_listening()  # the pid of one in another container means nothing here

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        starts = log_start = 0
        while not self._is_ready():
            starts += self.start_if_stopped()
            if starts <= 1:  # the last start may not have written its error yet
                log_start = self._log_start
            if starts > 2 or time.monotonic() > deadline:
                raise MusterdError(f"the embedded database does not start: {self._startup_error(log_start)}")
            time.sleep(POLL_SECONDS)

    def _is_ready(self) -> bool:
        # A killed server leaves its file saying "ready".
        return self._pid_file()[7:8] == ["ready"] and self._is_listening()

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket_folder / _SOCKET)) == 0

    def _pid_file(self) -> list[str]:
        try:
            return [line.strip() for line in (self._data / "postmaster.pid").read_text().splitlines()]
        except FileNotFoundError:
            return []

    def _startup_error(self, log_start: int) -> str:
        """The first line of the log from there on that is not routine."""
        with self._log.open(errors="replace") as log:
            log.seek(log_start)
            error = next((line.strip() for line in log if " LOG: " not in line), "it gives no reason")
        return f"{error} (see {self._log})"

    def _prepare_log(self) -> None:
        if self._log.exists() and self._log.stat().st_size > _LARGEST_LOG:
            self._log.replace(self._log.with_suffix(".log.old"))
        self._log.touch()
        self._log_start = self._log.stat().st_size

    def _leave(self) -> None:
        """The last user waits for the shutdown, so that the folder can be copied once a command has ended."""
        if not self._folder.exists():
            self._use.close()
            return
        with lock(self._gate_lock):
            self._use.close()
            if self._has_other_users():
                return
            if self._is_ready() and (pid := self.pid):  # the watchdog does the same, unless it was killed
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGINT)
            deadline = time.monotonic() + WAIT_SECONDS
            while time.monotonic() < deadline:
                if stopped := self._lock_server(_EXIT_SECONDS):
                    stopped.close()
                    return

    def _has_other_users(self) -> bool:
        if alone := try_lock(self._users_lock):
            alone.close()
            return False
        if among_others := try_lock(self._users_lock, shared=True):
            among_others.close()
            return True
        return False  # the watchdog has taken the lock
