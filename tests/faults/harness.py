"""Inflicts random faults on a served project while a `Crowd` works for it, then audits the outcome."""

import asyncio
import mmap
import os
import random
import re
import signal
import socket
import struct
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import asyncpg
import psutil

from musterd.admin.check import STRAY_FILE
from musterd.db.embedded import EmbeddedPostgres
from musterd.db.embedded.cluster import PORT, ROLE
from musterd.db.sessions import DATABASE_ERRORS
from musterd.errors import MusterdError
from musterd.project.folder import Project
from musterd.synthetic.server_process import ServerProcess
from tests.faults.delivery import Submissions, check_delivery
from tests.faults.disk import Disk
from tests.faults.syncs import CAN_RECORD, SYNCS, SyncRecord
from tests.support.audit import DEADLINE, SETTINGS, audit
from tests.support.fleet import Crowd
from tests.support.links import Link
from tests.support.seaweed import Seaweed

PATIENCE = 2.0
"""Hosts give up on an exchange sooner than some stops end, so that stale requests are handled too."""
RECOVERY_SECONDS = 90
DISK_FAULT = "fill the file system"
POWER_FAULT = "cut the power"
REMOVABLE_SYNCS = (*SYNCS, "database")


@dataclass
class Outcome:
    faults: Counter
    history: object
    problems: dict
    slowest_recovery: tuple
    """Seconds from a fault's end until hosts were served and jobs ended again, and that fault."""
    log: str
    delivered_bytes: int
    is_mounted: bool
    """Otherwise the disk was never full, and PostgreSQL's unsynced writes outlasted each power cut."""


class Site:
    """One served project, and all that can befall it."""

    def __init__(self, folder, disk, record, project, bucket, rng, options):
        self._folder, self._disk, self._record, self._project = folder, disk, record, project
        self._bucket, self._rng, self._orphans = bucket, rng, []
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        settings = SETTINGS | {"port": self.port, "workers": 2}
        self._options = [*options, *(f"{name}={value}" for name, value in settings.items())]
        (folder / "clock").write_bytes(bytes(8))
        with (folder / "clock").open("r+b") as file:
            self._offset = mmap.mmap(file.fileno(), 8)
        self._latest = 0.0

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            # The embedded database's own DSN may change when it is opened again.
            short = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "data")
            short.symlink_to(self._project.database_folder / "data")
            self.dsn = f"postgresql://{ROLE}@/postgres?host={short}&port={PORT}&sslmode=disable"
            self._database = stack.enter_context(ExitStack())
            self._open_database()
            self._link = await stack.enter_async_context(Link(self.dsn))
            await self.start()
            stack.push_async_callback(self.stop)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()

    @property
    def log(self):
        return (self._folder / "serve.log").read_text()

    async def start(self):
        arguments = (self._project.folder, self._link.dsn, self._folder / "clock", *self._options)
        command = [sys.executable, "-m", "tests.faults.serve", *arguments]
        # In a thread, since the link to the database runs in this loop.
        server = await asyncio.to_thread(
            ServerProcess, command, self._folder / "serve.log", cwd=Path(__file__).parents[2]
        )
        self._supervisor = server.process

    async def stop(self):
        self._supervisor.terminate()
        await asyncio.to_thread(self._supervisor.wait)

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
        if self._disk.is_mounted:
            faults[DISK_FAULT] = self._fill_disk
        if self._record:
            faults[POWER_FAULT] = self._cut_power
        if self._bucket:
            faults["stop the bucket"] = partial(self._pause, "bucket")
        return faults

    def catch_up(self):
        """What fell due before a step back waits until the clock has come that far again."""
        self._offset[:] = struct.pack("d", self._latest)

    def _open_database(self):
        self._postgres = self._database.enter_context(EmbeddedPostgres(self._project.database_folder))

    async def _victim(self, role):
        if role == "bucket":
            return [psutil.Process(self._bucket.process.pid)]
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
        self._orphans = list(filter(psutil.Process.is_running, self._orphans))
        self._orphans += psutil.Process(self._supervisor.pid).children(recursive=True)
        self._supervisor.kill()
        await asyncio.to_thread(self._supervisor.wait)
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
        with self._disk.filled():
            await asyncio.sleep(1)

    async def _cut_power(self):
        """Every process ends at once. ext4 then drops its cache, and the record all else that is unsynced."""
        parents = [psutil.Process(self._supervisor.pid), psutil.Process(self._postgres.pid)]
        _signal(parents, signal.SIGSTOP)  # so that they start no others
        children = [child for parent in parents for child in parent.children(recursive=True)]
        _signal(processes := [*children, *self._orphans, *parents], signal.SIGSTOP)
        _signal(processes, signal.SIGKILL)
        await asyncio.to_thread(self._supervisor.wait)
        while any(map(_is_alive, processes)):
            await asyncio.sleep(0.01)
        await asyncio.to_thread(self._restore_power)
        await self.start()

    def _restore_power(self):
        self._database.close()
        if self._disk.is_mounted:
            self._disk.lose_power()
        self._record.discard_the_rest(whole=[self._project.database_folder / "data"])
        Project.open(self._project.folder)
        self._open_database()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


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
    async with asyncio.timeout(RECOVERY_SECONDS):
        await recover()
    for name in names:
        on_fault(name)
        await asyncio.sleep(rng.uniform(0, 0.2))
        async with asyncio.timeout(RECOVERY_SECONDS):
            await faults[name]()
            if name.startswith("cut a link") and rng.random() < 0.5:
                continue
            began = time.monotonic()
            await recover()
        slowest = max(slowest, (time.monotonic() - began, name))
    return slowest


def _make_project(folder, bucket):
    project = Project.create(folder, name="Faults")
    if bucket:
        with (folder / "musterd.toml").open("a") as settings:
            settings.writelines(f'{name} = "{value}"\n' for name, value in bucket.settings().items())
            settings.flush()
            os.fsync(settings.fileno())
    return Project.open(project.folder)


async def run_faults(
    folder,
    count,
    *,
    seed,
    hosts=24,
    only=None,
    in_bucket=False,
    reply_early=False,
    without_sync=None,
    on_fault=lambda name: None,
):
    """The seed fixes the faults and their order, but not the timing. Each kind comes about as often."""
    rng, options, record, bucket = random.Random(seed), ["--reply-early"] * reply_early, None, None
    async with AsyncExitStack() as stack:
        disk = stack.enter_context(Disk(folder.resolve(), 600 + 6 * count))
        root = disk.path / "projects"
        if CAN_RECORD and re.search(only or "", POWER_FAULT):
            record = stack.enter_context(SyncRecord(root, folder / "syncs").recording(without_sync))
            options += ["--record", root, folder / "syncs", without_sync or ""]
        if in_bucket:
            (folder / "bucket").mkdir()
            bucket = stack.enter_context(Seaweed(folder / "bucket"))
        project = _make_project(root / "project", bucket)
        site = Site(folder, disk, record, project, bucket, random.Random(seed), options)
        await stack.enter_async_context(site)
        async with _connected(site.dsn) as connection:
            if without_sync == "database":
                await connection.execute("ALTER SYSTEM SET fsync = off")
                await connection.execute("SELECT pg_reload_conf()")
            campaign = await Submissions.start(project, connection, waiting=16 * hosts)
        kinds = [name for name in site.faults() if re.search(only or "", name)]
        names = [name for _ in range(0, count, len(kinds)) for name in rng.sample(kinds, len(kinds))][:count]
        url, begun, problems, slowest, nbytes = f"http://127.0.0.1:{site.port}/", [], {}, (0.0, ""), 0
        async with Crowd([url], campaign.keys, hosts=hosts, seed=seed, patience=PATIENCE) as crowd:
            recover = partial(_recover, site.dsn, campaign, crowd)
            try:
                slowest = await _inflict(site, names, rng, recover, lambda n: (begun.append(n), on_fault(n)))
            except (TimeoutError, MusterdError) as error:
                problems["service did not resume"] = [*begun[-1:], str(error)]
            else:
                async with _connected(site.dsn) as connection:
                    await campaign.finish(connection)
        if not problems:
            async with _connected(site.dsn) as connection:
                problems = await audit(project, connection, crowd.history)
                # A fault may cut a submission short or undo a deletion. That loses nothing.
                problems.pop(STRAY_FILE, None)
                undelivered, nbytes = await check_delivery(
                    project, connection, crowd.history, campaign.names, folder / "fetched"
                )
                problems |= undelivered
    if late := re.findall(r"\w+ \d+ did not stop", site.log):
        problems["a process had to be killed"] = late
    if "Traceback" in site.log:
        problems["the log shows an unforeseen error"] = re.findall(
            r"\n    (\w[\w.]*(?:Error|Exception)\b.*)", site.log
        )
    return Outcome(Counter(begun), crowd.history, problems, slowest, site.log, nbytes, disk.is_mounted)
