import hashlib
import time

import msgspec
import pytest

from musterd.files.outputs import OutputRecord
from musterd.files.upload_rows import ROW_VERSIONS
from musterd.model.tasks import Ending, Outcome, Verdict
from tests.support.commands import wait_for
from tests.support.stock_client import StockClient, require_stock_client

JOBS = 100_000
CONTENT = b"3\n"

_FINISH_ALL = f"""
WITH done AS (DELETE FROM open_job WHERE id <= {JOBS} RETURNING id),
    uploads AS (INSERT INTO upload SELECT id, 0, 0, 0, md5($1::bytea), sha256($1), $1 FROM done),
    ended AS (INSERT INTO ended_job SELECT id, 1, id, $3, 0, {Ending.DONE} FROM done),
    progress AS (INSERT INTO batch_progress (batch_id, done) VALUES (1, {JOBS}))
INSERT INTO task
SELECT id, 0, 0, 0, $3, $3, 1, 0, 0, 0, 0, 0, {Outcome.SUCCESS}, {Verdict.VALID}, '', $2 FROM done
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_stock_client_reduces_the_outputs_of_100000_jobs(cli, serve, connection, tmp_path):
    require_stock_client()
    script = tmp_path / "add.sh"
    script.write_text("#!/bin/sh\nfind . -name out -exec cat {} + | awk '{s += $1} END {print s}' >sum\n")
    cli("app", "add", "add", script, "--output", "sum")
    cli("submit", "add", "--name", "part", "--count", JOBS, "--output", "out")
    cli("submit", "add", "--name", "total", "--gather", "part")
    record = OutputRecord("out_0", len(CONTENT), hashlib.md5(CONTENT).hexdigest(), ROW_VERSIONS[0])
    await connection.execute(_FINISH_ALL, CONTENT, msgspec.msgpack.encode([record]), time.time())

    server = serve()
    with StockClient(tmp_path / "client") as client:
        client.add_account(server.url, cli("user", "add", "me@example.org").stdout.strip())
        client.start()
        wait_for(lambda: "Reporting 1 completed" in client.log, 400)
        wait_for(lambda: cli.json("jobs", "total_0")["state"] == "done")
    cli("fetch", tmp_path / "results", "--batch", "total")
    assert (tmp_path / "results" / "total_0" / "sum").read_text() == f"{3 * JOBS}\n"
