"""Debian's unmodified client in the less usual roles. They run side by side, since each mostly sleeps."""

import re
from contextlib import ExitStack

from tests.support.commands import wait_for
from tests.support.replies import untagged
from tests.support.stock_client import StockClient, require_stock_client

OWN_PROGRAM = "#!/bin/sh\necho 0 > boinc_finish_called\n"
PREFERENCES = {
    "project": "<resource_share>50</resource_share>",
    "global": "<work_buf_min_days>0.25</work_buf_min_days>",
}


def test_anonymous_platform_a_generic_coprocessor_a_reset_and_an_abort(cli, serve, tmp_path):
    require_stock_client()
    (tmp_path / "run.sh").write_text('#!/bin/sh\nsleep "$1"\n')
    cli("app", "add", "ported", tmp_path / "run.sh", "--platform", "x86_64-apple-darwin", "--boinc-api")
    cli("app", "add", "mined", tmp_path / "run.sh", "--plan-class", "coproc_miner_asic")
    cli("app", "add", "slow", tmp_path / "run.sh")
    for app in "ported", "mined":
        cli("submit", app, "--name", app, "--args", 0, "--fpops", "1e9", "--count", 2)
    cli("submit", "slow", "--name", "slow", "--args", 600)
    key = cli("user", "add", "ada@example.org").stdout.strip()
    for kind, xml in PREFERENCES.items():
        (tmp_path / "preferences.xml").write_text(f"<{kind}_preferences>{xml}</{kind}_preferences>")
        cli("preferences", "set", "ada@example.org", tmp_path / "preferences.xml")
    url = serve(workload_sim=True, request_job_log=True, request_time_stats_log=True).url

    def acked(client, app):
        return len(set(re.findall(rf"got ack for task ({app}\S+)", client.log)))

    with ExitStack() as stack:  # leaving it checks that no element of ours went unparsed
        anonymous = stack.enter_context(StockClient(tmp_path / "anonymous"))
        anonymous.add_own_program(url, "ported", OWN_PROGRAM)
        miner = stack.enter_context(StockClient(tmp_path / "miner", coprocs={"miner_asic": 1}))
        for client in anonymous, miner:
            client.add_account(url, key)
            client.start()

        miner.hurry(
            url, until=lambda: acked(miner, "mined") == 2 and "Starting task slow_0_0" in untagged(miner.log)
        )
        anonymous.hurry(url, until=lambda: acked(anonymous, "ported") == 2)
        assert "General prefs: from" in miner.log

        miner.command("--project", url, "reset")
        miner.hurry(url, until=lambda: untagged(miner.log).count("Starting task slow_0_0") == 2)
        assert "lost task" in miner.log

        cli("cancel", "slow_0")
        miner.hurry(url, until=lambda: acked(miner, "slow"))
        assert "slow_0_0" not in untagged(miner.command("--get_tasks"))

    expected = {"waiting": 0, "running": 0, "done": 4, "failed": 0, "cancelled": 1}
    wait_for(lambda: cli.json("status")["jobs"] == expected)
