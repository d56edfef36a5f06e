"""Records what the installed BOINC client posts to musterd: `python -m tests.recordings.record`.

The project lives only for the run, so the keys in the recordings open nothing.
"""

import re
import tempfile
from pathlib import Path

from musterd.project.folder import Project
from tests.support.commands import Cli, Server
from tests.support.relay import Relay
from tests.support.stock_client import StockClient

SCRIPT = """#!/bin/sh
printf 'awkward: </result> ]]> & caf\\303\\251 \\377\\n' >&2
[ "$1" != fail ] || exit 7
[ "$1" != slow ] || sleep 600
yes "$1" | head -n "$2" > out.txt
echo 0 > boinc_finish_called
"""
JOBS = {"small": "hello 2", "large": "hello 2000", "fail": "fail", "slow": "slow"}
# Each recording is the first body that matches.
WANTED = {
    "first_contact.xml": rb"<hostid>0<.*<platform_name>(?!anonymous)",
    "anonymous_platform.xml": rb"<platform_name>anonymous<",
    "reports.xml": rb"<result>",
    "upload.txt": rb"<file_upload>.*<name>small_",
    "size_query.txt": rb"<get_file_size>large_",
}


def first_matches(relay):
    bodies = [body for _, body in relay.posts]
    matches = {
        name: [body for body in bodies if re.search(pattern, body, re.S)] for name, pattern in WANTED.items()
    }
    return all(matches.values()) and {name: found[0] for name, found in matches.items()}


def record(folder):
    cli = Cli(Project.create(folder / "project", name="Recordings").folder)
    (folder / "program").write_text(SCRIPT)
    options = {"suppress_net_info": 1, "report_results_immediately": 0}
    with (
        Server(cli.folder) as server,
        Relay(server) as relay,
        StockClient(folder / "usual", coprocs={"miner_asic": 1}, options=options) as usual,
        StockClient(folder / "anonymous", options=options) as anonymous,
    ):
        cli("app", "add", "echo", folder / "program", "--output", "out.txt")
        for name, args in JOBS.items():
            cli("submit", "echo", "--name", name, "--args", args, "--fpops", "1e9", "--max-errors", "0")
        anonymous.add_own_program(relay.url, "own", SCRIPT)
        for name, client in ("usual", usual), ("anonymous", anonymous):
            client.add_account(relay.url, cli("user", "add", f"{name}@example.org").stdout.strip())
            client.start()
        usual.wait_for_log("Finished upload|Computation for task fail", count=3)
        return usual.hurry(relay.url, until=lambda: first_matches(relay))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, body in record(Path(scratch)).items():
            Path(__file__).with_name(name).write_bytes(body)
