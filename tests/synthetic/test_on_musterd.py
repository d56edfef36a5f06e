"""Synthetic hosts against a real server."""

import os
import re
import signal
import subprocess

import psutil
import pytest

from musterd.accounts.users import create_account
from tests.support.commands import MUSTERD, wait_for


@pytest.mark.parametrize("workload", ["steady", "fleet", "files"])
async def test_the_load_testers_counts_equal_the_databases(workload, cli, serve, connection, tmp_path):
    (program := tmp_path / "program").write_text("#!/bin/sh\n")
    cli("app", "add", "app", program, "--platform", "x86_64-pc-linux-gnu", "--output", "out")
    (data := tmp_path / "data").write_text("input")
    cli("submit", "app", data, "--count", 3000)
    key = (await create_account(connection, "load@example.org", now=0, vouched=True)).authenticator
    flags = "--key", key, "--hosts", 5, "--rate", 20, "--seconds", 2, "--workload", workload, "--transfers"
    found = cli.json("loadtest", serve().url, *flags)
    assert found["tasks"] == found["acked"] == found["uploads"] >= 10
    wait_for(lambda: not cli.json("status")["jobs"]["running"])
    stored = await connection.fetchrow(
        """SELECT (SELECT count(*) FROM host), (SELECT sum(revision) FROM host_state),
           (SELECT count(*) FROM task), (SELECT count(*) FROM task WHERE outcome = 1 AND credit = 0)"""
    )
    assert tuple(stored) == (found["registered"], found["rpcs"], found["acked"], 0)


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_demo_leaves_nothing_behind(interrupted, tmp_path):
    command = [*MUSTERD, "demo", *(["--seconds", "600"] if interrupted else [])]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, process_group=0
    ) as demo:
        try:
            assert any("Serving it at" in line for line in demo.stdout)
            started = [
                p
                for p in psutil.process_iter(["cmdline"])
                if str(tmp_path) in " ".join(p.info["cmdline"] or ())
            ]
            if interrupted:
                os.killpg(demo.pid, signal.SIGINT)
            output = demo.stdout.read()
        except BaseException:
            demo.terminate()
            raise
    if not interrupted:
        assert demo.returncode == 0
        assert re.search(r"finished 5,000 jobs in .* [\d,]+ jobs a second", output)
        assert "boinccmd --project_attach" in output
        assert "/console/#token=musterd_" in output
    assert len(started) > 1
    assert not psutil.wait_procs(started, timeout=30)[1]
    assert not list(tmp_path.iterdir())
