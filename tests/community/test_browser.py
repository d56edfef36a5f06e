"""From sign-up to deletion in Chromium, against a server. MUSTERD_SCREENSHOTS names a folder for pictures."""

import asyncio
import json
import os
import time
from pathlib import Path

import pytest

from musterd.community import leaders
from musterd.community.news import add_news
from tests.support.browser import open_page
from tests.support.catalog import add_app, add_jobs
from tests.support.programs import free_port
from tests.support.scheduler import Host
from tests.support.site import PASSWORD, mail_server
from tests.support.web import eventually, fetch

pytestmark = pytest.mark.slow

LOGO = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 2"><circle cx="1" cy="1" r="1"/></svg>'
_EARN = "UPDATE account SET total_credit = total_credit + $1, expavg_credit = 812, expavg_time = $2"


@pytest.mark.parametrize("width", [360, 1280])
async def test_from_sign_up_to_deletion(project, connection, serve, width):
    (site := project.folder / "site").mkdir()
    (site / "logo.svg").write_text(LOGO)
    (site / "about.md").write_text("We search for **large primes**, and publish all that we find.")
    (site / "terms_of_use.txt").write_text("Run this only on computers that you may use.")
    await add_news(connection, "A new prime", "It has *two million* digits.", time.time())
    app = await add_app(connection, "sieve", title="Prime sieve")
    await add_jobs(connection, app, 2, name="sieve")
    await add_jobs(connection, app, memory=64e9)
    url, problems = f"http://127.0.0.1:{(port := free_port())}/", []

    async def post(body):
        return (await fetch(f"{url}cgi", data=body)).body

    async def see(text):
        await page.get_by_text(text).first.wait_for()
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("MUSTERD_SCREENSHOTS"):
            await page.screenshot(
                path=Path(folder, f"{width} {text[:20].partition('<')[0]}.png"), full_page=True
            )

    async def follow(*links):
        for link in links:
            await page.get_by_role("link", name=link, exact=True).first.click()
            await page.wait_for_load_state()

    async def send(button, **fields):
        form = page.locator("form", has=page.get_by_role("button", name=button, exact=True))
        for name, value in fields.items():
            field = form.locator(f"[name={name}]")
            await (field.set_checked(value) if isinstance(value, bool) else field.fill(value))
        async with page.expect_navigation():
            await form.get_by_role("button", name=button, exact=True).click()

    async with mail_server() as mail, open_page(viewport={"width": width, "height": 700}) as page:
        await asyncio.to_thread(serve, "--port", port, master_url=url, **mail.settings)
        page.on("console", lambda message: problems.append(message.text))
        await page.goto(url)
        await see("large primes")
        await follow("Sign up")
        await send("Mail me a link", email="ann@example.org")
        await page.goto((await mail.next()).link)
        await see("Run this only")
        await send("Make my account", name="Ann", new_password=PASSWORD, terms=True, statistics=True)

        await follow("Settings")
        await send("Show my keys", password=PASSWORD)
        await see("Your keys")
        host = Host(post, await page.inner_text("#weak-key"), {"domain_name": "kitchen"})
        await connection.execute("UPDATE account SET vouched = true")
        await host.call()
        for days in range(40, 0, -1):
            await connection.execute(_EARN, 500 + days * 37 % 400, time.time() - days * 86400)
        await host.call(2)
        await host.call(1, list(host.held)[:1])
        await eventually(lambda: connection.fetchval("SELECT count(*) FROM task WHERE credit > 0"))
        await follow("Credit")
        await see("Credit for each day")
        assert (await page.locator("figure path").bounding_box())["height"] > 100
        await follow("Computers")
        await see("Why it last got no work")
        await follow("kitchen")
        await see("MB of memory")
        await follow("Preferences", "work")
        await page.get_by_label("Keep archived data for the project on my computers").uncheck()
        await send("Save", resource_share="50")
        await see("Use the default here")
        assert "<no_archive>1</no_archive>" in await connection.fetchval("SELECT project_prefs FROM account")
        await follow("Computing")
        await see("When to compute")
        await follow("Teams", "Make a team")
        await see("All of this is public")
        await send("Save", name="Night <b>owls</b>", description="We compute\nwhile you sleep.")
        await see("Night <b>owls</b>")
        await leaders.rank(connection, time.time())
        await follow("Leaders")
        await see("Ann")

        await follow("Your account")
        await send("Sign out")
        await follow("Sign in", "Forgot your password?")
        await send("Mail me a link", email="ann@example.org")
        await see("If an account has")
        await page.goto((await mail.next()).link)
        await send("Save", new_password="second secret")
        await follow("Settings")
        async with page.expect_download() as download:
            await page.get_by_role("button", name="Download my data").click()
        assert json.loads((await (await download.value).path()).read_text())["team"] == "Night <b>owls</b>"
        await send("Mail me a link to delete it", password="second secret")
        await page.goto((await mail.next()).link)
        await see("It cannot be undone")
        await send("Delete my account", password="second secret")
        await see("has been deleted")
    assert problems == []
    assert await connection.fetchval("SELECT email FROM account") == "deleted_1"
