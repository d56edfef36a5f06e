"""Runs the commands of docs/start/first-project.md, on a free port and with a client of its own."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.support.commands import MUSTERD, wait_for
from tests.support.programs import free_port, is_listening, running
from tests.support.stock_client import StockClient

PAGE = Path(__file__).parents[2] / "docs/start/first-project.md"


def test_the_page_leads_to_a_result(tmp_path):
    port = free_port()
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text().replace("8000", str(port)), re.DOTALL)
    make, submit, serve, attach, status, collect = blocks
    musterd = shlex.join(MUSTERD)

    with StockClient(tmp_path / "client") as client:
        client.start()
        functions = (
            f'musterd() {{ {musterd} "$@"; }}; boinccmd() {{ command {shlex.join(client.boinccmd)} "$@"; }}'
        )

        def shell(commands):
            script = ["sh", "-ec", f"{functions}\n{commands}"]
            return subprocess.run(script, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

        shell(make + submit)
        in_foreground = serve.replace("musterd", musterd, 1).rstrip("& \n")
        with running("sh", "-c", f"cd {shlex.quote(str(tmp_path))} && exec {in_foreground}"):
            wait_for(lambda: is_listening(port))
            client.wait_for_log("Initialization completed")
            shell(attach)
            client.wait_for_log("Computation for task fox_0_0 finished")
            assert "fox" in shell(status)
            wait_for(lambda: '"done":1' in shell("musterd -C words status --json"))
            assert shell(collect).splitlines()[-1].strip() == "4"
