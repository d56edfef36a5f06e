"""No page or call shows or changes another user's private data. The table is made from the routes."""

from urllib.parse import urlencode

import pytest

from musterd.accounts.admin import save_preferences
from musterd.accounts.consent import record_consent
from musterd.community import leaders
from musterd.web.routes import account_managers, accounts, pages
from tests.support.catalog import add_app, add_jobs
from tests.support.scheduler import open_site
from tests.support.site import PASSWORD

ROUTES = sorted(
    ((route.method, route.path) for module in (pages, accounts, account_managers) for route in module.routes),
    key=lambda route: route[1] == "/delete_account_request.php",
)
_HERS = """
SELECT (SELECT a::text FROM account a WHERE id = 1), (SELECT t::text FROM team t WHERE id = 1),
    ARRAY(SELECT h::text FROM host h WHERE user_id = 1),
    ARRAY(SELECT c::text FROM consent c WHERE user_id = 1),
    ARRAY(SELECT c::text FROM terms_consent c WHERE user_id = 1),
    ARRAY(SELECT r::text FROM running_task r WHERE user_id = 1),
    ARRAY(SELECT s::text FROM web_session s WHERE user_id = 1)
"""
CHANGES = {
    "name": "Changed",
    "venue": "school",
    "country": "Peru",
    "description": "Changed",
    "resource_share": 1,
    "project_prefs": "<project_preferences><no_cpu/></project_preferences>",
    "password": PASSWORD,
    "passwd_hash": "f" * 32,
    "new_password": PASSWORD,
    "sure": "on",
    "consent_name": "STATSEXPORT",
    "consent_flag": 0,
    "consent_not_required": 0,
    "consent_source": "x",
    "format": "xml",
}


@pytest.fixture
async def ann(member, project, connection, clock, site_file):
    """User 1, with host 1, team 1 and a task. `private` is what only she may see."""
    site_file("terms_of_use.txt", "Be kind.")
    ann = await member("annabel")
    await ann.call("create_team", account_key=ann.key, name="Owls")
    await ann.call(
        "am_set_info", account_key=ann.key, postal_code="ZIPCODE", venue="hervenue", url="her.example"
    )
    await save_preferences(connection, 1, "project", "<resource_share>73519</resource_share>")
    await add_jobs(connection, await add_app(connection), name="hertask")
    async with open_site(project) as site:
        host = await site.host(
            ann.key, {"domain_name": "hermachine", "ip_addr": "192.0.2.77", "p_model": "herCPU"}
        )
        await host.call()
        await host.call(1)
    for table in "account", "host", "team":
        await connection.execute(f"UPDATE {table} SET total_credit = 5")
    cross_project_id = await connection.fetchval("SELECT cross_project_id FROM account")
    ann.private = [ann.key, ann.account.password_hash, cross_project_id, host.request.host_info.host_cpid]
    ann.private += ["annabel@", "ZIPCODE", "hervenue", "73519", "hertask", "hermachine", "192.0.2.77"]
    return ann


async def visit_all(browser, clock, key, email=""):
    """Asks every route about user, host and team 1, signed in as `email`. Its deletion comes last."""
    ids = dict.fromkeys(("id", "userid", "user_id", "hostid", "teamid", "team_id"), 1)
    query, answers = ids | CHANGES | dict.fromkeys(("auth", "account_key", "token"), key), {}
    for method, path in ROUTES:
        clock.now += 60  # past the limit on calls
        data = None
        if method == "POST":
            form = (await browser.open("login_form.php")).page.forms[0]
            data = query | {"form_token": form.fields["form_token"]}
        for style in ("xml", "html")[: 1 + (path in ("/show_user.php", "/team_lookup.php"))]:
            await browser.open(f"{path}?{urlencode(query | {'format': style})}", data)
            assert browser.status not in (403, 429) and not (email and "next" in browser.url.query)
            answers[method, path, style] = browser.text
        if email and (method, path) == ("POST", "/logout.php"):
            await browser.sign_in(email)
    return answers


def showing(answers, texts):
    return [(route, text) for route, answer in answers.items() for text in texts if text in answer]


@pytest.mark.parametrize("consents", [False, True])
async def test_nobody_else_sees_or_changes_a_user_s_data(ann, member, visitor, connection, clock, consents):
    await record_consent(connection, 1, given=True, hosts=True, source="a test", now=0)
    await leaders.rank(connection, clock.now)
    await record_consent(connection, 1, given=consents, hosts=consents, source="a test", now=0)
    bo, before = await member("bobby"), await connection.fetchrow(_HERS)
    published = ["Annabel", "her.example", "herCPU"]
    weak = ann.account.weak_authenticator
    for browser, *login in (visitor(), ""), (visitor(), weak), (bo, bo.key, bo.account.email):
        answers = await visit_all(browser, clock, *login)
        assert showing(answers, ann.private) == []
        assert {text for _, text in showing(answers, published)} == (set(published) if consents else set())
        assert await connection.fetchrow(_HERS) == before
    assert await connection.fetchval("SELECT name FROM account WHERE id = 2") == "deleted"


async def test_the_same_requests_from_the_user_do_show_and_change_it(ann, connection, clock):
    before = await connection.fetchrow(_HERS)
    own = (await ann.fill("edit_user_info_form.php", "Download my data")).text
    own += (await ann.fill("edit_user_info_form.php", "Show my keys", password=PASSWORD)).text
    assert [text for text in ann.private if text not in own] == [ann.account.password_hash]
    answers = await visit_all(ann, clock, ann.key, ann.account.email)
    assert {"hertask", "hermachine", "73519", "annabel@"} <= {
        text for _, text in showing(answers, ann.private)
    }
    after = await connection.fetchrow(_HERS)
    assert before[0] != after[0] and before[2] != after[2] and "Changed" in after[1]


async def test_a_forged_form_changes_nothing(ann, member, connection, clock):
    bo, before = await member("bobby"), await connection.fetchrow(_HERS)
    own, foreign = ann.page.forms[0].fields["form_token"], bo.page.forms[0].fields["form_token"]
    forms = [page for page, (_, act) in (pages.PUBLIC | pages.PRIVATE).items() if act]
    for token, site in ("", "same-origin"), (foreign, "same-origin"), (own, "cross-site"):
        clock.now += 60
        for page in forms:
            data = CHANGES | {"form_token": token}
            assert (await ann.open(f"{page}?hostid=1&teamid=1", data, {"Sec-Fetch-Site": site})).status == 403
    assert await connection.fetchrow(_HERS) == before
