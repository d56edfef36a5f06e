"""Debian's unmodified client follows what its user chooses on the pages."""

import asyncio
import re

import pytest

from tests.support.commands import wait_for
from tests.support.site import PASSWORD, Visitor
from tests.support.stock_client import StockClient, require_stock_client

pytestmark = pytest.mark.slow


def test_preferences_terms_links_and_a_notice(project, cli, serve, tmp_path):
    require_stock_client()
    (project.folder / "site").mkdir()
    (project.folder / "site/terms_of_use.txt").write_text("Be kind.")
    (tmp_path / "run.sh").write_text("#!/bin/sh\n")
    for app in "first", "second":
        cli("app", "add", app, tmp_path / "run.sh")
        cli("submit", app, "--name", app, "--fpops", "1e9", "--count", 2)
    cli("news", "add", "A new prime", "It has *two million* digits.")
    url = serve(links='[{name = "Forum", url = "http://127.0.0.1/forum"}]').url

    async def choose(page, **fields):
        async with Visitor(url) as ann:
            await ann.sign_in("ann@example.org")
            assert "Saved" in (await ann.fill(page, "Save", **fields)).words

    def finished(app):
        return len(set(re.findall(rf"got ack for task ({app}\S+)", client.log)))

    # Leaving it checks that nothing went unparsed.
    with StockClient(tmp_path / "client", options={"no_info_fetch": 0}) as client:
        client.start()
        assert "name: Test" in client.command("--get_project_config", url)
        assert "Be kind." in (client.folder / "get_project_config.xml").read_text()  # for the Manager to show
        key = client.create_account(url, "ann@example.org", PASSWORD, "Ann")
        cli("user", "trust", 1)
        asyncio.run(choose("prefs.php", app_id=2, resource_share=42))
        asyncio.run(choose("prefs.php?subset=global", work_buf_min_days=0.2))
        client.attach(url, key)
        client.hurry(url, until=lambda: finished("second") == 2)
        assert "task first" not in client.log and "General prefs: from" in client.log
        assert "resource share: 42.0" in client.command("--get_project_status")

        asyncio.run(choose("prefs.php?venue=work", app_id=1, resource_share=7, no_archive=None))
        asyncio.run(choose("show_host_detail.php?hostid=1", venue="work"))
        client.hurry(url, until=lambda: finished("first") == 2)
        status = client.command("--get_project_status")
        assert "resource share: 7.0" in status
        assert b"gui_urls" not in client.last_reply(url)  # so the client has kept them
        assert "name: Forum" in status and f"URL: {url}hosts_user.php" in status
        wait_for(lambda: "<em>two million</em>" in client.command("--get_notices"))
