import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from musterd.db.connections import connect
from musterd.db.embedded import EmbeddedPostgres
from musterd.db.embedded.cluster import installed_programs
from musterd.errors import MusterdError
from musterd.project.folder import Project
from tests.support.commands import Server, wait_for
from tests.support.postgres import run_apart

USER = """
import sys
from pathlib import Path
from musterd.db.embedded import EmbeddedPostgres
with EmbeddedPostgres(Path(sys.argv[1])) as server:
    print(server.pid, flush=True)
    sys.stdin.read()
"""


def start_user(project):
    """A process that uses the database until its stdin is closed."""
    command = [sys.executable, "-c", USER, project.database_folder]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def ask(project, query):
    async def run():
        async with connect(project) as connection:
            return await connection.fetchval(query)

    return run_apart(run())


def running(project):
    """PostgreSQL's processes, and its watchdog."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(project.database_folder / "data"):
                found.append(process)
    return found


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Under a private home, by a path too long for a socket's address."""
    home = tmp_path_factory.mktemp("home")
    home.chmod(0o700)
    project = Project.create(home / ("a long name, with ü & %20 " * 4) / "project")
    ask(project, "INSERT INTO team (name, created_at) VALUES ('kept', 0)")
    yield project
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    shutil.rmtree(home)


def test_it_runs_from_the_first_user_to_the_last(project):
    users = [start_user(project) for _ in range(3)]
    [pid] = {int(user.stdout.readline()) for user in users}
    for user in users:
        assert ask(project, "SELECT name FROM team") == "kept"
        assert pid in {process.pid for process in running(project)}
        user.communicate()
        assert user.returncode == 0
    assert running(project) == []


def test_it_stops_when_its_last_user_is_killed(project):
    with start_user(project) as user:
        user.stdout.readline()
        assert running(project)
        user.kill()
    wait_for(lambda: not running(project))


def test_it_stops_without_its_watchdog(project):
    with EmbeddedPostgres(project.database_folder) as server:
        psutil.Process(server.pid).parent().kill()
        assert ask(project, "SELECT name FROM team") == "kept"
    assert running(project) == []


def test_it_is_durable_and_private(project):
    with EmbeddedPostgres(project.database_folder) as server:
        assert ask(project, "SHOW fsync") == ask(project, "SHOW synchronous_commit") == "on"
        assert ask(project, "SHOW listen_addresses") == ""
        assert psutil.Process(server.pid).uids().effective != 0
        [socket] = [path for path in project.database_folder.rglob(".s.*") if path.is_socket()]
        for path in (project.database_folder, socket.parent, socket):
            assert stat.S_IMODE(path.stat().st_mode) == 0o700


def test_a_copy_opens_beside_its_original(project, tmp_path):
    pid_file = "database/data/postmaster.pid"
    shutil.copytree(project.folder, tmp_path / "copy")
    (tmp_path / "copy/database/data").chmod(0o755)
    with EmbeddedPostgres(project.database_folder):
        shutil.copy(project.folder / pid_file, tmp_path / "copy" / pid_file)
        assert (
            ask(Project.open(tmp_path / "copy"), "UPDATE team SET name = name || '!' RETURNING name")
            == "kept!"
        )
        assert ask(project, "SELECT name FROM team") == "kept"
    shutil.rmtree(tmp_path / "copy")


def test_a_damaged_database_is_named(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(MusterdError, match=r"does not start: .*not a valid data"), EmbeddedPostgres(tmp_path):
        pass


def test_serve_starts_it_again_and_stops_it(project):
    watcher = EmbeddedPostgres(project.database_folder)  # never entered, so it starts nothing
    with Server(project.folder) as server:
        ask(project, "UPDATE team SET total_credit = 5")
        first = watcher.pid
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: watcher.pid not in (first, None))
        assert ask(project, "SELECT total_credit FROM team") == 5
        assert server.stop() == 0
    assert running(project) == []


@pytest.fixture(scope="module")
def neighbour(tmp_path_factory):
    """Another project's server, under the same account."""
    with EmbeddedPostgres(tmp_path_factory.mktemp("neighbour")) as server:
        yield server


@contextmanager
def endless_query(server):
    """Yields the backend, once it is in a loop that never waits."""
    loop = "DO $$ BEGIN RAISE NOTICE '%', pg_backend_pid(); LOOP END LOOP; END $$"
    command = [installed_programs() / "psql", server.dsn, "-c", loop]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as client:
        backend = psutil.Process(int(client.stderr.readline().split()[-1]))
        try:
            yield backend
        finally:
            with suppress(psutil.NoSuchProcess):
                backend.kill()


@pytest.mark.parametrize("with_watchdog", [False, True])
def test_a_long_query_does_not_keep_a_killed_server_down(project, neighbour, with_watchdog):
    others = psutil.Process(neighbour.pid)
    with EmbeddedPostgres(project.database_folder) as server, endless_query(server) as backend:
        assert not server.start_if_stopped() and backend.is_running()
        postmaster = psutil.Process(server.pid)
        if with_watchdog:
            postmaster.parent().kill()
        postmaster.kill()
        wait_for(server.start_if_stopped)
        assert ask(project, "SELECT name FROM team") == "kept"
    assert others.is_running() and not neighbour.start_if_stopped()


def test_nor_does_it_keep_the_last_user_from_leaving(project):
    with start_user(project) as user:
        pid = int(user.stdout.readline())
        with ExitStack() as query:
            with EmbeddedPostgres(project.database_folder) as server:
                query.enter_context(endless_query(server))
            os.kill(pid, signal.SIGKILL)
            user.communicate(timeout=30)
    assert ask(project, "SELECT name FROM team") == "kept"
