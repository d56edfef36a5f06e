import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from musterd.boinc.request import SchedulerRequest
from musterd.server.children import BEAT_SECONDS, Heartbeat
from musterd.server.logs import SafeFormatter
from musterd.synthetic.writer import render_request
from tests.support.catalog import PLATFORM
from tests.support.commands import wait_for

ROLES = ("worker", "feeder", "backend")


def page(server, path="", body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(server.url + path, body, timeout=60) as reply:
        return reply.read().decode()


def alive(pids):
    living = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                living.append(pid)
    return living


def children(server):
    return [pid for role in ROLES for pid in server.pids(role)]


def slots_file(server):
    maps = psutil.Process(server.pid).memory_maps()
    return next(Path(each.path) for each in maps if each.path.endswith(".slots"))


def test_any_process_that_dies_is_replaced(serve):
    server = serve()
    for role in ROLES:
        [pid] = server.pids(role)
        os.kill(pid, signal.SIGKILL)
        assert "Test" in page(server)
        wait_for(lambda role=role: len(server.pids(role)) == 2)
        assert f"{role} {pid} was killed by signal 9" in server.log
    assert len(alive(children(server))) == 3


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_it_stops_cleanly(serve, send, number):
    server = serve("--workers", 2, "--no-backend")
    assert [len(server.pids(role)) for role in ROLES] == [2, 1, 0]
    slots = slots_file(server)
    send(server.pid, number)
    assert server.process.wait(60) == 0
    assert alive(children(server)) == []
    assert not slots.exists()
    assert "WARNING" not in server.log
    assert "ERROR" not in server.log


def test_it_runs_as_many_backends_as_asked(serve):
    server = serve("--backends", 3)
    wait_for(lambda: len(alive(server.pids("backend"))) == 3)
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert "WARNING" not in server.log


def test_it_starts_again_after_sigkill(serve):
    first = serve()
    first.process.kill()
    second = serve("--port", first.port)
    assert alive(children(first)) == []
    assert "Test" in page(second)


def test_a_second_server_and_a_busy_port_are_refused(serve, cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"port {port}: the port is in use" in cli.refused("serve", "--port", port)
    server = serve()
    assert f"already being served, by process {server.pid}" in cli.refused("serve", "--port", 0)
    assert slots_file(server).exists()
    assert "Test" in page(server)


def test_a_bad_or_missing_file_gets_one_line(project, cli):
    (project.folder / "plan_class_spec.xml").write_text("<plan_classes><plan_class>")
    assert "plan_class_spec.xml" in cli.refused("serve", "--port", 0)
    (project.keys_folder / "upload_secret").unlink()
    assert "upload_secret: No such file" in cli.refused("serve", "--port", 0)


def test_a_worker_starts_while_the_database_is_away(project, databases, serve):
    server = serve()
    request = render_request(
        SchedulerRequest(authenticator="0" * 32, major_version=8, platform_name=PLATFORM)
    )
    with databases.closed(project.settings.server.database):
        os.kill(server.pids("worker")[0], signal.SIGKILL)
        assert "<project_is_down/>" in page(server, "cgi", request)
    wait_for(lambda: "<project_is_down/>" not in page(server, "cgi", request))
    assert len(server.pids("worker")) == 2


def test_sighup_reads_the_settings_again(project, serve):
    server = serve()
    path = project.folder / "musterd.toml"
    settings = path.read_text()

    path.write_text(settings + "prot = 1\n")
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "keeping the old settings" in server.log)
    assert len(children(server)) == 3

    path.write_text(settings.replace('"Test"', '"Renamed"'))
    old = children(server)
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "Renamed" in page(server))  # and no request fails meanwhile
    wait_for(lambda: not alive(old) and len(alive(children(server))) == 3)


STAND_INS = """
import asyncio, os, signal, sys, time
from musterd.server import children
from musterd.server.children import Role
from musterd.server.logs import set_up_logging
from musterd.server.supervisor import supervise
from musterd.project.folder import Project
from musterd_ext.slots import SlotArray

async def broken(context):
    raise RuntimeError("out of order")

async def slow_to_finish(context):
    try:
        print("working", flush=True)
        await asyncio.Future()
    finally:
        print("finishing", flush=True)
        await asyncio.to_thread(os.read, 0, 1)
        print("finished", flush=True)

async def stopped_with_the_lock(context):
    if os.path.exists(mark := context.project.folder / "once"):
        print("replaced", flush=True)
    else:
        mark.touch()
        slots = SlotArray.open(context.slots_path)
        slots.lock.acquire()
        os.kill(os.getpid(), signal.SIGSTOP)
    await asyncio.Future()

async def idle(context):
    await asyncio.Future()

children.BEAT_SECONDS = 0.1  # so hang_seconds lasts ten of the supervisor's ticks
set_up_logging()
roles = [Role(name, globals()[name], listens=True, hang_seconds=1) for name in sys.argv[2:]]
supervise(lambda: Project.open(sys.argv[1], ["port=0"]), roles, print)
"""


def supervise(project, *roles):
    command = [sys.executable, "-c", STAND_INS, project.folder, *roles]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, process_group=0, **pipes)


def test_a_worker_that_cannot_start_ends_the_attempt(project):
    output, log = supervise(project, "broken").communicate(timeout=60)
    assert output == ""
    assert log.count("RuntimeError: out of order") == 4
    assert "the broken cannot start" in log


def test_a_worker_gets_time_to_finish(project):
    process = supervise(project, "slow_to_finish")
    assert process.stdout.readline() == "working\n"
    process.terminate()
    assert process.stdout.readline() == "finishing\n"
    os.killpg(process.pid, signal.SIGTERM)
    assert process.communicate(timeout=60)[0] == "finished\n"
    assert process.returncode == 0


def test_a_process_that_stands_still_is_replaced_and_an_idle_one_is_not(project):
    process = supervise(project, "idle", "stopped_with_the_lock")
    try:
        assert process.stdout.readline() == "replaced\n"
    finally:
        process.terminate()
    log = process.communicate(timeout=60)[1]
    assert re.findall(r"(\w+) \d+ has stood still for \d+ s: killing it", log) == ["stopped_with_the_lock"]


def test_a_pause_of_the_supervisor_itself_is_not_held_against_a_process(monkeypatch):
    heartbeat, later = Heartbeat(), time.monotonic() + 3600
    monkeypatch.setattr("musterd.server.children.time", SimpleNamespace(monotonic=lambda: later))
    heartbeat.check()
    assert heartbeat.silent_seconds == BEAT_SECONDS


def test_a_log_line_cannot_be_forged_or_hold_a_key():
    try:
        raise ValueError("GET /lookup_account.php?passwd_hash=secret\n2030-01-01 forged")
    except ValueError:
        arguments = ("a\nb\x1b[2J /x?authenticator=secret",)
        record = logging.LogRecord("musterd", logging.ERROR, "", 0, "host %s", arguments, sys.exc_info())
    first, *rest = SafeFormatter().format(record).splitlines()
    assert first.endswith(r"host a\nb\x1b[2J /x?...")
    assert all(line.startswith("    ") and "=secret" not in line for line in rest)


def test_workers_give_way_to_the_backend(serve):
    server = serve()
    (worker,), (backend,) = server.pids("worker"), server.pids("backend")
    wait_for(lambda: os.getpriority(os.PRIO_PROCESS, worker) > os.getpriority(os.PRIO_PROCESS, backend))
