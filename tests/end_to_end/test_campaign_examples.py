"""The pipeline and the optimiser in examples/, with default settings and a client that nobody hurries."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stock_client import StockClient, require_stock_client

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_script(script, *arguments, folder):
    command = folder / "musterd"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m musterd "$@"\n')
    command.chmod(0o755)
    subprocess.run(
        [script, *arguments], env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}, check=True
    )


@pytest.mark.slow
def test_a_stock_client_runs_the_pipeline_and_then_the_optimiser(cli, serve, tmp_path, record_property):
    require_stock_client()
    for script in "pipeline/submit.sh", "optimiser/set_up.sh":
        run_script(EXAMPLES / script, cli.folder, folder=tmp_path)
    server = serve()
    with StockClient(tmp_path / "client", options={"report_results_immediately": 0}) as client:
        client.add_account(server.url, cli("user", "add", "me@example.org").stdout.strip())
        client.start()
        cli("wait", "--batch", "table")
        cli("fetch", tmp_path / "results", "--batch", "table")
        table = (tmp_path / "results" / "table_0" / "table.csv").read_text()
        assert f"```csv\n{table}```" in (EXAMPLES / "pipeline" / "README.md").read_text()

        command = [sys.executable, EXAMPLES / "optimiser" / "optimise.py", server.url, cli.folder / "token"]
        printed = subprocess.check_output([*command, "--generations", "3"], text=True, timeout=200)
    print(printed)
    scores, seconds = zip(*re.findall(r"Generation \d: (\S+) in (\d+) s", printed), strict=True)
    record_property("seconds of each generation", seconds)
    point = json.loads(printed.rpartition("Best point:")[2])
    assert f"{math.dist(point, (3, -2)):.3f}" == scores[-1] == "1.052"
    cli("check")
