"""The console's actions and live pages, in a browser, behind nginx with TLS and a path prefix."""

import os
import re
import signal
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import lxml.html
import pytest
from playwright.async_api import expect

from musterd.accounts.api_tokens import add_token
from musterd.db.connections import connect
from musterd.jobs.queues import add_queue
from musterd.queues.model import Limits, Queue
from musterd.results.cancel import cancel_jobs
from musterd.web.console.actions import ACTIONS
from tests.support.browser import open_page
from tests.support.catalog import add_app, add_jobs
from tests.support.nginx import EXAMPLE, proxy
from tests.support.postgres import run_apart
from tests.support.programs import free_port
from tests.support.scheduler import report
from tests.support.web import eventually, fetch, new_host

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
# Under /stripped/, the proxy takes the prefix off. Under the master URL's path, it leaves it on.
NGINX = EXAMPLE.read_text().replace(
    "location / {", "location /stripped/ { proxy_pass http://musterd/; } location / {"
)
SIDEWAYS = """() => [document.documentElement, ...document.querySelectorAll("main *")]
    .filter(each => each.scrollWidth > each.clientWidth + 1 && getComputedStyle(each).overflowX !== "hidden")
    .filter(each => each.matches("html, .card, .tail")).map(each => each.outerHTML.slice(0, 200))"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def site(module_project, module_serve, tmp_path_factory):
    port = free_port()
    front = f"https://127.0.0.1:{port}/"
    server = module_serve(master_url=f"{front}my/project/", daily_result_quota=0)

    async def prepare():
        async with connect(module_project) as connection:
            tokens = [await add_token(connection, name or "root", name, 0) for name in (None, "ann")]
            return await add_app(connection, "sieve"), *tokens

    app, token, anns_token = run_apart(prepare())
    with proxy(NGINX, port, server.port, tmp_path_factory.mktemp("nginx")):
        yield SimpleNamespace(
            server=server,
            front=front,
            url=f"{server.url}console/",
            app=app,
            token=token,
            anns_token=anns_token,
        )


@pytest.fixture
async def db(module_project, site):
    async with connect(module_project) as connection:
        await connection.execute("UPDATE host_state SET rpc_at = 0")  # or retries would wait for those hosts
        yield connection
        await cancel_jobs(
            connection, [row[0] for row in await connection.fetch("SELECT id FROM open_job")], 0
        )


async def add_batch(db, site, count, name, **fields):
    """Its id, and its jobs'."""
    ids = await add_jobs(db, site.app, count, name=name, now=time.time(), **fields)
    return await db.fetchval("SELECT batch_id FROM job WHERE id = $1", ids[0]), ids


async def work_for(host):
    async def ask():
        return (await host.call(1)).results

    return await eventually(ask)


@asynccontextmanager
async def signed_in(url, token, viewport=DESKTOP):
    async with open_page(viewport=viewport, ignore_https_errors=True) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(url)
        await page.get_by_label("Token").fill(token)
        await page.get_by_role("button", name="Sign in").click()
        await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        yield page
        assert not errors


async def press(page, name, outcome):
    await page.get_by_role("button", name=name, exact=True).click()
    await expect(page.locator("#outcome")).to_contain_text(outcome)


async def search(page, text):
    await page.get_by_label("Search").fill(text)
    await page.keyboard.press("Enter")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("viewport", "prefix"), [(DESKTOP, "my/project"), (PHONE, "stripped")], ids=["desktop", "phone"]
)
async def test_an_operator_steers_a_project(site, db, viewport, prefix):
    name, url = f"sweep{viewport['width']}", f"{site.front}{prefix}/console/"
    host = await new_host(site.server, db, f"{name}@example.org", "Eve", domain_name="den")
    batch, ids = await add_batch(db, site, 4, name, max_errors=0)
    [task] = await work_for(host)
    held = "SELECT count(*) FROM open_job WHERE held"
    async with signed_in(url, site.token, viewport) as page:
        await search(page, f"#{batch}")
        await expect(page.locator("h1")).to_have_text(name)

        # The page follows the batch, around the field that is being typed in.
        await page.get_by_label("Priority").fill("7")
        await host.call(0, [report(task.name, 3, stderr="".join(f"line {n}\n" for n in range(500)))])
        await expect(page.locator(f"#job-{ids[0]} .badge")).to_have_text("failed")
        await expect(page.get_by_label("Priority")).to_be_focused()
        await press(page, "Set priority", "Gave 3 jobs the priority 7")
        assert await db.fetchval("SELECT array_agg(DISTINCT -place) FROM open_job") == [7]

        await press(page, "Hold", "Held 3 jobs")
        assert await db.fetchval(held) == 3
        await expect(page.locator("#totals strong")).to_have_text("held")
        assert await page.evaluate(SIDEWAYS) == []
        await press(page, "Release", "Released 3 jobs")
        assert await db.fetchval(held) == 0

        await page.get_by_role("link", name=f"{name}_0").click()
        tail, end = await page.locator(".tail").bounding_box(), await page.locator("pre").bounding_box()
        assert end["y"] < tail["y"] - 1000 and end["y"] + end["height"] == pytest.approx(
            tail["y"] + tail["height"], abs=2
        )
        await press(page, "Retry", "Retrying 1 job")
        await expect(page.locator("h1")).to_contain_text("waiting")

        await page.get_by_role("link", name="Queues").click()
        await press(page, "Stop default", "Stopped queue default")
        await expect(page.locator("#queue-default .badge")).to_have_text("stopped")
        assert not await db.fetchval("SELECT started FROM queue WHERE name = 'default'")
        await press(page, "Start default", "Started queue default")

        await search(page, f"{name}@example.org")
        await expect(page.locator("h1")).to_contain_text("Eve")
        await expect(page.locator("#totals")).to_contain_text("Total credit")
        for subject in "user", "host":
            await page.get_by_role("link", name="Ban…").click()
            await press(page, "Yes, ban it", f"Banned {subject}")
            assert "banned" in (await host.call(1)).messages[0].text
            await press(page, "Unban", f"Unbanned {subject}")
            if subject == "user":
                await page.get_by_role("link", name="den").click()

        await page.goto(f"{url}batches/{batch}")
        await page.get_by_role("link", name="Cancel…").click()
        await page.get_by_role("link", name="No, go back").click()
        await page.get_by_role("link", name="Cancel…").click()
        await expect(page.locator("h1")).to_have_text(f"Cancel batch {batch}, {name}?")
        assert await db.fetchval("SELECT count(*) FROM open_job") == 4
        await press(page, "Yes, cancel it", "Cancelled 4 jobs")
        await page.get_by_role("link", name="Batches").click()
        await expect(page.locator(f"#batch-{batch}")).to_contain_text(
            re.compile(r"\s0%.*cancelled", re.DOTALL)
        )

        await page.get_by_role("link", name="Log", exact=True).click()
        await expect(page.locator("tbody tr").first).to_contain_text(
            re.compile(f"Cancel batch {batch}.*root.*4 jobs", re.DOTALL)
        )
        assert (
            f'console action token="root" owner=null action="cancel" subject="batch {batch}"'
            in site.server.log
        )

        await add_batch(db, site, 1, "x" * 60 + name, memory=2**40)
        for path in (
            "",
            "batches",
            "jobs",
            f"jobs/{ids[0]}",
            "hosts",
            f"hosts/{host.id}?explain",
            "users",
            "apps",
            "queues",
            "log",
        ):
            assert (await page.goto(url + path)).ok
            assert await page.evaluate(SIDEWAYS) == [], path
        [cookie] = await page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, f"/{prefix}/console")


async def open_session(site, token):
    """Its cookie, and the token in its forms."""
    cookie = (
        (await fetch(f"{site.url}sign-in", data={"token": token})).headers["Set-Cookie"].partition(";")[0]
    )
    page = lxml.html.fromstring((await fetch(f"{site.url}log", Cookie=cookie)).text)
    return cookie, page.xpath("//input[@name='csrf']/@value")[0]


def addresses(job, batch):
    ids = {"job": job, "batch": batch}
    return [f"{each.folder.format(id=ids.get(each.kind, 1))}/{each.verb}" for each in ACTIONS]


async def state_of(db):
    rows = await db.fetch("SELECT id, held, place FROM open_job ORDER BY id")
    return (
        rows,
        await db.fetch("SELECT started FROM queue"),
        await db.fetchval("SELECT count(*) FROM console_action"),
    )


async def test_only_the_sessions_own_forms_act(site, db):
    batch, [job] = await add_batch(db, site, 1, "guarded")
    (cookie, csrf), (_, others) = await open_session(site, site.token), await open_session(site, site.token)
    before, fields = await state_of(db), {"name": "default", "priority": "5"}
    for path in [*addresses(job, batch), "sign-out"]:
        for given, origin in (
            ("", "same-origin"),
            (others, "same-origin"),
            (csrf, "same-site"),
            (csrf, "cross-site"),
        ):
            headers = {"Cookie": cookie, "Sec-Fetch-Site": origin}
            assert (await fetch(site.url + path, data=fields | {"csrf": given}, **headers)).status == 403, (
                path
            )
        await fetch(f"{site.url}{path}?name=default&priority=5&csrf={csrf}", Cookie=cookie)
        assert (await fetch(site.url + path, data=fields | {"csrf": csrf})).status in (401, 403)
    assert await state_of(db) == before
    assert (
        await fetch(f"{site.url}sign-in", data={"token": site.token}, **{"Sec-Fetch-Site": "cross-site"})
    ).status == 403
    assert (await fetch(f"{site.url}jobs/{job}/hold", data={"csrf": csrf}, Cookie=cookie)).status == 303
    assert await db.fetchval("SELECT held FROM open_job")


async def test_an_owner_sees_and_steers_only_its_own(site, db):
    await new_host(site.server, db, "hidden@example.org")
    theirs, [their_job] = await add_batch(db, site, 1, "secret", owner="bob")
    own, [own_job] = await add_batch(db, site, 1, "mine", owner="ann")
    entry = (
        (await fetch(f"{site.url}jobs/{their_job}/release", site.token, data={"": ""}))
        .headers["Location"]
        .rpartition("?")[2]
    )
    cookie, csrf = await open_session(site, site.anns_token)

    async def get(path):
        return await fetch(site.url + path, Cookie=cookie)

    async def act(path, **fields):
        answer = await fetch(site.url + path, data={"csrf": csrf, "name": "default", **fields}, Cookie=cookie)
        return answer if answer.status != 303 else await get(answer.headers["Location"].lstrip("./"))

    for path in "", "batches", "jobs", "jobs?state=waiting", f"batches/{own}", f"jobs/{own_job}":
        text = (await get(path)).text
        assert ("mine" in text, "secret" in text, "bob" in text) == (True, False, False), path
    assert "release" not in (await get(f"log?{entry}")).text.lower()
    for text in (
        "secret",
        "secret_0",
        "secret_0_0",
        f"%23{theirs}",
        f"job+{their_job}",
        "hidden@example.org",
        "user+1",
    ):
        assert "Nothing found" in (await get(f"search?q={text}")).text, text
    for path in (
        f"batches/{theirs}",
        f"jobs/{their_job}",
        f"batches/{theirs}/cancel",
        f"jobs/{their_job}/cancel",
    ):
        assert (await get(path)).status == 404
    for path in "hosts", "hosts/1", "users", "users/1", "users/1/ban", "apps", "queues", "figures":
        assert (await get(path)).status == 403

    before = await state_of(db)
    for path in addresses(their_job, theirs):
        assert (await act(path, priority="-1")).status == (
            404 if path.startswith(("jobs", "batches")) else 403
        )
    assert await state_of(db) == before
    assert "may set priority to at most 0" in (await act(f"batches/{own}/priority", priority="1")).text
    assert "must be a whole number" in (await act(f"batches/{own}/priority", priority="high")).text
    assert "Gave 1 job the priority -1" in (await act(f"jobs/{own_job}/priority", priority="-1")).text
    assert "Cancelled 1 job" in (await act(f"jobs/{own_job}/cancel")).text
    assert "Cancelled 1 job" in (await fetch(f"{site.url}log", site.token)).text


async def test_queues_that_start_nothing_and_a_mistake_in_a_policy_file(site, db, module_project):
    await add_queue(db, Queue(name="empty", cluster=True))
    await add_queue(db, Queue(name="dedicated"))
    await add_queue(db, Queue(name="shut", limits=Limits(max_running=0)))
    batch, [job] = await add_batch(db, site, 1, "typo", queue="shut")
    (module_project.folder / "resource_group").write_text("ann 1 root many\n")
    try:
        for path in "", "batches", f"batches/{batch}", "jobs", f"jobs/{job}", "queues":
            answer = await fetch(site.url + path, site.token)
            assert answer.status == 200 and re.search(r"resource_group.{1,8}1", answer.text), path
        assert "max_running = 0" in (await fetch(f"{site.server.url}api/v1/jobs/{job}", site.token)).text
    finally:
        (module_project.folder / "resource_group").unlink()
    page = lxml.html.fromstring(answer.text)
    assert page.xpath("//*[contains(@class, 'badge')]/text()") == [
        "started",
        "no node",
        "not now",
        "limited",
        "off",
    ]


async def test_a_batch_draws_its_campaign(site, db, module_cli):
    await (await new_host(site.server, db, "stages@example.org")).call()
    first, _ = await add_batch(db, site, 2, "first")
    module_cli("submit", "sieve", "--name", "middle", "--after", "first")
    module_cli("submit", "sieve", "--name", "last", "--after", "first", "--after", "middle")
    page = lxml.html.fromstring((await fetch(f"{site.url}batches/{first + 1}", site.token)).text)
    rows = [[" ".join(place.text_content().split()) for place in row] for row in page.find_class("stages")]
    assert rows == [
        [f"first #{first} 0 of 2"],
        [f"middle #{first + 1} after #{first} 0 of 1 blocked", ""],  # and the link that passes it
        [f"last #{first + 2} after #{first}, after #{first + 1} 0 of 1 blocked"],
    ]
    assert page.xpath("//*[@id='stages']//*[@aria-current]/@title") == ["middle"]
    assert f"Waiting for batch {first} (first)" in page.get_element_by_id("why").text


GAPS = """() => Object.values(Chart.instances).map(({data: {datasets: [{data}]}}) =>
    data.slice(1, -1).filter((point, n) =>
        point.y === null && data[n].y !== null && data[n + 2].x - point.x > 3000).length)"""


@pytest.mark.slow
async def test_pages_say_when_the_server_hangs_or_is_gone_and_recover(project, connection, serve, tmp_path):
    port, server = free_port(), serve("--no-backend")
    url, token = f"https://127.0.0.1:{port}/stripped/console/", await add_token(connection, "me", None, 0)
    app, [worker] = await add_app(connection), server.pids("worker")
    with proxy(NGINX, port, server.port, tmp_path):
        async with signed_in(url, token) as page:
            others = {path: await page.context.new_page() for path in ("jobs", "hosts", "batches/1")}
            for path, other in others.items():
                await other.goto(url + path)
            pages = [page, *others.values()]

            await expect(others["batches/1"].locator("h1")).to_have_text("Not Found")
            link = page.get_by_role("link", name="Jobs waiting")
            await link.press("Shift")  # a key makes its focus visible
            await add_jobs(connection, app, 3, name="late")
            await (await new_host(server, connection, "a@example.org", domain_name="den")).call()
            await expect(page.locator("#waiting")).to_have_text("3")
            await expect(link).to_be_focused()
            for path, text in ("batches/1", "late_2"), ("jobs", "late_2"), ("hosts", "den"):
                await expect(others[path].locator("main")).to_contain_text(text)

            os.kill(worker, signal.SIGSTOP)
            try:
                for each in pages:  # long before a request times out
                    await expect(each.locator("#connection")).to_contain_text(
                        "server does not answer", timeout=15_000
                    )
            finally:
                os.kill(worker, signal.SIGCONT)
            for each in pages:
                await expect(each.locator("#connection")).to_be_hidden()

            server.stop()
            for each in pages:
                await expect(each.locator("#connection")).to_contain_text("server does not answer")
            for key in "requests", "waiting":  # the lines end where the figures do
                await expect(page.locator(f"[data-key={key}] b")).to_have_text("\N{EN DASH}")
            serve("--no-backend", "--port", server.port, maintenance=True)
            for each in pages:
                await expect(each.locator("#notices")).to_contain_text("in maintenance")
                await expect(each.locator("#connection")).to_be_hidden()

            async def has_gaps():
                requests, tasks, *_ = await page.evaluate(GAPS)
                return requests >= 1 and tasks >= 1

            await eventually(has_gaps)

            await connection.execute("ALTER TABLE console_session RENAME TO away")
            await page.reload()
            await expect(page.locator("h1")).to_have_text("Service Unavailable")
            await expect(others["jobs"].locator("#connection")).to_contain_text("database does not answer")
            await connection.execute("ALTER TABLE away RENAME TO console_session")
            await expect(page.locator("#waiting")).to_have_text("3")
