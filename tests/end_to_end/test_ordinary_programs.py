"""Ordinary programs on the stock client: one run, in which the client is stopped and started again."""

import json

import pytest

from tests.support.commands import Cli, Server, wait_for
from tests.support.stock_client import StockClient, require_stock_client

# It waits after the fourth number for as long as the file $1 is missing.
COUNT = """#!/bin/sh
next=1
[ ! -e state ] || read -r next <state
cat input >>out
echo changed >input
while [ "$next" -le 12 ]; do
    echo "$next" | tee -a out
    next=$((next + 1))
    echo "$next" >state
    [ "$next" != 5 ] || until [ -e "$1" ]; do touch "$1.$2"; sleep 0.2; done
done
"""
ECHO = """#!/bin/sh
until [ -e "$1" ]; do sleep 0.2; done
shift
printf '[%s]' "$@"
"""
WORDS = [
    "a  b",
    " ",
    'say "x"',
    "it's",
    "'",
    '{"k":1}',
    "a\\",
    "x>y&z",
    "&amp",
    "$HOME",
    "*",
    "é\u00a0ü",
    "a\tb",
]
ARGS = """"a  b"  ' ' 'say "x"' it's "'" {"k":1} a\\ x>y&z &amp $HOME * é\u00a0ü "a\tb\""""
NUMBERS = "".join(f"{number}\n" for number in range(1, 13))


class Run:
    def __init__(self, folder):
        self.folder, self.cli = folder, Cli(folder / "project")

    def add_app(self, name, script, *flags):
        (self.folder / "run.sh").write_text(script)
        self.cli("app", "add", name, self.folder / "run.sh", "--output", "stdout", *flags)

    def output(self, job, name):
        return (self.folder / "results" / job / name).read_text()

    def has_ended(self):
        return all(job["state"] not in ("waiting", "running") for job in self.cli.json("jobs"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    require_stock_client()
    folder = tmp_path_factory.mktemp("ordinary")
    run, go = Run(folder), folder / "go"
    Cli(folder)("init", folder / "project")
    run.add_app("plain", COUNT, "--output", "out")
    run.add_app("resuming", COUNT, "--output", "out", "--checkpoint", "state")
    run.add_app("echo", ECHO)
    (folder / "input").write_text("sent\n")
    for app in ("plain", "resuming"):
        run.cli("submit", app, folder / "input", "--name", app, "--args", f"{go} {app}")
    jobs = [
        {"name": "words", "args": f"{go} {ARGS}", "walltime": 600},
        {"name": "endless", "args": f"{folder}/never", "walltime": 1, "max_errors": 0},
        {"name": "tiny", "args": str(go), "fpops": 1e6},
    ]
    run.cli("submit", "echo", "--from", "-", input="\n".join(map(json.dumps, jobs)))
    key = run.cli("user", "add", "ann@example.org").stdout.strip()
    with Server(run.cli.folder) as server, StockClient(folder / "client", ncpus=5) as client:
        client.add_account(server.url, key)
        client.start()
        client.hurry(server.url, until=lambda: client.log.count("Starting task") >= len(jobs) + 2)
        wait_for(lambda: len(list(folder.glob("go.*"))) == 2)
        client.quit()
        go.touch()
        client.start()
        client.hurry(server.url, until=lambda: client.log.count("Computation for task") >= len(jobs) + 2)
        client.hurry(server.url, until=run.has_ended)
        run.cli("fetch", folder / "results")
        run.log = client.log
    return run


def test_an_interrupted_program_starts_again_with_its_inputs_as_they_were_sent(run):
    assert run.output("plain_0", "out") == "sent\n" + NUMBERS
    assert run.output("plain_0", "stdout") == NUMBERS
    assert "no 'finished' file" not in run.log  # which tells the volunteer to reset the project


def test_a_program_with_a_checkpoint_goes_on_in_its_folder(run):
    assert run.output("resuming_0", "out") == "sent\n" + NUMBERS.replace("5\n", "changed\n5\n")
    assert run.output("resuming_0", "stdout") == NUMBERS


def test_arguments_arrive_as_given_after_a_restart(run):
    assert run.output("words", "stdout") == "".join(f"[{word}]" for word in WORDS)


def test_a_volunteer_stops_a_task_at_its_walltime(run):
    job = run.cli.json("jobs", "endless")
    [task] = job["history"]
    assert (job["state"], task["exit_status"]) == ("failed", 124)
    assert task["remark"] == "it ran past its walltime of 1 s"


def test_a_small_bound_does_not_become_twelve_hours(run):
    assert run.cli.json("jobs", "tiny")["state"] == "done"
    assert "Elapsed time limit" not in run.log
