import asyncio
import re
import shutil
import time
from types import SimpleNamespace

import lxml.html
import pytest
from playwright.async_api import expect

from musterd.accounts.api_tokens import add_token, revoke_token
from musterd.accounts.console_sessions import MAX_PER_TOKEN, open_session, session_token
from musterd.db.connections import connect
from tests.support.browser import line_sizes, open_page
from tests.support.catalog import add_app, add_jobs
from tests.support.commands import Server
from tests.support.postgres import run_apart
from tests.support.scheduler import report
from tests.support.web import eventually, fetch, new_host

MARKUP = "<img src=x onerror=alert(1)><b id=injected>\"'&amp;"
LISTS = [
    "",
    "apps",
    "queues",
    "batches",
    "jobs",
    "hosts",
    "users",
    "users/1",
    "users/1/ban",
    "hosts/1/ban",
    "batches/1/cancel",
    "log",
    "batches/1",
    "jobs/1",
    "hosts/1",
    "hosts/1?explain",
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(module_project, module_serve):
    """Job 1 has failed on host 1, and every name that strangers choose is markup."""
    server = module_serve(daily_result_quota=0, long_name=f"Test {MARKUP}")

    async def prepare():
        async with connect(module_project) as connection:
            app = await add_app(connection, "sieve", title=MARKUP)
            host = await new_host(
                server, connection, "odd@example.org", MARKUP, domain_name=MARKUP, p_model=MARKUP
            )
            await host.call(1)
            await add_jobs(connection, app, name="odd", now=time.time(), max_errors=0)
            [task] = await eventually(lambda: work_for(host))
            await host.call(0, [report(task.name, 3, stderr=f"line one\n{MARKUP}")])
            await eventually(lambda: connection.fetchval("SELECT count(*) FROM ended_job"))
            await connection.execute(
                "UPDATE job SET name = $1::text, args = $1", MARKUP
            )  # as an imported one might be
            await connection.execute("UPDATE batch SET name = $1, owner = $1", MARKUP)
            await connection.execute("UPDATE line SET owner = $1", MARKUP)
            await add_jobs(connection, app, 3000, name="many", now=time.time())
            await add_jobs(connection, await add_app(connection, "giant"), 7, memory=2**40)
            return await add_token(connection, "operator", None, 0)

    return SimpleNamespace(server=server, url=f"{server.url}console/", token=run_apart(prepare()))


async def work_for(host):
    return (await host.call(1)).results


async def read(site, path):
    answer = await fetch(site.url + path, site.token)
    assert answer.status == 200, answer.text
    return lxml.html.fromstring(answer.text)


async def sign_in(site, token, wanted="", **headers):
    return await fetch(f"{site.url}sign-in", data={"token": token, "wanted": wanted}, **headers)


async def keep_working(host):
    while True:
        await host.call(2, list(host.held))
        await asyncio.sleep(0.05)


async def test_an_operator_signs_in_watches_the_work_and_opens_a_job_and_a_host(site, module_project):
    async with open_page() as page, connect(module_project) as connection:
        complaints, fetched = [], []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: complaints.append(dialog))
        page.on("console", lambda message: "401" in message.text or complaints.append(message.text))
        page.on("request", lambda request: fetched.append(request.url))

        await page.goto(site.url.rstrip("/"))
        for token in "wrong", site.token:
            await page.get_by_label("Token").fill(token)
            await page.get_by_role("button", name="Sign in").click()
            if token == "wrong":
                await expect(page.get_by_role("alert")).to_contain_text("not a token of this project")
        await expect(page.locator("#waiting")).to_have_text("3,007")
        await expect(page.locator("#lanes tr", has_text="giant").locator("td").nth(4)).to_have_text("7")
        await expect(page.locator("#causes")).to_contain_text("No jobs were waiting")
        assert await page.evaluate("document.cookie") == ""

        await page.evaluate("window.notReloaded = true")
        work = asyncio.create_task(keep_working(await new_host(site.server, connection, "busy@example.org")))
        try:
            for key in "requests", "sent", "reported", "p99", "running":
                await expect(page.locator(f"[data-key={key}] b")).to_have_text(re.compile("[1-9]"))
            await expect(page.locator("#done")).to_have_text(re.compile("[1-9]"))
            await expect(page.locator("#batches tr", has_text="many")).to_contain_text(
                re.compile(r"in \d.* to \d"), timeout=90_000
            )
        finally:
            work.cancel()
        assert (await line_sizes(page))[0]["height"] > 20
        assert await page.evaluate("window.notReloaded")

        await page.get_by_text("Jobs failed").click()
        await page.get_by_role("link", name=MARKUP, exact=True).click()
        await expect(page.locator("h1")).to_have_text(f"{MARKUP} failed")
        await expect(page.locator("pre")).to_contain_text(f"line one\n{MARKUP}")
        await page.get_by_role("link", name="host 1").click()
        await expect(page.locator("h1")).to_have_text(MARKUP)
        await page.get_by_role("link", name="Explain").click()
        await expect(page.locator("#explanation tr", has_text="giant")).to_contain_text("MB of memory")
        await expect(page.locator("#explanation tr", has_text="sieve")).to_contain_text("would get")

        await page.set_viewport_size({"width": 380, "height": 700})
        for path in LISTS:
            await page.goto(site.url + path)
            assert await page.locator("#injected, img[onerror]").count() == 0, path
            assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path

        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_label("Token")).to_be_visible()
        await page.goto(f"{site.url}jobs/1#token={site.token}")
        await expect(page.locator("pre")).to_contain_text("line one")
        assert page.url == f"{site.url}jobs/1"
        assert not complaints
        assert all(url.startswith(site.server.url) and site.token not in url for url in fetched)


@pytest.mark.parametrize("path", [*LISTS, "figures", "search?q=1"])
async def test_a_page_needs_a_token(site, path):
    for token in None, "wrong":
        answer = await fetch(site.url + path, token)
        assert (answer.status, "sieve" in answer.text) == (401, False)
    answer = await fetch(site.url + path, site.token)
    assert answer.status == 200
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert "<img src=x" not in answer.text


async def test_a_session_opens_the_console_alone_and_ends_with_its_token(site, module_project):
    async with connect(module_project) as connection:
        token = await add_token(connection, "brief", None, 0)
        answer = await sign_in(site, f" {token}\n", "jobs?state=done", Origin="https://example.org")
        cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
        assert (answer.status, answer.headers["Location"]) == (303, "./jobs?state=done")
        assert {"HttpOnly", "SameSite=Lax", "Secure"} <= set(attributes)
        assert token not in cookie
        assert (await fetch(site.url, Cookie=cookie)).status == 200
        assert (await fetch(f"{site.server.url}metrics", Cookie=cookie)).status == 401

        for forged in cookie[:-1], f"{cookie}0", f"{cookie.partition('=')[0]}={token}":
            assert (await fetch(site.url, Cookie=forged)).status == 401
        await revoke_token(connection, "brief")
        await add_token(connection, "brief", None, 0)
        assert (await fetch(site.url, Cookie=cookie)).status == 401


async def new_session(site, **headers):
    return (await sign_in(site, site.token, **headers)).headers["Set-Cookie"].partition(";")[0]


async def test_signing_out_ends_that_session_on_every_server(site, module_project, tmp_path):
    shutil.copytree(module_project.folder, tmp_path / "second", ignore=shutil.ignore_patterns("run"))
    with Server(tmp_path / "second", "--no-backend") as second:
        urls = site.url, f"{second.url}console/"
        leaving, staying = await new_session(site), await new_session(site)
        assert [(await fetch(url, Cookie=leaving)).status for url in urls] == [200, 200]
        [csrf] = lxml.html.fromstring((await fetch(site.url, Cookie=leaving)).text).xpath(
            "//*[@name='csrf']/@value"
        )
        answer = await fetch(f"{site.url}sign-out", data={"csrf": csrf}, Cookie=leaving)
        assert "Max-Age=0" in answer.headers["Set-Cookie"]
        assert [(await fetch(url, Cookie=leaving)).status for url in urls] == [401, 401]
        assert [(await fetch(url, Cookie=staying)).status for url in urls] == [200, 200]


async def test_signing_in_again_ends_the_session_that_it_replaces(site):
    old = await new_session(site)
    new = await new_session(site, Cookie=old)
    assert [(await fetch(site.url, Cookie=cookie)).status for cookie in (old, new)] == [401, 200]


async def test_sessions_expire_and_do_not_pile_up(connection):
    await add_token(connection, "me", None, 0)
    first, second, *_ = [await open_session(connection, "me", now, 500) for now in range(MAX_PER_TOKEN + 1)]
    assert not await session_token(connection, first, 200)
    assert [bool(await session_token(connection, second, now)) for now in (500, 501)] == [True, False]
    last = await open_session(connection, "me", 1000, 500)
    [stored] = await connection.fetch("SELECT console_session::text FROM console_session")
    assert last not in stored[0]


async def test_signing_in_leads_nowhere_else(site):
    assert (await sign_in(site, "x" * 10_000)).status == 400
    for wanted in "//example.org/", "https://example.org", "../..", "jobs\r\nSet-Cookie: a=b":
        assert (await sign_in(site, site.token, wanted)).headers["Location"] == "./"


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("jobs/999999", 404, "There is no job 999999"),
        ("hosts/999999?explain", 404, "There is no host 999999"),
        ("batches/999999", 404, "There is no batch 999999"),
        ("jobs?state=lost", 400, "must be one of waiting"),
        ("hosts?after=-1", 400, "must be a whole number"),
        ("figures?since=" + "9" * 30, 400, "must be a whole number"),
        ("search?q=%00%ff", 200, "Nothing found"),
        ("static/..%2Faccess.py", 404, "Not Found"),
    ],
)
async def test_a_bad_address_is_explained(site, path, status, words):
    answer = await fetch(site.url + path, site.token)
    assert (answer.status, words in answer.text) == (status, True)


async def test_the_search_finds_jobs_tasks_batches_and_users(site):
    found = {
        "many_5": "jobs/7",
        "many_5_0": "jobs/7",
        " many ": "batches/2",
        "ODD@example.org": "users/1",
        "%233": "batches/3",
        "many %232": "batches/2",
        "Host 1": "hosts/1",
    }
    for text, page in found.items():
        assert (await fetch(f"{site.url}search?q={text}", site.token)).headers["Location"] == f"./{page}"
    links = (await read(site, "search?q=1")).xpath("//main//a/@href")
    assert links == ["./jobs/1", "./batches/1", "./hosts/1", "./users/1"]


async def test_pages_of_jobs_follow_each_other(site):
    first = await read(site, "batches/2")
    second = await read(site, "batches/2" + first.xpath("//a[.='Next page']/@href")[0])
    names = [name for page in (first, second) for name in page.xpath("//td[@class='name']/a/text()")]
    assert names == [f"many_{number}" for number in range(100)]


async def test_apps_queues_and_shares_show_their_load(site):
    def cells(page, name):
        return [cell.text_content().strip() for cell in page.xpath(f"//tr[starts-with(td[1], '{name}')]")[0]]

    async def counted():
        page = await read(site, "apps")
        return cells(page, "giant")[1:5] == ["7", "0", "7", "0"]

    await eventually(counted)
    queues = await read(site, "queues")
    assert cells(queues, "default")[1:3] == ["volunteers", "started"]
    assert cells(queues, "operator")[3] == "50.0%"
