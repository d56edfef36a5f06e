"""What the request-path benchmarks share: a scratch project, its server, and the load drivers."""

import argparse
import asyncio
import json
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil
from msgspec.structs import replace

from musterd import Client, Job
from musterd.accounts.users import create_account
from musterd.apps.catalog import add_app, add_version
from musterd.boinc import signing
from musterd.db.connections import Connection, connect, database_dsn
from musterd.files.store import FileStore
from musterd.jobs.submit import copies, submit
from musterd.model.apps import App, AppVersion
from musterd.model.jobs import InputFile, JobSpec, OutputFile
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.synthetic.server_process import MUSTERD, ServerProcess, serve_command

LINUX = "x86_64-pc-linux-gnu"
USERS = 500
HOSTS = 2000
BATCH = 10_000
TASKS_PER_RPC = {"steady": 1, "bulk": 10, "idle": 0}

T = TypeVar("T")


class Rig:
    """A project with users. Each job has one input and, unless its app says otherwise, one output."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.key_file = project.folder / "account-keys.txt"
        self.key_file.write_text("\n".join(self.run(_add_users)))
        self.input = self.store_file("input.txt", b"A small input file.\n")
        self._token = ""
        self.server: ServerProcess | None = None

    def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with connect(self.project) as connection:
                return await work(connection)

        return asyncio.run(connected())

    def store_file(self, name: str, content: bytes) -> InputFile:
        with tempfile.TemporaryFile() as file:
            file.write(content)
            file.seek(0)
            return FileStore(self.project.files_folder).add_input(file, name)

    def add_app(self, name: str, versions: Sequence[tuple[str, str]] = ((LINUX, ""),), **fields: Any) -> App:
        """`versions` pairs platforms with plan classes."""
        program = self.store_file(name, f"#!/bin/sh\necho {name}\n".encode())
        signature = signing.sign(Keys.load(self.project.keys_folder).private_key(), program.md5)
        files = (replace(program, signature=signature, executable=True, main_program=True),)
        fields.setdefault("outputs", (OutputFile(open_name="out.txt"),))

        async def add(connection: Connection) -> App:
            app = await add_app(connection, App(name=name, **fields))
            for platform, plan_class in versions:
                where = {"platform": platform, "plan_class": plan_class}
                await add_version(
                    connection, AppVersion(app_id=app.id, version_num=100, files=files, **where)
                )
            return app

        return self.run(add)

    def submit(self, app: App, count: int, name: str = "", **fields: Any) -> None:
        usual = {"inputs": (self.input,), "outputs": app.outputs, "fpops": 1e11, "memory": 1e7, "disk": 1e7}
        spec = JobSpec(app_id=app.id, **usual | fields)
        name = name or app.name
        self.run(lambda connection: submit(connection, spec, copies(count), now=time.time(), name=name))

    def new_token(self) -> str:
        command = [*MUSTERD, "-C", str(self.project.folder), "token", "add", secrets.token_hex(8)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def top_up(self, url: str, app: str, waiting: int) -> None:
        """Submits through the API until so many jobs wait. Each has a 1 kB input of its own, and earns 1."""
        self._token = self._token or self.new_token()
        with Client(url, self._token) as client:
            for _ in range(self.waiting(), waiting, BATCH):
                jobs = (Job(inputs={"in": secrets.token_hex(512).encode()}) for _ in range(BATCH))
                client.submit(app, jobs, shared=Job(credit=1, fpops=1e11, memory=1e7, disk=1e7))

    def waiting(self) -> int:
        return self.run(
            lambda connection: connection.fetchval("SELECT count(*) FROM open_job WHERE unsent > 0")
        )

    @contextmanager
    def serving(self, *flags: str, **settings: object) -> Iterator[str]:
        """Yields the master URL."""
        log = self.project.folder / "serve.log"
        log.unlink(missing_ok=True)  # `processes` must not find an earlier server's
        with ServerProcess(serve_command(self.project.folder, *flags, **settings), log) as self.server:
            yield self.server.url

    def processes(self) -> dict[str, list[psutil.Process]]:
        log = (self.project.folder / "serve.log").read_text()
        found = {"supervisor": [psutil.Process(self.server.pid)]}
        for role, pid in re.findall(r"started (\w+) (\d+)", log):
            found.setdefault(role, []).append(psutil.Process(int(pid)))
        pid_file = next(self.project.database_folder.rglob("postmaster.pid"))
        postmaster = psutil.Process(int(pid_file.read_text().split()[0]))
        return found | {"PostgreSQL": [postmaster, *postmaster.children()]}

    def megabytes(self) -> dict[str, float]:
        """PSS by role."""
        return {role: sum(map(_pss, processes)) / 2**20 for role, processes in self.processes().items()}

    def vacuums(self) -> int:
        query = "SELECT autovacuum_count FROM pg_stat_user_tables WHERE relname = 'open_job'"
        return self.run(lambda connection: connection.fetchval(query))

    def cpu_seconds(self) -> dict[str, float]:
        """By role, since each began. Children that have ended count too."""
        return {role: sum(map(_cpu_seconds, processes)) for role, processes in self.processes().items()}


def _pss(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except (psutil.NoSuchProcess, psutil.AccessDenied):  # one of PostgreSQL's has just ended
        return 0


def _cpu_seconds(process: psutil.Process) -> float:
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0.0


async def _add_users(connection: Connection) -> list[str]:
    async with connection.transaction():
        accounts = [
            await create_account(connection, f"u{n}@example.org", now=time.time(), vouched=True)
            for n in range(USERS)
        ]
    return [account.authenticator for account in accounts]


@contextmanager
def scratch_rig() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="musterd-benchmark-") as folder:
        project = Project.create(folder, name="Benchmark")
        with database_dsn(project):
            yield Rig(project)


@dataclass
class Run:
    rate: float
    """Tasks a second, or for `idle` requests a second."""
    rpc_per_s: float
    p50_ms: float
    p99_ms: float
    empty_share: float
    driver_us: float
    """The driver's own CPU time for each request."""
    details: dict[str, Any] = field(repr=False)


def load_test(url: str, key_file: Path, workload: str, seconds: float, *flags: str) -> Run:
    command = [*MUSTERD, "loadtest", url, f"--key-file={key_file}", f"--workload={workload}", "--json"]
    found = json_of([*command, f"--seconds={seconds}", f"--hosts={HOSTS}", *flags])
    if found["refused"]:
        sys.exit(f"{found['refused']} requests were turned away: {found['notes']}")
    rate = found["rpc_per_s" if workload == "idle" else "tasks_per_s"]
    latency, empty = found["latency_ms"], found["empty"] / max(found["rpcs"], 1)
    return Run(
        rate, found["rpc_per_s"], latency["p50"], latency["p99"], empty, found["tester_cpu_us_per_rpc"], found
    )


def drive(
    driver: Path, url: str, key_file: Path, workload: str, seconds: float, state: Path, *flags: str
) -> Run:
    """With a driver that is independent of musterd. docs/design/performance.md gives its interface."""
    command = [
        sys.executable,
        str(driver),
        f"--url={url}cgi",
        f"--authenticators={key_file}",
        f"--state={state}",
    ]
    found = json_of([*command, f"--workload={workload}", f"--seconds={seconds}", f"--hosts={HOSTS}", *flags])
    if found["unacked"]:
        sys.exit(f"{found['unacked']} reports were not acknowledged")
    rate, cpu = (
        found["rpc_per_s" if workload == "idle" else "jobs_per_s"],
        found["driver_cpu_s"] / found["rpcs"],
    )
    return Run(
        rate, found["rpc_per_s"], found["p50_ms"], found["p99_ms"], found["empty_share"], 1e6 * cpu, found
    )


def json_of(command: list[str]) -> dict[str, Any]:
    """Both drivers fail on an error or a duplicate task."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    if result.returncode:
        sys.exit(f"the run was not clean: {result.stdout[:2000]}{result.stderr[-2000:]}")
    return json.loads(result.stdout)


def options(description: str, seconds: float = 10) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=seconds, help="of each run")
    return parser


def spread(values: Sequence[float], digits: int = 0) -> str:
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def interleave(sides: dict[str, Callable[[], Run]], runs: int) -> dict[str, list[Run]]:
    """Runs the sides in turn, and prints each one's rate and its ratio to the last one's, run by run."""
    results: dict[str, list[Run]] = {name: [] for name in sides}
    for _ in range(runs):
        for name, side in sides.items():
            results[name].append(side())
    *_, baseline = results.values()
    for name, found in results.items():
        line = f"{name}: {spread([run.rate for run in found])} a second"
        line += f", p99 {spread([run.p99_ms for run in found], 1)} ms"
        line += f", driver {statistics.median(run.driver_us for run in found):.0f} µs a request"
        line += f", empty replies {max(run.empty_share for run in found):.1%} at most"
        if found is not baseline:
            line += f", ratio {spread([a.rate / b.rate for a, b in zip(found, baseline, strict=True)], 2)}"
        print(line, flush=True)
    return results
