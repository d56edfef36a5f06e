"""The calls of account managers and statistics sites."""

from aiohttp import FormData

from musterd.accounts.consent import current_consent
from musterd.boinc.accounts import login_hash
from musterd.boinc.host_state import md5_hex
from musterd.clock import DAY
from tests.support.catalog import add_app
from tests.support.scheduler import open_site

NEW = "new@example.org"
PROJECT = "<project_preferences><resource_share>%d</resource_share>%s</project_preferences>"


def texts(element, *tags):
    return [element.findtext(tag) for tag in tags]


async def test_what_am_set_info_stores_am_get_info_returns(member, connection):
    ann = await member("ann")
    key = {"account_key": ann.key}
    made = await ann.call("create_team", name="Owls", type="Company", description="<b>Hi</b>", **key)
    assert (made.tag, made[0].tag, made.findtext("team_id")) == ("create_team_reply", "success", "1")
    reply = await ann.call(
        "am_set_info",
        name="Ann & Co",
        country="New Zealand",
        postal_code="60 11",
        url="https://example.org/",
        venue="work",
        send_email=0,
        global_prefs="<global_preferences><mod_time>5</mod_time><start_hour>7</start_hour></global_preferences>",
        project_prefs=PROJECT % (5, "<project_specific><hue>red</hue></project_specific>"),
        **key,
    )
    assert (reply.tag, reply[0].tag) == ("am_set_info_reply", "success")
    form = FormData(key | {"project_prefs": PROJECT % (7, "")}, default_to_multipart=True)
    assert "<success/>" in (await ann.open("am_set_info.php", form)).text

    info = await ann.call("am_get_info", **key)
    assert texts(info, "id", "name", "country", "postal_code") == ["1", "Ann+%26+Co", "New+Zealand", "60+11"]
    assert texts(info, "venue", "send_email", "teamid", "teamfounder") == ["work", "0", "1", ""]
    assert texts(info, ".//mod_time", ".//start_hour", ".//resource_share", ".//hue") == [
        "5",
        "7",
        "7",
        "red",
    ]
    cpid = md5_hex(await connection.fetchval("SELECT cross_project_id || email FROM account"))
    assert texts(info, "weak_auth", "cpid") == [ann.account.weak_authenticator, cpid]
    await ann.call("am_set_info", teamid=0, **key)
    assert (await ann.call("am_get_info", **key)).findtext("teamid") == "0"


async def test_a_refused_call_has_boinc_s_number_and_changes_nothing(member, connection):
    ann, _ = await member("ann"), await member("bobby")
    await ann.call("create_team", account_key=ann.key, name="Owls")
    before = await connection.fetch("SELECT * FROM account ORDER BY id")
    for script, query, number in (
        ("am_get_info", {"account_key": "f" * 32}, -136),
        ("am_get_info", {"account_key": ""}, -136),
        ("am_set_info", {"email_addr": "bobby@example.org"}, -137),
        ("am_set_info", {"email_addr": "no address"}, -205),
        ("am_set_info", {"project_prefs": "no XML"}, -112),
        ("am_set_info", {"country": "<1>"}, -1),
        ("am_set_info", {"teamid": "many"}, -1),
        ("am_set_host_info", {"hostid": 9, "venue": "home"}, -136),
        ("create_team", {"name": "owls"}, -137),
        ("create_team", {"name": ""}, -1),
        ("show_user", {"format": "xml", "userid": 9}, -136),
        ("team_lookup", {"team_id": 9}, -136),
        ("login_token_lookup", {"user_id": 1, "token": ""}, -136),
        ("notices", {"userid": 1, "auth": "1_wrong"}, -155),
    ):
        assert await ann.error(script, **{"account_key": ann.key, "name": "New"} | query) == number, query
    assert await connection.fetch("SELECT * FROM account ORDER BY id") == before


async def test_a_manager_changes_the_address_once_a_week(member, clock):
    ann, login = await member("ann"), login_hash("second secret", NEW)
    assert await ann.error("am_set_info", account_key=ann.key, email_addr=NEW, password_hash=login) == 0
    assert not await ann.is_signed_in()
    await ann.sign_in(NEW, "second secret")
    await ann.call("am_set_info", account_key=ann.key, email_addr=NEW, password_hash=login)
    assert await ann.is_signed_in()
    for number in -205, 0:
        assert await ann.error("am_set_info", account_key=ann.key, email_addr="x@example.org") == number
        clock.now += 7 * DAY


async def test_consent_is_recorded_with_its_source(visitor, site_file, configure, musterd, connection):
    site_file("terms_of_use.txt", "Be kind.")
    configure(account_creation_rpc_require_consent="true")
    manager, new = visitor(), {"email_addr": NEW, "passwd_hash": "f" * 32, "user_name": "New"}
    assert await manager.error("create_account", **new) == -242
    key = (await manager.call("create_account", consent_flag=0, source="BAM!", **new))[0].text
    assert await manager.error("show_user", format="xml", userid=1) == -136
    for name in "ENROLL", "STATSEXPORT":
        consent = {"consent_name": name, "consent_flag": 1, "consent_not_required": 0, "consent_source": "SU"}
        assert await manager.error("am_set_info", account_key=key, **consent) == 0
    terms = await musterd.json("consent", "list", "--terms")
    answers = [(row["given"], row["not_required"], row["source"]) for row in terms]
    assert answers == [(False, True, "BAM!"), (True, False, "SU")]
    assert (await manager.call("show_user", format="xml", userid=1)).findtext("name") == "New"
    await manager.call("am_set_info", account_key=key, show_hosts=0)
    assert (await current_consent(connection, 1))[:2] == (True, False)


async def test_users_hosts_and_teams_are_looked_up(member, project, connection):
    ann = await member("ann")
    await add_app(connection)
    async with open_site(project) as site:
        await (host := await site.host(ann.key, {"domain_name": "a<b"})).call()
    done = await ann.call("am_set_host_info", account_key=ann.key, hostid=host.id, venue="school")
    assert (done.tag, done[0].tag) == ("am_set_host_info_reply", "success")
    user = await ann.call("show_user", format="xml", auth=ann.key)
    assert texts(user, "name", "host/domain_name", "host/venue", "host/p_ncpus") == [
        "Ann",
        "a<b",
        "school",
        "4",
    ]

    for name in "Owls & Co", "Fowls", "Cats":
        await ann.call("create_team", account_key=ann.key, name=name, country="Peru")
    assert texts(await ann.call("team_lookup", team_id=1), "name", "country") == ["Owls & Co", "Peru"]
    assert (await ann.call("team_lookup", team_name="OWL", format="xml")).xpath("team/id/text()") == [
        "1",
        "2",
    ]
    assert await ann.error("create_team", account_key=ann.key, name="A fourth") == -183
    feed = f"1_{md5_hex(ann.key + ann.account.password_hash + 'notify_rss')}"
    assert (await ann.call("notices", userid=1, auth=feed)).tag == "rss"
