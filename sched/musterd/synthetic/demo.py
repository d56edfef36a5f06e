"""A throwaway project with a running server, for `musterd demo`."""

import tempfile
import time
from asyncio import Runner
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvloop

from musterd.accounts.api_tokens import add_token
from musterd.accounts.users import create_account
from musterd.apps.catalog import add_app
from musterd.apps.programs import ProgramStore, add_versions
from musterd.boinc.version_folders import this_platform
from musterd.db.connections import Connection, connect
from musterd.files.open import open_files
from musterd.jobs.progress import count_jobs
from musterd.jobs.submit import copies, submit
from musterd.model.apps import App, Launch
from musterd.model.jobs import JobSpec
from musterd.model.views import Counts
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.synthetic.hardware import SYSTEMS
from musterd.synthetic.server_process import ServerProcess, serve_command

USERS = 50
_PROGRAM = '#!/bin/sh\necho "Hello from $(uname -n)"\n'


@dataclass
class DemoProject:
    project: Project
    keys: tuple[str, ...]
    _app: App
    _runner: Runner
    _connection: Connection

    def submit(self, count: int) -> None:
        spec = JobSpec(app_id=self._app.id, fpops=1e10, memory=1e8, disk=1e7)
        self._runner.run(submit(self._connection, spec, copies(count), now=time.time(), name="hello"))

    def add_token(self) -> str:
        return self._runner.run(add_token(self._connection, "demo", None, time.time()))

    def counts(self) -> Counts:
        return self._runner.run(count_jobs(self._connection))


@contextmanager
def demo_project() -> Iterator[DemoProject]:
    """A project in a temporary folder, with an app and some users. Its database runs until the end."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="musterd-demo-"))
        project = Project.create(folder, name="Demo")
        runner = stack.enter_context(Runner(loop_factory=uvloop.new_event_loop))
        connecting = connect(project)
        connection = runner.run(connecting.__aenter__())
        stack.callback(lambda: runner.run(connecting.__aexit__(None, None, None)))
        app = runner.run(_add_app(project, connection))
        yield DemoProject(project, runner.run(_add_users(connection)), app, runner, connection)


async def _add_app(project: Project, connection: Connection) -> App:
    program = project.folder / "hello.sh"
    program.write_text(_PROGRAM)
    programs = ProgramStore(open_files(project), Keys.load(project.keys_folder))
    files, launch = [programs.add_ordinary(program)], Launch(program=program.name)
    # Synthetic hosts run nothing, so this machine's launcher serves for their platform too.
    platforms = [SYSTEMS["linux"].platforms[0], this_platform()]
    launchers = dict.fromkeys(platforms, programs.add_launcher(this_platform(), launch))
    async with connection.transaction():
        app = await add_app(connection, App(name="hello"))
        await add_versions(
            connection, app, files, platforms, now=time.time(), launch=launch, launchers=launchers
        )
    return app


async def _add_users(connection: Connection) -> tuple[str, ...]:
    async with connection.transaction():
        emails = [f"user{number}@example.org" for number in range(USERS)]
        accounts = [
            await create_account(connection, email, now=time.time(), vouched=True) for email in emails
        ]
    return tuple(account.authenticator for account in accounts if account)


def serving(folder: Path, *flags: str) -> ServerProcess:
    return ServerProcess(serve_command(folder, *flags, daily_result_quota=0), folder / "serve.log")
