"""The supervisor's processes. They are forked, so they share its loaded code and start in milliseconds."""

import asyncio
import logging
import math
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

import uvloop

from musterd.errors import MusterdError
from musterd.server.context import ProcessContext

STOP_SECONDS = 30.0
"""How long a process has to finish before it is killed."""
FIRST_PAUSE = 0.1
LONGEST_PAUSE = 5.0
HEALTHY_SECONDS = 10.0
"""A process that has lived this long is restarted at once."""

BEAT_SECONDS = 1.0

SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

log = logging.getLogger(__name__)


class Role(NamedTuple):
    name: str
    run: Callable[[ProcessContext], Coroutine[Any, Any, None]]
    listens: bool = False
    niceness: int = 0
    hang_seconds: float = 60.0
    """How long its event loop may be blocked before the process counts as hung."""


class ParentPipe:
    """A pipe that only the supervisor holds open, so that its children see it die."""

    def __init__(self) -> None:
        self._read_end, self._write_end = os.pipe()

    def watch(self) -> None:
        os.close(self._write_end)
        threading.Thread(target=self._exit_when_closed, daemon=True).start()

    def _exit_when_closed(self) -> None:
        os.read(self._read_end, 1)
        os._exit(1)


class Heartbeat:
    """A shared byte that a child's event loop sets and the supervisor clears."""

    def __init__(self) -> None:
        self._flag = mmap.mmap(-1, 1)
        self._checked_at = time.monotonic()
        self.silent_seconds = 0.0

    def keep_beating(self) -> None:
        self._flag[0] = 1
        asyncio.get_running_loop().call_later(BEAT_SECONDS, self.keep_beating)

    def check(self) -> None:
        now = time.monotonic()
        if self._flag[0]:
            self._flag[0], self.silent_seconds = 0, 0.0
        else:  # a longer gap means that the supervisor stood still as well, as after Ctrl-Z
            self.silent_seconds += min(now - self._checked_at, BEAT_SECONDS)
        self._checked_at = now


class Child:
    def __init__(self, role: Role, context: ProcessContext, parent_pipe: ParentPipe) -> None:
        self.role = role
        self.started_at = time.monotonic()
        self.kill_at: float | None = None
        """Set once it has been asked to stop."""
        self.heartbeat = Heartbeat()
        self.process = multiprocessing.get_context("fork").Process(
            target=_main, args=(role, context, parent_pipe, self.heartbeat), name=role.name
        )
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the child has handlers of its own
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        assert self.process.pid is not None
        self.pid = self.process.pid
        log.info("started %s %d", role.name, self.pid)

    def ask_to_stop(self) -> None:
        if self.kill_at is None:
            self.kill_at = time.monotonic() + STOP_SECONDS
            self.process.terminate()

    def kill_if_late(self) -> None:
        if self.kill_at is not None and time.monotonic() > self.kill_at:
            self.kill(f"did not stop in {STOP_SECONDS:.0f} s")

    def kill(self, cause: str) -> None:
        if self.kill_at != math.inf:
            log.warning("%s %d %s: killing it", self.role.name, self.pid, cause)
            self.process.kill()
            self.kill_at = math.inf


class ChildSlot:
    """Holds one process of a role. A process that dies is restarted, with exponential backoff."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.child: Child | None = None
        self.restart_at = 0.0
        self.early_deaths = 0

    def note_exit(self, child: Child) -> None:
        now = time.monotonic()
        self.child = None
        if child.kill_at is not None or now - child.started_at > HEALTHY_SECONDS:
            self.early_deaths = 0
        else:
            self.restart_at = now + min(FIRST_PAUSE * 2 ** min(self.early_deaths, 10), LONGEST_PAUSE)
            self.early_deaths += 1


def _main(role: Role, context: ProcessContext, parent_pipe: ParentPipe, heartbeat: Heartbeat) -> None:
    signal.set_wakeup_fd(-1)
    # A terminal signals the whole group. The supervisor alone decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.nice(role.niceness)
    parent_pipe.watch()
    if not role.listens:
        context.listener.close()
    try:
        uvloop.run(_until_terminated(role, context, heartbeat))
    except MusterdError as error:
        log.error("%s", error)
        sys.exit(1)
    except Exception:
        log.exception("failed")
        sys.exit(1)


async def _until_terminated(role: Role, context: ProcessContext, heartbeat: Heartbeat) -> None:
    heartbeat.keep_beating()
    task = asyncio.create_task(role.run(context))
    terminated = asyncio.Event()  # cancels once, though a service manager signals as well as the supervisor
    waiter = asyncio.create_task(terminated.wait())
    waiter.add_done_callback(lambda _: task.cancel())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    with suppress(asyncio.CancelledError):
        await task
