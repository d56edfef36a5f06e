import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.commands import Cli, Server
from tests.support.stock_client import StockClient, require_stock_client

EXAMPLE = Path(__file__).parents[2] / "examples" / "primes"


def set_up(folder):
    command = folder / "bin" / "musterd"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m musterd "$@"\n')
    command.chmod(0o755)
    environment = os.environ | {"PATH": f"{command.parent}:{os.environ['PATH']}"}
    subprocess.run([EXAMPLE / "set_up.sh", folder / "project"], env=environment, check=True)
    return Cli(folder / "project")


def shown_credit(client):
    return float(re.search(r"user_total_credit: (\S+)", client.command("--get_project_status"))[1])


def test_two_stock_clients_count_primes_at_quorum_two_and_show_their_credit(tmp_path):
    require_stock_client()
    cli = set_up(tmp_path)
    with ExitStack() as stack:
        server = stack.enter_context(Server(cli.folder))
        flags = ["--limit", "10000000", "--step", "3000000", "--quorum", "2"]
        command = [sys.executable, EXAMPLE / "combine.py", server.url, cli.folder / "token", *flags]
        combine = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(combine.kill)
        assert combine.stdout.readline() == "Submitted 4 jobs.\n"

        clients = [stack.enter_context(StockClient(tmp_path / user)) for user in ("ann", "bob")]
        for client in clients:
            key = cli("user", "add", f"{client.folder.name}@example.org").stdout.strip()
            client.add_account(server.url, key)
            client.start()
        for client in clients:
            client.hurry(server.url, until=lambda client=client: client.log.count("Finished upload") == 4)
        assert combine.communicate(timeout=100)[0].endswith("There are 664,579 primes below 10,000,000.\n")

        history = cli.json("jobs", "primes_0")["history"]
        assert sorted((task["user"], task["verdict"]) for task in history) == [(1, "valid"), (2, "valid")]
        earned = 4 * history[0]["credit"]
        assert earned > 1
        for client in clients:
            client.hurry(server.url, until=lambda client=client: abs(shown_credit(client) - earned) < 0.01)
        cli("check")
