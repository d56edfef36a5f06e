"""Starts the workers, the feeder and the backend, and keeps them and the embedded database running."""

import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import uvloop
from msgspec import structs

from musterd.apps.launcher_upgrade import upgrade_at_start
from musterd.clock import Clock
from musterd.community.site_files import SiteFiles
from musterd.db.connections import check_database
from musterd.db.embedded import EmbeddedPostgres
from musterd.errors import MusterdError
from musterd.exit_status import how_it_ended
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.project.queue_policy import load_policy
from musterd.project.served import save_settings
from musterd.scheduler.catalog_cache import read_plan_classes
from musterd.server import resources
from musterd.server.children import SIGNALS, Child, ChildSlot, ParentPipe, Role
from musterd.server.context import ProcessContext
from musterd.server.logs import use_log_format
from musterd_ext.slots import SlotArray

MAX_DEFAULT_WORKERS = 16
CORES_PER_BACKEND, MAX_DEFAULT_BACKENDS = 8, 4
TICK_SECONDS = 0.5
BACKEND_HANG_SECONDS = 600.0
"""A cycle over a million cluster jobs computes without a pause."""
FAILED_STARTS = 4
"""Startup fails if one process dies this many times before the server first answers."""

WORKER_NICENESS = 5
"""On a machine with no CPU to spare, reports must not be taken faster than the backend applies them."""
_FIXED_AT_START = ("database", "listen", "port", "workers", "backends", "shmem_work_items")

log = logging.getLogger(__name__)


def usual_roles(project: Project, *, with_backend: bool = True) -> list[Role]:
    from musterd.server import feeder, worker

    settings, cores = project.settings.server, os.cpu_count() or 1
    workers = settings.workers or min(max(2, cores // 2), MAX_DEFAULT_WORKERS)
    serving = Role("worker", worker.run, listens=True, niceness=WORKER_NICENESS if with_backend else 0)
    roles = [Role("feeder", feeder.run), *[serving] * workers]
    if with_backend:
        from musterd.server import backend

        backends = settings.backends or min(max(1, cores // CORES_PER_BACKEND), MAX_DEFAULT_BACKENDS)
        first = Role("backend", backend.run, hang_seconds=BACKEND_HANG_SECONDS)
        further = first._replace(run=partial(backend.run, task_classes=backend.EXTRA_TASKS))
        roles += [first, *[further] * (backends - 1)]
    return roles


def supervise(
    open_project: Callable[[], Project],
    roles: Sequence[Role],
    on_ready: Callable[[str], None],
    clock: Clock = time.time,
) -> None:
    """Serves until SIGINT or SIGTERM. SIGHUP opens the project again. `on_ready` is given the local URL."""
    project = open_project()
    settings = project.settings.server
    use_log_format(project.settings.monitoring)
    _check_files(project)
    resources.allow_many_connections()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(resources.sole_server(project))
        save_settings(project)
        listener = stack.enter_context(resources.listen(settings))
        postgres = None
        if not settings.database:
            postgres = stack.enter_context(EmbeddedPostgres(project.database_folder))
        dsn = postgres.dsn if postgres else settings.database
        uvloop.run(check_database(dsn))
        upgrade_at_start(project, dsn)
        slots_path = stack.enter_context(resources.slots_file(project))
        slots = SlotArray.create(slots_path, settings.shmem_work_items)
        gc.freeze()  # or each child's collector would copy the pages that they share
        context = ProcessContext(replace(project, database_checked=True), clock, slots_path, listener)
        _Supervisor(context, roles, slots, postgres, open_project).run(on_ready)


def _check_files(project: Project) -> None:
    """A mistake found here gets one line. Found by the processes, it would stop each of them in turn."""
    Keys.load(project.keys_folder)
    load_policy(project.folder, project.settings.queues)
    read_plan_classes(project)
    SiteFiles.load(project)


class _Supervisor:
    def __init__(
        self,
        context: ProcessContext,
        roles: Sequence[Role],
        slots: SlotArray,
        postgres: EmbeddedPostgres | None,
        open_project: Callable[[], Project],
    ) -> None:
        self._context = context
        self._slots = slots
        self._postgres = postgres
        self._open_project = open_project
        self._child_slots = [ChildSlot(role) for role in roles]
        self._children: list[Child] = []
        self._parent_pipe = ParentPipe()
        self._signals, self._signal_writer = socket.socketpair()
        self._signal_writer.setblocking(False)

    def run(self, on_ready: Callable[[str], None]) -> None:
        signal.set_wakeup_fd(self._signal_writer.fileno())
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)  # they arrive through the socket
        try:
            host, port = resources.local_address(self._context.listener)
            if self._serve_until_answering((host, port)):
                on_ready(f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/")
                while self._step():
                    pass
        finally:
            self._stop()

    def _serve_until_answering(self, address: tuple[str, int]) -> bool:
        """A request of our own waits in the backlog until a worker is ready for it."""
        while True:
            with socket.create_connection(address) as probe, suppress(ConnectionError):
                probe.sendall(b"HEAD /robots.txt HTTP/1.0\r\n\r\n")
                while not wait([probe], 0):
                    if not self._step(probe):
                        return False
                    for child_slot in self._child_slots:
                        if child_slot.early_deaths >= FAILED_STARTS:
                            raise MusterdError(
                                f"the {child_slot.role.name} cannot start: see the lines above"
                            )
                if probe.recv(1024):
                    return True

    def _step(self, *also: socket.socket) -> bool:
        """Restarts whatever has died or hung, then waits for the next event. False means stop."""
        self._kill_hung()
        self._reap()
        self._restart_postgres()
        now = time.monotonic()
        pause = TICK_SECONDS
        for child_slot in self._child_slots:
            if child_slot.child is None and child_slot.restart_at <= now:
                self._start_child(child_slot)
            elif child_slot.child is None:
                pause = min(pause, child_slot.restart_at - now)
        received = self._wait(pause, *also)
        if received == {signal.SIGHUP}:
            self._reload()
        return not received - {signal.SIGHUP}

    def _wait(self, seconds: float, *also: socket.socket) -> set[int]:
        """Returns the signals that came."""
        events: list[Any] = [self._signals, *also, *(child.process.sentinel for child in self._children)]
        return set(self._signals.recv(256)) if self._signals in wait(events, seconds) else set()

    def _start_child(self, child_slot: ChildSlot) -> None:
        try:
            child_slot.child = Child(child_slot.role, self._context, self._parent_pipe)
        except OSError as error:
            log.error("cannot start a %s: %s", child_slot.role.name, error)
        else:
            self._children.append(child_slot.child)

    def _kill_hung(self) -> None:
        for child in self._children:
            child.heartbeat.check()
            if child.heartbeat.silent_seconds > child.role.hang_seconds:
                child.kill(f"has stood still for {child.heartbeat.silent_seconds:.0f} s")

    def _reap(self) -> None:
        for child in list(self._children):
            if child.process.is_alive():
                child.kill_if_late()
                continue
            self._children.remove(child)
            self._slots.release_owner(child.pid)
            if child.kill_at is None:
                log.warning("%s %d %s", child.role.name, child.pid, how_it_ended(child.process.exitcode or 0))
            child.process.close()
            for child_slot in self._child_slots:
                if child_slot.child is child:
                    child_slot.note_exit(child)

    def _restart_postgres(self) -> None:
        try:
            if self._postgres and self._postgres.start_if_stopped():
                log.warning("the embedded database had stopped: starting it again")
        except (OSError, MusterdError) as error:
            log.error("cannot start the embedded database: %s", error)

    def _reload(self) -> None:
        """New workers start while the old ones finish, and the port stays open throughout."""
        try:
            project = self._open_project()
            _check_files(project)
        except (OSError, MusterdError) as error:
            log.error("keeping the old settings: %s", error)
            return
        fixed = {name: getattr(self._context.project.settings.server, name) for name in _FIXED_AT_START}
        for name, value in fixed.items():
            if getattr(project.settings.server, name) != value:
                log.warning("the new value of %s takes effect at the next start", name)
        settings = structs.replace(project.settings, server=structs.replace(project.settings.server, **fixed))
        self._context = replace(self._context, project=replace(self._context.project, settings=settings))
        save_settings(self._context.project)
        use_log_format(settings.monitoring)
        log.info("read the settings again")
        for child in self._children:
            child.ask_to_stop()
        for child_slot in self._child_slots:
            if child_slot.role.listens:
                child_slot.child = None

    def _stop(self) -> None:
        log.info("stopping")
        self._context.listener.close()
        for child in self._children:
            child.ask_to_stop()
        while self._children:
            if signal.SIGINT in self._wait(TICK_SECONDS):  # a second Ctrl-C
                for child in self._children:
                    child.process.kill()
            self._reap()
