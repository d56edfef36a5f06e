import asyncio
import hashlib

import pytest
from lxml import etree, html

from musterd.project.folder import Project
from musterd.web.xml_calls import CALLS_PER_MINUTE
from tests.support.catalog import PLATFORM, add_app

EMAIL = "user@example.org"


def hashed(password, email=EMAIL):
    return hashlib.md5((password + email).encode()).hexdigest()


@pytest.fixture
def call(http):
    """Returns the key, the error number, or "success"."""

    async def call(page, headers=None, **query):
        defaults = {"email_addr": EMAIL, "passwd_hash": hashed("secret"), "user_name": "User"}
        response = await http.get(f"/{page}_account.php", params=defaults | query, headers=headers)
        assert response.status == 200
        answer = etree.fromstring(await response.read())[0]
        return int(answer.text) if answer.tag == "error_num" else answer.text or answer.tag

    return call


async def test_creates_and_finds_an_account(call, pool):
    assert await call("lookup") == -136
    key = await call("create", email_addr=" User@Example.ORG ", user_name="Zoë <b>'", team_name="Team & Co")
    assert len(bytes.fromhex(key)) == 16
    assert await call("lookup") == await call("create") == key
    assert await call("lookup", passwd_hash=hashed(key)) == key
    assert await call("lookup", passwd_hash="") == "success"
    assert await call("lookup", passwd_hash=hashed("wrong")) == -206
    assert await call("create", passwd_hash=hashed("wrong")) == -137
    await call("create", email_addr="other@example.org", team_name="Team & Co")
    first, second = await pool.fetch(
        "SELECT account.name, password_hash, team.name AS team FROM account JOIN team ON team.id = team_id"
        " ORDER BY account.id"
    )
    assert (first["name"], first["team"], second["team"]) == ("Zoë <b>'", "Team & Co", "Team & Co")
    assert first["password_hash"].startswith("$argon2id$")


async def test_simultaneous_calls_make_one_account(call):
    keys = await asyncio.gather(*(call("create") for _ in range(3)))
    assert keys == [await call("lookup")] * 3


async def test_bad_calls_store_nothing(call, pool, services):
    for email in "", "no-at-sign", "a b@example.org", "a\0@example.org", "a" * 300 + "@example.org":
        assert await call("create", email_addr=email) == -205
    for name in "", " ", "a\0", "a" * 300:
        assert await call("create", user_name=name) == -188
    assert await call("create", team_name="\x1b[2J") == -188
    assert await call("create", passwd_hash="secret") == -206
    services.project = Project.open(services.project.folder, ["disable_account_creation=true"])
    assert await call("create") == -208
    assert await pool.fetchval("SELECT count(*) FROM account") == 0


async def test_a_forwarded_address_counts_only_from_a_trusted_proxy(call):
    for number in range(CALLS_PER_MINUTE):
        assert await call("lookup", {"X-Forwarded-For": f"192.0.2.{number}"}) == -136
    assert await call("lookup", {"X-Forwarded-For": "192.0.2.200"}) == -183


async def test_calls_are_limited_for_each_address(call, clock, services):
    services.project = Project.open(services.project.folder, ["trusted_proxies=127.0.0.0/8"])
    one, other = {"X-Forwarded-For": "2001:db8::1"}, {"X-Forwarded-For": "2001:db8::1, 192.0.2.7"}
    assert {await call("lookup", one) for _ in range(CALLS_PER_MINUTE)} == {-136}
    assert await call("lookup", one) == -183
    assert await call("create", {"X-Forwarded-For": "2001:db8::2"}) == -183
    assert await call("lookup", other) == -136
    clock.now += 60
    assert await call("lookup", one) == -136


async def test_pages_answer_while_the_database_is_away(call, http, pool):
    await pool.close()
    assert await call("lookup") == -183
    assert "<master_url>" in await (await http.get("/get_project_config.php")).text()
    assert "boinc_scheduler" in await (await http.get("/")).text()


async def test_project_config_names_the_project_and_its_platforms(http, connection):
    versions = [{}, {"version_num": 101}, {"plan_class": "cuda"}, {"platform": "old", "deprecated": True}]
    await add_app(connection, versions=versions)
    config = etree.fromstring(await (await http.get("/get_project_config.php")).read())
    assert (config.findtext("name"), config.findtext("master_url")) == ("Test", str(http.make_url("/")))
    platforms = [[field.text for field in platform] for platform in config.iter("platform")]
    assert platforms == [[PLATFORM], [PLATFORM, "cuda"]]


async def test_master_page_keeps_text_as_text(http, services):
    name = "<scheduler>x</scheduler> & <script>"
    services.project = Project.open(services.project.folder, [f"long_name={name}"])
    page = await (await http.get("/", headers={"Host": "localhost:81"})).text()
    assert '<link rel="boinc_scheduler" href="http://127.0.0.1:81/cgi">' in page.splitlines()
    assert html.fromstring(page).findtext(".//h1") == name
    assert page.count("<scheduler>") == 1
    assert "injected" not in await (await http.get("/", headers={"Host": 'x"><injected>'})).text()


async def test_user_add_prints_a_key_that_its_password_finds(cli, call):
    key = cli("user", "add", EMAIL.upper(), "--password", "secret", "--team", "Team").stdout
    assert key == await call("lookup") + "\n"
    assert "user key" in cli.refused("user", "add", EMAIL)
    assert cli("user", "key", EMAIL).stdout == key
