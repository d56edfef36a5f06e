"""Debian's unmodified BOINC client against `musterd serve`, set up through the command line."""

import re
from contextlib import ExitStack, suppress

import psutil

from musterd.db.connections import connect
from tests.support.commands import wait_for
from tests.support.postgres import run_apart
from tests.support.relay import Relay
from tests.support.stock_client import StockClient, require_stock_client

SCRIPT = """#!/bin/sh
case $1 in
    fail) printf 'no luck: </result> ]]> </stderr_out> & caf\\303\\251\\n' >&2; exit 7 ;;
    endless) sleep 600 ;;
esac
tr a-z A-Z < words.txt > loud.txt
printf '[%s]' "$@"
"""
WORDS = "hello, grid\n" * 200_000  # enough for a size query and `Expect: 100-continue`


def add_app(cli, folder):
    (folder / "shout.sh").write_text(SCRIPT)
    (folder / "words.txt").write_text(WORDS)
    cli("app", "add", "shout", folder / "shout.sh", "--output", "loud.txt", "--output", "stdout")

    def submit(name, args, *flags):
        cli("submit", "shout", folder / "words.txt", "--name", name, "--args", args, "--fpops", "1e9", *flags)

    return submit


def sleeper_of(client):
    for process in psutil.Process(client.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.cmdline() == ["sleep", "600"]:
                return process
    return None


def test_creates_an_account_runs_a_script_and_returns_its_outputs(cli, serve, tmp_path):
    with StockClient(tmp_path / "client", ncpus=8) as client:
        client.start()
        submit = add_app(cli, tmp_path)
        submit("good", "one 'two words' a&b", "--count", "3")
        submit("bad", "fail", "--max-errors", "0")
        submit("endless", "endless")
        url = serve().url
        assert re.search(r"name: Test\b", client.command("--get_project_config", url))
        key = client.create_account(url, "Ada@example.org", "secret", "Ada")
        cli("user", "trust", "ada@example.org")
        client.attach(url, key)
        assert client.lookup_account(url, "ada@example.org", "secret") == key

        sleeper = client.hurry(url, until=lambda: sleeper_of(client))
        task = cli.json("jobs", "endless_0")["history"][0]["name"]
        client.command("--task", url, task, "suspend")
        wait_for(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_STOPPED, 30)
        client.command("--task", url, task, "resume")
        wait_for(lambda: (again := sleeper_of(client)) and again.status() != psutil.STATUS_STOPPED)
        cli("cancel", "endless_0")
        client.hurry(url, until=lambda: len(set(re.findall(r"got ack for task (\S+)", client.log))) == 5)
        assert sleeper_of(client) is None

    expected = {"waiting": 0, "running": 0, "done": 3, "failed": 1, "cancelled": 1}
    wait_for(lambda: cli.json("status")["jobs"] == expected)
    cli("fetch", tmp_path / "results")
    for number in range(3):
        assert (tmp_path / f"results/good_{number}/loud.txt").read_text() == WORDS.upper()
        assert (tmp_path / f"results/good_{number}/stdout").read_text() == "[one][two words][a&b]"
    (failed,) = cli.json("jobs", "--state", "failed")
    assert failed["exit_status"] == 7
    assert failed["stderr"].endswith("no luck: </result> ]]> </stderr_out> & café")
    assert "no luck" in cli("jobs").stdout


def test_shows_why_a_request_is_refused_and_nothing_is_stored(project, cli, serve, tmp_path):
    require_stock_client()
    add_app(cli, tmp_path)("waiting", "")
    key = cli("user", "add", "ada@example.org").stdout.strip()
    server = serve()
    limit = project.settings.server.max_request_bytes
    damage_by_message = {
        "account key is not valid": lambda body: body.replace(key.encode(), b"0" * 32),
        "does not support the platform 'pdp11-dec-unix'": lambda body: re.sub(
            rb"\w+-\w+-linux-gnu", b"pdp11-dec-unix", body
        ),
        "cut short": lambda body: body[: len(body) // 2],
        "does not start with": lambda body: b"\xff\0garbage",
        "limit of 64 MB": lambda body: body.ljust(limit + 1),
    }
    with ExitStack() as stack:
        clients = {}
        for number, (message, damage) in enumerate(damage_by_message.items()):
            client = clients[message] = stack.enter_context(StockClient(tmp_path / f"client{number}"))
            client.add_account(stack.enter_context(Relay(server, damage)).url, key)
            client.start()
        for message, client in clients.items():
            client.wait_for_log(rf"\[Test\] .*{message}", seconds=40)

    async def count_rows():
        async with connect(project) as connection:
            return [
                await connection.fetchval(f"SELECT count(*) FROM {table}")
                for table in ("host", "running_task")
            ]

    assert run_apart(count_rows()) == [0, 0]


def test_resumes_an_upload_that_was_cut(cli, serve, tmp_path):
    def cut_the_first_attempt(body):
        return body[:-1000] if len(body) > len(WORDS) else body

    with StockClient(tmp_path / "client") as client:
        add_app(cli, tmp_path)("job", "")
        with Relay(serve(), cut_the_first_attempt) as relay:
            client.add_account(relay.url, cli("user", "add", "ada@example.org").stdout.strip())
            client.start()
            (name,) = client.wait_for_log(r"Backing off \S+ on upload of (\S+)")
            client.command("--file_transfer", relay.url, name, "retry")
            client.wait_for_log("got ack for task")
    assert any(b"<offset>%d</offset>" % (len(WORDS) - 1000) in body for _, body in relay.posts)
    wait_for(lambda: cli.json("status")["jobs"]["done"])
    cli("fetch", tmp_path / "results")
    assert (tmp_path / "results/job_0/loud.txt").read_text() == WORDS.upper()
