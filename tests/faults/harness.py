"""Inflicts random faults on a served project while a `Crowd` works for it, then audits the outcome."""

import asyncio
import mmap
import os
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import asyncpg
import psutil

from musterd.store.embedded import EmbeddedPostgres
from musterd.store.project import Project
from musterd.store.sessions import DATABASE_ERRORS
from tests.support.audit import DEADLINE, SETTINGS, Campaign, audit
from tests.support.crowd import Crowd
from tests.support.links import Link

PATIENCE = 2.0
"""Hosts give up on an exchange sooner than some stops end, so that stale requests are handled too."""
RECOVERY_SECONDS = 90
DISK_FAULT = "fill the file system"


@contextmanager
def small_file_system(folder, megabytes):
    """Yields whether it could be mounted, which takes root on Linux."""
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    mounted = bool(shutil.which("mount")) and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    """Only ever on a file system of its own."""
    assert os.path.ismount(folder)
    with (folder / "ballast").open("wb", buffering=0) as ballast:
        try:
            with suppress(OSError):
                os.posix_fallocate(ballast.fileno(), 0, max(1, shutil.disk_usage(folder).free - 2**22))
                ballast.seek(0, os.SEEK_END)
                while ballast.write(bytes(2**16)):
                    pass
            yield
        finally:
            (folder / "ballast").unlink()


@dataclass
class Outcome:
    faults: Counter
    history: object
    problems: dict
    slowest_recovery: tuple
    """Seconds from a fault's end until hosts were served and jobs ended again, and that fault."""
    log: str


class Site:
    """One served project, and all that can befall it."""

    def __init__(self, folder, project, postgres, link, rng, options):
        self._folder, self._project, self._postgres, self._link, self._rng = (
            folder,
            project,
            postgres,
            link,
            rng,
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        settings = SETTINGS | {"port": self.port, "workers": 2}
        self._options = [*options, *(f"{name}={value}" for name, value in settings.items())]
        (folder / "clock").write_bytes(bytes(8))
        with (folder / "clock").open("r+b") as file:
            self._offset = mmap.mmap(file.fileno(), 8)
        self._latest = 0.0

    @property
    def log(self):
        return (self._folder / "serve.log").read_text()

    async def start(self):
        arguments = (self._project.folder, self._link.dsn, self._folder / "clock", *self._options)
        with (self._folder / "serve.log").open("a") as log:
            self._supervisor = await asyncio.create_subprocess_exec(
                sys.executable,
                Path(__file__).with_name("serve.py"),
                *arguments,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert await self._supervisor.stdout.readline(), self.log[-3000:]

    async def stop(self):
        with suppress(ProcessLookupError):
            self._supervisor.terminate()
        await self._supervisor.wait()

    def faults(self):
        """Each is over when it returns."""
        faults = {"kill the supervisor": self._kill_supervisor, "kill PostgreSQL": self._kill_postgres}
        for role in ("worker", "feeder", "backend"):
            faults[f"kill the {role}"] = partial(self._kill, role)
        for role in ("worker", "feeder", "backend", "database"):
            faults[f"stop the {role}"] = partial(self._pause, role)
        for after in (False, True):
            for transaction in (False, True):
                name = (
                    f"cut a link {'after' if after else 'before'} {'a COMMIT' if transaction else 'a write'}"
                )
                faults[name] = partial(self._link.cut_at_commit, after=after, transaction=transaction)
        faults |= {
            "silence all links": self._silence,
            "step the clock": self._step_clock,
            "reload": self._reload,
        }
        if os.path.ismount(self._project.folder.parent):
            faults[DISK_FAULT] = self._fill_disk
        return faults

    def catch_up(self):
        """What fell due before a step back waits until the clock has come that far again."""
        self._offset[:] = struct.pack("d", self._latest)

    async def _victim(self, role):
        if role == "database":
            postmaster = psutil.Process(self._postgres.pid)
            return [postmaster, *postmaster.children()]
        while True:
            pids = {int(pid) for pid in re.findall(rf"started {role} (\d+)", self.log)}
            if alive := [
                child for child in psutil.Process(self._supervisor.pid).children() if child.pid in pids
            ]:
                return [self._rng.choice(alive)]
            await asyncio.sleep(0.05)

    async def _kill(self, role):
        _signal(await self._victim(role), signal.SIGKILL)

    async def _kill_postgres(self):
        """All of it, the postmaster alone, or one of its processes."""
        processes = await self._victim("database")
        _signal(self._rng.choice([processes, processes[:1], [self._rng.choice(processes)]]), signal.SIGKILL)

    async def _kill_supervisor(self):
        self._supervisor.kill()
        await self._supervisor.wait()
        await self.start()

    async def _pause(self, role):
        processes = await self._victim(role)
        _signal(processes, signal.SIGSTOP)
        try:
            await asyncio.sleep(self._rng.choice([0.3, 0.3, 1.5 * PATIENCE]))
        finally:
            _signal(processes, signal.SIGCONT)

    async def _silence(self):
        self._link.silence()

    async def _step_clock(self):
        step = self._rng.choice([-2 * DEADLINE, -5, 30, 2 * DEADLINE, 2 * DEADLINE])
        self._offset[:] = struct.pack("d", self._latest + step)
        self._latest += max(step, 0)
        await asyncio.sleep(1)
        self.catch_up()

    async def _reload(self):
        self._supervisor.send_signal(signal.SIGHUP)

    async def _fill_disk(self):
        with filled(self._project.folder.parent):
            await asyncio.sleep(1)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@asynccontextmanager
async def _connected(dsn):
    connection = await asyncpg.connect(dsn)
    try:
        yield connection
    finally:
        connection.terminate()


async def _recover(dsn, campaign, crowd):
    """Returns once hosts are served and jobs end again, with nobody's help."""
    count_ended, ended = "SELECT count(*) FROM ended_job", None
    acked = len(crowd.history.acked)
    while True:
        with suppress(*DATABASE_ERRORS):
            async with _connected(dsn) as connection:
                ended = await connection.fetchval(count_ended) if ended is None else ended
                while (
                    len(crowd.history.acked) < acked + 20 or await connection.fetchval(count_ended) == ended
                ):
                    await campaign.top_up(connection)
                    await asyncio.sleep(0.1)
                await campaign.top_up(connection)
                return
        await asyncio.sleep(0.1)


async def _inflict(site, names, rng, recover, on_fault):
    """Returns the slowest recovery. Half of the cuts are followed by the next fault at once."""
    faults, slowest = site.faults(), (0.0, "")
    await recover()
    for name in names:
        on_fault(name)
        await asyncio.sleep(rng.uniform(0, 0.2))
        async with asyncio.timeout(RECOVERY_SECONDS):
            await faults[name]()
            if name.startswith("cut") and rng.random() < 0.5:
                continue
            began = time.monotonic()
            await recover()
        slowest = max(slowest, (time.monotonic() - began, name))
    return slowest


async def run_faults(
    folder, count, *, seed, hosts=24, only=None, reply_early=False, on_fault=lambda name: None
):
    """The seed fixes the faults and their order, but not the timing. Each kind comes about as often."""
    rng, disk = random.Random(seed), folder / "disk"
    disk.mkdir()
    async with AsyncExitStack() as stack:
        stack.enter_context(small_file_system(disk, 400 + 4 * count))
        project = Project.create(disk / "project", name="Faults")
        postgres = stack.enter_context(EmbeddedPostgres(project.database_folder))
        link = await stack.enter_async_context(Link(postgres.dsn))
        site = Site(folder, project, postgres, link, random.Random(seed), ["--reply-early"] * reply_early)
        await site.start()
        stack.push_async_callback(site.stop)
        async with _connected(postgres.dsn) as connection:
            campaign = await Campaign.start(project, connection, waiting=16 * hosts)
        kinds = [name for name in site.faults() if only is None or re.search(only, name)]
        names = [name for _ in range(0, count, len(kinds)) for name in rng.sample(kinds, len(kinds))][:count]
        url, begun, problems, slowest = f"http://127.0.0.1:{site.port}/", [], {}, (0.0, "")
        async with Crowd([url], campaign.keys, hosts=hosts, seed=seed, patience=PATIENCE) as crowd:
            recover = partial(_recover, postgres.dsn, campaign, crowd)
            try:
                slowest = await _inflict(site, names, rng, recover, lambda n: (begun.append(n), on_fault(n)))
            except TimeoutError:
                problems["service did not resume"] = begun[-1:]
            async with _connected(postgres.dsn) as connection:
                await campaign.finish(connection)
        async with _connected(postgres.dsn) as connection:
            problems |= await audit(project, connection, crowd.history)
    if late := re.findall(r"\w+ \d+ did not stop", site.log):
        problems["a process had to be killed"] = late
    if "Traceback" in site.log:
        problems["the log shows an unforeseen error"] = re.findall(
            r"\n    (\w[\w.]*(?:Error|Exception)\b.*)", site.log
        )
    return Outcome(Counter(begun), crowd.history, problems, slowest, site.log)
