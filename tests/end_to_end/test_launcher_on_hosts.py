"""What a stock client makes of the launcher. To try another release, put its `boinc` first on PATH."""

import json
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from musterd.boinc.version_folders import this_platform
from tests.support.commands import wait_for
from tests.support.podman import images, import_image, own_store, podman
from tests.support.replies import untagged
from tests.support.slot import working_in
from tests.support.stock_client import StockClient, require_stock_client

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

EXAMPLE = Path(__file__).parents[2] / "examples" / "container"
BUSY = """#!/bin/sh
[ ! -e state ] || { echo "resumed with $OMP_NUM_THREADS threads and $# argument" | tee frames/2; exit; }
python3 -c 'import time
while time.process_time() < 2.2: pass'
mkdir frames; cat data/* > frames/1
echo 0.4 > fraction_done; touch state
sleep 600
"""
FRAGILE = """#!/bin/sh
case $1 in
    crash) kill -s SEGV $$ ;;
    good) mkdir out; echo 1,2 > out/traj.csv ;;
esac
"""


@pytest.fixture
def client(tmp_path):
    require_stock_client()
    with StockClient(tmp_path / "client", ncpus=2) as client:
        yield client


def attach(client, cli, server):
    client.add_account(server.url, cli("user", "add", "ann@example.org").stdout.strip())
    return server.url


def shown(client, field):
    found = re.search(rf"{field}: (\S+)", client.command("--get_tasks"))
    return float(found[1]) if found else 0.0


def has_ended(cli):
    counts = cli.json("status")["jobs"]
    return not (counts["waiting"] or counts["running"])


def test_progress_cpu_time_a_suspension_and_a_checkpoint(cli, serve, client, tmp_path):
    (tmp_path / "busy.sh").write_text(BUSY)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a").write_text("sent\n")
    flags = ["--output", "frames/", "--checkpoint", "state", "--plan-class", "mt"]
    cli("app", "add", "busy", tmp_path / "busy.sh", *flags)
    cli("submit", "busy", tmp_path / "data", "--name", "busy", "--args", "one")
    url = attach(client, cli, serve())
    client.start()
    client.wait_for_log("Starting task")
    wait_for(lambda: shown(client, "fraction done") == 0.4 and shown(client, "current CPU time") >= 2)
    checkpointed = shown(client, "CPU time at last checkpoint")
    assert 1 <= checkpointed <= shown(client, "current CPU time") < 3

    [sleeper] = (one for one in working_in(client.folder / "slots/0/musterd_task") if one.name() == "sleep")
    client.command("--set_run_mode", "never")
    wait_for(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_STOPPED)
    client.quit()
    assert not sleeper.is_running()
    client.start()
    client.command("--set_run_mode", "always")
    client.hurry(url, until=lambda: "got ack for task" in client.log)
    wait_for(lambda: has_ended(cli))

    cli("fetch", tmp_path / "results")
    frames = {path.name: path.read_text() for path in (tmp_path / "results/busy_0/frames").iterdir()}
    assert frames == {"1": "sent\n", "2": "resumed with 2 threads and 1 argument\n"}
    assert checkpointed <= cli.json("jobs", "busy_0")["history"][0]["cpu_time"] < 3


def test_crashes_are_followed_at_once_by_more_work(cli, serve, client, tmp_path):
    """Nobody presses "update", which would end a back-off. The host holds two tasks at most."""
    (tmp_path / "fragile.sh").write_text(FRAGILE)
    cli("app", "add", "fragile", tmp_path / "fragile.sh", "--output", "out/traj.csv")
    kinds = ["crash"] * 4 + ["forget", "good"]
    jobs = [{"name": f"{kind}{n}", "args": kind, "priority": -n} for n, kind in enumerate(kinds)]
    flags = ["--from", "-", "--max-errors", 0, "--quorum", 1]
    cli("submit", "fragile", *flags, input="\n".join(map(json.dumps, jobs)))
    attach(client, cli, serve(max_wus_in_progress=1))
    client.start()
    client.wait_for_log("got ack for task", count=len(jobs), seconds=200)
    assert "Unrecoverable error" not in client.log
    assert re.findall(r"Starting task (\w+?)_0", untagged(client.log))[-1] in ("forget4", "good5")
    wait_for(lambda: has_ended(cli))

    ends = {job["name"]: (job["state"], job["exit_status"], job["comment"]) for job in cli.json("jobs")}
    assert ends["crash3"] == ("failed", 139, "too many errors; its program exited with status 139")
    assert ends["forget4"] == ("failed", 0, "too many errors; its output out/traj.csv is missing")
    assert ends["good5"] == ("done", 0, "")


def test_the_container_example_from_submit_to_fetch(cli, serve, client, tmp_path):
    release = subprocess.check_output(["boinc", "--version"], text=True).split()[0]
    if tuple(map(int, release.split(".")[:2])) < (8, 2):
        pytest.skip(f"BOINC {release} does not report container engines")
    with own_store():
        python = Path("/usr/bin/python3").resolve()
        import_image("localhost/python", ["/usr/bin/python3"], [f"/usr/lib/{python.name}"])
        podman("build", "--quiet", "--pull-never", "--from", "localhost/python", "-t", "walk", EXAMPLE)
        podman("save", "--quiet", "-o", tmp_path / "walk.tar", "walk")
        podman("image", "rm", "--all")
        import_image("localhost/hello-world", ["/usr/bin/echo"], command='["/usr/bin/echo","Hello"]')
        flags = ["--platform", this_platform(), "--checkpoint", "state.json"]
        flags += ["--output", "stdout", "--output", "distances/"]
        cli("app", "add", "walk", "--image", tmp_path / "walk.tar", *flags, "--", "python3", "/app/walk.py")
        cli("app", "try", "walk", "--args", "1 2500", "--keep", tmp_path / "tried")
        cli("submit", "walk", "--from", EXAMPLE / "jobs.csv", "--name", "walks")
        url = attach(client, cli, serve())
        client.start(hidden=["docker"])
        client.hurry(url, until=lambda: client.log.count("got ack for task") >= 2)
        assert images() == ["localhost/hello-world"]
        client.stop()
    wait_for(lambda: has_ended(cli))
    cli("fetch", tmp_path / "results")
    for name in ("stdout", "distances/0.txt", "distances/1000.txt", "distances/2000.txt"):
        assert (tmp_path / "results/walks_a" / name).read_text() == (tmp_path / "tried" / name).read_text()
    assert 900 < float((tmp_path / "results/walks_b/stdout").read_text().split()[-1].rstrip(".")) < 1100
    assert len(re.findall(r"Started download of app_\w+\.tar", client.log)) == 1
