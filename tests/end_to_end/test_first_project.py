"""Runs the commands of the README and the first-project guide, on a free port and with a stock client."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import MUSTERD, Cli, wait_for
from tests.support.programs import free_port
from tests.support.stock_client import StockClient

ROOT = Path(__file__).parents[2]


def blocks_of(page):
    text = (ROOT / page).read_text().replace("--port 8000", f"--port {(port := free_port())}")
    text = text.replace("musterd serve &", f"musterd serve --port {port} &").replace(":8000/", f":{port}/")
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


@contextmanager
def terminal(folder):
    """One shell, beside a running client. Gives a function that types commands and returns their output."""
    with StockClient(folder / "client") as client:
        client.start()
        client.wait_for_log("Initialization completed")
        programs = folder / "bin"
        programs.mkdir()
        boinccmd = [shutil.which(client.boinccmd[0]), *client.boinccmd[1:]]
        for name, command in {"musterd": MUSTERD, "boinccmd": boinccmd}.items():
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (programs / name).chmod(0o755)
        environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        shell = subprocess.Popen(["sh", "-e"], cwd=folder, env=environment, start_new_session=True, **pipes)

        def read_until(word):
            lines = []
            while word not in (line := shell.stdout.readline()):
                assert line, f"a command failed after {lines}"
                lines.append(line)
            return "".join(lines)

        def type_in(commands):
            output = ""
            for line in commands.splitlines():
                if line.endswith("&"):
                    print(line, file=shell.stdin, flush=True)
                    read_until("http://")  # a reader, too, waits for the server to print its address
                else:
                    print(f"{line}\necho END-OF-OUTPUT", file=shell.stdin, flush=True)
                    output += read_until("END-OF-OUTPUT")
            return output

        try:
            yield type_in
        finally:
            os.killpg(shell.pid, signal.SIGTERM)
            shell.communicate(timeout=60)  # the server holds the pipe until it has stopped


def wait_until_done(project, count):
    wait_for(lambda: len(Cli(project).json("jobs", "--state", "done")) == count, 120)


def test_the_readme_leads_to_results(tmp_path):
    _make, commands = blocks_of("README.md")
    activate, *start, status, fetch = commands.splitlines()
    assert activate.startswith(". .venv/bin/activate")
    with terminal(tmp_path) as type_in:
        type_in("\n".join(start))
        wait_until_done(tmp_path / "myproject", 3)
        assert "book" in type_in(status)
        type_in(fetch)
    outputs = {
        path.parent.name: int(path.read_text()) for path in tmp_path.glob("myproject/results/*/stdout")
    }
    assert outputs == {"book_0": 3, "book_1": 3, "book_2": 3}


def test_the_guide_leads_to_a_result(tmp_path):
    *start, status, collect = blocks_of("docs/start/first-project.md")
    with terminal(tmp_path) as type_in:
        type_in("".join(start))
        wait_until_done(tmp_path / "words", 1)
        assert "fox" in type_in(status)
        assert type_in(collect).splitlines()[-1].strip() == "4"
