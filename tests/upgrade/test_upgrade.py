"""What a release stored opens whole. Each archive here was written by one, through record.py."""

import json
import os
import subprocess
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from musterd import Client, MusterdError
from musterd.db.embedded import EmbeddedPostgres
from musterd.db.embedded.cluster import installed_programs
from tests.support.commands import Cli, Server, wait_for
from tests.upgrade.hosts import Host, output_of
from tests.upgrade.record import FOLDER, account_call, states

CREDIT = 1e12 / 1e9 / 86400 * 200
"""Of a job with the default estimate."""


@pytest.fixture(params=sorted(FOLDER.glob("*.tar.gz")), ids=lambda path: path.name)
def old(request, tmp_path, monkeypatch):
    """Unpacks an archive. Every command's clock goes on from its time, so that no deadline has passed."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    known = SimpleNamespace(**json.loads((tmp_path / "known.json").read_text()))
    known.hosts = {host["name"]: Host(**host) for host in known.hosts}
    (clock := tmp_path / "clock").mkdir()
    shift = f"import time\ntime.time = lambda real=time.time: real() + {known.time + 60 - time.time()}\n"
    (clock / "sitecustomize.py").write_text(shift)
    monkeypatch.setenv("PYTHONPATH", str(clock), prepend=os.pathsep)
    return known


def test_a_project_goes_on_with_its_tasks_in_flight(old, tmp_path):
    with EmbeddedPostgres(tmp_path / "project" / "database") as database:
        load = [
            installed_programs() / "pg_restore",
            "-1",
            "-d",
            database.dsn,
            tmp_path / "backup/database.dump",
        ]
        subprocess.run(load, check=True)
        carry_on(old, tmp_path / "project", half_uploaded=80_000)


def test_a_backup_is_restored_and_goes_on(old, tmp_path):
    Cli(tmp_path)("restore", tmp_path / "backup", "restored")
    with EmbeddedPostgres(tmp_path / "restored" / "database"):  # or each command would start it
        carry_on(old, tmp_path / "restored", half_uploaded=0)


def carry_on(old, folder, half_uploaded):
    cli = Cli(folder)
    cli("check")
    kept = ("id", "name", "state")
    assert [[job[key] for key in kept] for job in cli.json("jobs")] == [
        [job[key] for key in kept] for job in old.jobs
    ]
    assert "<done>0.5</done>" in cli("trickle", "list").stdout
    assert "out of words" in cli("jobs", "failed_0").stdout

    with Server(folder) as server:
        check_accounts_and_tokens(old, server.url)
        assert old.hosts["added"].held_bytes(server.url, "half_0_0") == half_uploaded
        finish_tasks_in_flight(old, server.url)
        wait_for(lambda: states(cli)["volunteered_0"] == states(cli)["cluster_0"] == "done")
        assert states(cli)["held_0"] == "waiting"
        cli("user", "trust", "added@example.org")  # as the changelog says, since it has a password
        cli("release", "held_0")
        cli("retry", "failed_0")
        (folder / "new.sh").write_text("#!/bin/sh\necho new > out\n")
        cli("app", "add", "new", folder / "new.sh", "--output", "out")  # signs with the old key
        cli("submit", "words", "--name", "waiting")
        ended = wait_for(lambda: work(old, server.url, cli))
        with Client(server.url, old.tokens["lab"]) as client:
            (result,) = client.batch(job_of(old, "unfetched_0")["batch"]).results(timeout=60)
            assert result.read("out") == output_of("unfetched_0")
    assert "Traceback" not in server.log

    done = {job["name"] for job in old.jobs} - {"cancelled_0"} | {"waiting_2"}
    assert ended == dict.fromkeys(done, "done") | {"cancelled_0": "cancelled"}
    cli("fetch", folder / "results", "--new")
    assert not list(folder.glob("results/fetched_0/*"))
    cli("fetch", folder / "results")
    fetched = {path.parent.name: path.read_bytes() for path in Path(folder, "results").glob("*/out")}
    assert fetched == {job: output_of(job) for job in done}
    # One valid task for each job, and two for the pair.
    credit = {user["email"]: user["credit"] for user in cli.json("user", "list")}
    tasks = {"volunteer@example.org": 3, "node@example.org": 2, "added@example.org": len(done) + 1 - 5}
    assert credit == pytest.approx({email: count * CREDIT for email, count in tasks.items()}, abs=0.06)
    cli("check")


def job_of(old, name):
    return next(job for job in old.jobs if job["name"] == name)


def check_accounts_and_tokens(old, url):
    for name in ("added", "volunteer"):
        assert account_call(url, "lookup_account", f"{name}@example.org") == old.hosts[name].key
    operators_batch = job_of(old, "waiting_0")["batch"]
    with Client(url, old.tokens["operator"]) as client:
        assert client.batch(operators_batch).status().waiting == 2
    for token in ("lab", "revoked"):
        with pytest.raises(MusterdError), Client(url, old.tokens[token]) as client:
            client.batch(operators_batch)
    assert not old.hosts["banned"].call(url, 1).results


def finish_tasks_in_flight(old, url):
    for name in ("added", "volunteer", "node"):
        host = old.hosts[name]
        before = host.id, host.code_sign_key, list(host.tasks)
        reply = host.call(url)
        assert (host.id, host.code_sign_key, list(host.tasks)) == before
        assert host.tasks and not reply.aborts and not reply.aborts_if_not_started
        if name == "added":
            assert "<stop_at>7</stop_at>" in reply.trickles_down[0]
            assert "<color>teal</color>" in reply.project_preferences
        for task in list(host.tasks):
            host.finish(url, task)


def work(old, url, cli):
    """The jobs' states, once all have ended."""
    for host in (old.hosts["added"], old.hosts["node"]):
        for result in host.call(url, 4).results:
            host.finish(url, result.name)
    found = states(cli)
    return not {"waiting", "running"} & set(found.values()) and found
