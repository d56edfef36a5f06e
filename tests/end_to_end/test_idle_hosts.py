"""Stock clients that have backed off come for new work by themselves."""

import time
from contextlib import ExitStack

import pytest

from tests.support.commands import wait_for
from tests.support.stock_client import StockClient

HOSTS = 10


@pytest.mark.slow
def test_idle_hosts_start_new_work_unprompted(cli, serve, tmp_path):
    (tmp_path / "nap.sh").write_text("#!/bin/sh\nsleep 600\n")
    cli("app", "add", "nap", tmp_path / "nap.sh")
    key = cli("user", "add", "ada@example.org").stdout.strip()
    url = serve(max_wus_in_progress=1).url
    with ExitStack() as stack:
        clients = [stack.enter_context(StockClient(tmp_path / f"client{n}", ncpus=1)) for n in range(HOSTS)]
        for client in clients:
            client.add_account(url, key)
            client.start()
        for client in clients:
            client.wait_for_log("got 0 new tasks", count=2)
        cli("submit", "nap", "--count", HOSTS)
        submitted = time.monotonic()
        wait_for(lambda: all("Starting task" in client.log for client in clients), 120)
        print(f"All had started after {time.monotonic() - submitted:.1f} s")
