"""Has a release of musterd make a project with work in every state, and packs it for test_upgrade.py.

    python -m tests.upgrade.record /path/to/that/installation/bin/musterd

The archive holds `project/`, `backup/` and `known.json`, which is what the hosts and the operator knew.
The project's database is the backup's dump, since PostgreSQL's own folder is large. The keys are throwaway.
"""

import hashlib
import json
import sys
import tarfile
import tempfile
import time
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

from musterd.boinc.request import Trickle
from tests.support import commands
from tests.support.commands import Cli, Server, wait_for
from tests.support.scheduler import report
from tests.upgrade.hosts import Host, exchange

FOLDER = Path(__file__).resolve().parent
PASSWORD = "throwaway password"


def account_call(url, page, email):
    """The account's key."""
    digest = hashlib.md5(f"{PASSWORD}{email}".encode()).hexdigest()
    answer = exchange(f"{url}{page}.php?email_addr={email}&passwd_hash={digest}&user_name=Volunteer").decode()
    return answer.partition("<authenticator>")[2].partition("<")[0]


def states(cli):
    return {job["name"]: job["state"] for job in cli.json("jobs")}


def fill(cli):
    def submit(name, *flags):
        Path(f"{name}.txt").write_text(f"input of {name}\n")
        cli("submit", "words", f"{name}.txt", "--args", f"{name}.txt", "--name", name, *flags)

    def take(host):
        return wait_for(lambda: host.call(server.url, 1).results)[0].name

    def add_user(email, *flags):
        return cli("user", "add", email, *flags).stdout.strip()

    Path("words.sh").write_text('#!/bin/sh\nwc -w < "$1" > out\n')
    cli("app", "add", "words", "words.sh", "--output", "out")
    cli("keys", "rotate")
    cli("queue", "add", "nodes", "--cluster", "--limit", "max_running=1")
    flags = {"operator": (), "lab": ("--owner", "lab"), "revoked": ()}
    tokens = {name: cli("token", "add", name, *flags[name]).stdout.strip() for name in flags}
    cli("token", "revoke", "revoked")
    added = Host("added", add_user("added@example.org", "--password", PASSWORD, "--team", "Team"))
    Path("preferences.xml").write_text("<project_preferences><color>teal</color></project_preferences>")
    cli("preferences", "set", "added@example.org", "preferences.xml")
    node = Host("node", add_user("node@example.org"))

    with Server(cli.folder) as server:
        volunteer = Host("volunteer", account_call(server.url, "create_account", "volunteer@example.org"))
        banned = Host("banned", volunteer.key)
        for host in (added, volunteer, node, banned):
            host.call(server.url)
        cli("host", "ban", banned.id)
        cli("node", "add", node.id, "--name", "n1")

        submit("fetched")
        added.finish(server.url, take(added))
        wait_for(lambda: states(cli)["fetched_0"] == "done")
        cli("fetch", "results")
        submit("unfetched", "--owner", "lab")
        volunteer.finish(server.url, take(volunteer))
        submit("failed", "--max-errors", 0)
        added.call(server.url, reports=[report(take(added), 1, stderr="out of words")])
        submit("cancelled")
        cli("cancel", "cancelled_0")
        submit("pair", "--quorum", 2)
        take(added)
        volunteer.finish(server.url, take(volunteer))
        submit("running")
        running = take(added)
        added.call(server.url, trickles=(Trickle(running, time.time(), "progress", "<done>0.5</done>"),))
        submit("volunteered", "--owner", "lab")
        take(volunteer)
        submit("uploaded")
        assert added.upload(server.url, take(added)) == 0
        submit("half")
        assert added.upload(server.url, take(added), leave_out=80_000) == 1
        submit("reported")
        reported = take(added)
        submit("cluster", "--queue", "nodes", "--count", 2, "--ncpus", 2, "--walltime", "2:00:00")
        take(node)
        wait_for(lambda: {"done", "failed"} == {states(cli)[job] for job in ("unfetched_0", "failed_0")})
    with Server(cli.folder, "--no-backend") as server:
        added.finish(server.url, reported)
    submit("waiting", "--count", 2)
    submit("held")
    cli("hold", "held_0")
    cli("trickle", "send", running, "<stop_at>7</stop_at>")
    cli("backup", "backup")
    cli("check")
    hosts = [asdict(host) for host in (added, volunteer, node, banned)]
    return {"time": time.time(), "hosts": hosts, "tokens": tokens, "jobs": cli.json("jobs")}


def _packed(member):
    if member.name in ("project/database", "project/run") or member.name.endswith(".log"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(program):
    commands.MUSTERD = (str(Path(program).absolute()),)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        version = Cli(folder)("--version").stdout.split()[-1]
        Cli(folder)("init", "project", "--name", "Upgrade")
        Path("known.json").write_text(json.dumps(fill(Cli(Path(folder, "project"))), indent=1))
        with tarfile.open(FOLDER / f"{version}.tar.gz", "w:gz") as archive:
            for part in ("known.json", "project", "backup"):
                archive.add(part, filter=_packed)


if __name__ == "__main__":
    main(*sys.argv[1:])
