"""The home page, credit, computers, preferences, teams and leader boards."""

import codecs

import pytest
from lxml import etree

from musterd.accounts.admin import load_preferences, save_preferences
from musterd.boinc.preferences import global_preferences, preference, project_preferences
from musterd.clock import DAY
from musterd.community import leaders
from musterd.community.site_files import SiteFiles
from musterd.errors import MusterdError
from musterd.web.page_cache import CACHE_SECONDS
from musterd.web.routes.pages import PRIVATE, PUBLIC
from tests.support.catalog import add_app, add_jobs
from tests.support.replies import batches
from tests.support.scheduler import open_site
from tests.support.volunteers import open_volunteers

ODD = "<script>x</script> & \"'</name>"
SETTINGS = "edit_user_info_form.php"


async def test_the_operator_sets_the_text_the_logo_the_links_and_the_news(
    visitor, site_file, configure, musterd, clock, project, connection
):
    site_file("About.md", codecs.BOM_UTF8 + "We fold **protéins**.\r\n\r\n<script>x</script>".encode())
    site_file("logo.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>')
    site_file("terms_of_use.txt", "One < two\r\nÉt voilà\uffff".encode("utf-16"))
    configure(links='[{name = "Forum", url = "https://example.org/?a=1&b=2"}]')
    await musterd("news", "add", "Old", "Gone from clients")
    await musterd("news", "add", ODD, "A [link](https://example.org/) ]]> <b> \ufffe")
    clock.now = await connection.fetchval("SELECT max(posted_at) FROM news")
    await connection.execute("UPDATE news SET posted_at = posted_at - $1 WHERE id = 1", 31 * DAY)
    guest = await visitor().open("")
    assert guest.page.findtext(".//strong") == "protéins" and not guest.page.xpath("//script")
    assert guest.page.xpath("//a[. = 'Forum']/@href") == ["https://example.org/?a=1&b=2"]
    assert guest.page.xpath("//article/h3/text()") == [ODD, "Old"]
    assert (await guest.open(guest.page.xpath("//img/@src")[0])).text.startswith("<svg")
    site_file("Lab photo.JPG", "a picture")
    site_file("notes.txt", "private")
    assert (await guest.open("site/Lab photo.JPG")).text == "a picture"
    assert (await guest.open("site/notes.txt")).status == 404
    assert "One < two Ét voilà" in (await guest.open("terms_of_use.php")).words
    assert (await guest.call("get_project_config")).findtext("terms_of_use") == "One &lt; two<br>Ét voilà"

    (item,) = (await guest.call("notices")).iter("item")
    assert item.findtext("title") == ODD and '<a href="https://example.org/">' in item.findtext("description")
    assert ODD in (await guest.open(item.findtext("link"))).words
    await musterd("news", "remove", 2)
    assert [each["title"] for each in await musterd.json("news", "list")] == ["Old"]
    assert "no news item 2" in await musterd.refused("news", "remove", 2)
    site_file("terms_of_use.txt", "x" * 70_000)
    with pytest.raises(MusterdError, match=r"terms_of_use\.txt"):
        SiteFiles.load(project)
    assert "One < two" in (await guest.open("terms_of_use.php")).words


async def test_credit_is_plotted_by_day_and_tasks_are_listed(member, project, pool, connection, clock):
    async with open_volunteers(project, pool, connection) as world:
        clock.now = world.site.now + 3 * DAY
        ann = await member("ann")
        await connection.execute("UPDATE account SET vouched = true")
        host = await world.site.host(ann.key, {"domain_name": ODD})
        await host.call()
        for credit, days in (40, 2), (10, 1):
            await world.submit(credit=credit)
            await world.work(host)
            await world.wait(days * DAY)
        await world.submit(2)
        await world.crash(host)
        await host.call(1)
    await ann.open("home.php")
    assert "Total credit 50" in ann.words and ann.page.xpath("//path/@d") == ["M56.5 100v-100M58.5 100v-25"]
    for page in "results.php", f"results.php?hostid={host.id}":
        states = (await ann.open(page)).page.xpath("//table[not(@class)]//td[2]/text()")
        assert states == ["In progress", "Failed with status 1", "Valid", "Valid"] and ODD in ann.words


async def test_a_computer_s_page_says_why_it_last_got_no_work(member, project, connection):
    ann, app = await member("ann"), await add_app(connection)
    async with open_site(project) as site:
        host = await site.host(ann.key)
        await host.call()
        assert "no work" not in (await ann.open("hosts_user.php")).words
        await host.call(1)
        assert "No tasks are waiting" in (await ann.open("hosts_user.php")).words
        await add_jobs(connection, app, memory=64e9)
        said = (await host.call(1)).messages[0].text
        await host.call()
        assert "memory" in said and said in (await ann.open(f"show_host_detail.php?hostid={host.id}")).words
    await connection.execute("UPDATE host SET banned = true")
    assert "banned" in (await ann.open("hosts_user.php")).words


async def test_links_and_the_feed_come_in_a_first_reply_and_then_daily(project, connection):
    await add_app(connection)
    async with open_site(project, 'links=[{name = "R&D", url = "https://example.org/"}]') as site:
        host, carried = await site.host(), []
        for seconds in 0, 1, DAY, 1:
            site.now += seconds
            await host.call()
            carried.append(
                etree.fromstring(host.text).xpath("gui_urls/*/name/text() | rss_feeds/*/url/text()")
            )
    assert carried[0][-2:] == ["R&D", "http://127.0.0.1:8000/notices.php"]
    assert carried[1:] == [[], carried[0], []]


async def test_preferences_of_a_venue_decide_what_its_computers_get(member, project, connection):
    ann = await member("ann")
    apps = {name: await add_app(connection, name, beta=name == "trial") for name in ("one", "two", "trial")}
    await connection.execute("UPDATE account SET vouched = true")
    for name, app in apps.items():
        await add_jobs(connection, app, 9, name=name)
    await save_preferences(connection, 1, "project", "<project_specific><hue>red</hue></project_specific>")
    await ann.fill("prefs.php", "Save", app_id=apps["two"].id, resource_share=" 25 ")
    await ann.fill(
        "prefs.php?venue=work", "Save", app_id=apps["trial"].id, allow_beta_work="on", no_archive=None
    )
    assert ann.page.xpath("//input[@name = 'no_archive'][not(@checked)]")
    xml = await load_preferences(connection, 1, "project")
    for tag, values in {"no_archive": ["0", "1"], "hue": ["red"] * 2, "resource_share": ["25"] * 2}.items():
        assert [preference(xml, venue, tag) for venue in ("", "work")] == values

    async with open_site(project) as site:
        host = await site.host(ann.key)
        await host.call()
        assert batches(await host.call(1)) == ["two"]
        await ann.fill(f"show_host_detail.php?hostid={host.id}", "Save", venue="work")
        assert batches(await host.call(1)) == ["trial"]
        await ann.fill("prefs.php?venue=work", "Save", no_cpu=None)
        assert batches(await host.call(1)) == []
        await ann.submit("Use the default here")
        assert batches(await host.call(1)) == ["two"]
    assert not project_preferences(await load_preferences(connection, 1, "project"), "work").refused


async def test_computing_preferences_are_dated_and_checked(member, connection, clock):
    ann = await member("ann")
    await ann.fill("prefs.php?subset=global", "Save", work_buf_min_days=2, disk_max_used_gb=100)
    xml = await load_preferences(connection, 1, "global")
    stored = global_preferences(xml, "")
    assert (stored.mod_time, stored.work_buf_min_days, stored.disk_max_used_gb) == (clock.now, 2, 100)
    assert ann.page.forms[0].fields["disk_max_used_gb"] == "100"
    for bad in "11", "-1", "nan", "two":
        assert "from 0 to 10" in (await ann.submit("Save", work_buf_min_days=bad)).words
    assert await load_preferences(connection, 1, "global") == xml


async def test_teams_are_made_found_joined_closed_and_left_and_stay_text(member, visitor, musterd):
    ann, bo = await member("ann"), await member("bobby")
    await ann.fill(SETTINGS, "Save", name=ODD, statistics="on")
    await ann.fill("team_create_form.php", "Save", name=ODD, description=ODD, url="javascript://x%0Aalert(1)")
    assert "web address must look like" in ann.words
    await ann.submit("Save", url="example.org")
    team = ann.url
    assert ann.words.count(ODD) == 3 and not ann.page.xpath("//script")
    assert "Another team has" in (await bo.fill("team_create_form.php", "Save", name=ODD.upper())).words
    assert (await visitor().open("team.php?team_name=SCRIPT")).page.xpath("//td/a/text()") == [ODD]
    await bo.fill(team, "Join this team")
    assert "Members 2" in bo.words and "Bobby" not in bo.words
    await ann.fill("team_edit_form.php?teamid=1", "Save", joinable=None)
    assert "takes no new members" in (await bo.submit("Leave this team")).words
    await musterd("team", "set", ODD, "--name", "Owls", "--open", "--founder", 2)
    assert "Edit this team" in (await bo.fill(team, "Join this team")).words
    assert [(each["name"], each["members"]) for each in await musterd.json("team", "list")] == [("Owls", 2)]


async def test_leader_boards_list_only_those_who_consent_now(member, visitor, connection, clock):
    ann, guest = await member("ann"), visitor()
    await ann.fill(SETTINGS, "Save", statistics="on", hosts="on")
    await connection.execute("""
        INSERT INTO team (name, created_at, total_credit) VALUES ('Owls', 0, 1);
        INSERT INTO account (email, name, authenticator, cross_project_id, created_at)
        SELECT n || '@example.org', 'User ' || n, n, '', 0 FROM generate_series(2, 250) n;
        UPDATE account SET team_id = 1, total_credit = id, expavg_credit = 1000 - id;
        INSERT INTO host (user_id, created_at, total_credit, expavg_credit)
        SELECT id, 0, total_credit, expavg_credit FROM account;
        INSERT INTO consent (user_id, given, hosts, recorded_at, source)
        SELECT id, true, id = 4, 0, '' FROM account WHERE id % 2 = 0""")
    await leaders.rank(connection, clock.now)

    async def names(page):
        return (await guest.open(page)).page.xpath("//td/a/text()")

    assert (await names("top_users.php"))[:3] == ["Ann", "User 2", "User 4"]
    assert (await names(f"top_users.php{guest.page.xpath('//main/p/a/@href')[0]}"))[0] == "User 50"
    assert (await names("top_users.php?sort_by=total_credit"))[0] == "User 250"
    assert (await names("top_hosts.php"), await names("top_teams.php")) == (["Ann", "User 4"], ["Owls"])
    assert (await names("team_display.php?teamid=1"))[:2] == [
        "Ann",
        "User 2",
    ] and "Members 250" in guest.words
    assert "Ann" in (await guest.open("show_user.php?userid=1")).words
    assert "Your account" in (await ann.open("top_users.php")).text
    assert "Your account" not in (await guest.open("top_users.php")).text
    await ann.fill(SETTINGS, "Save", statistics=None)
    clock.now += CACHE_SECONDS
    for page in "top_users.php", "top_hosts.php", "team_display.php?teamid=1", "show_user.php?userid=1":
        assert "Ann" not in (await guest.open(page)).text


async def test_a_view_takes_one_connection(member, services, monkeypatch):
    ann, lend, taken = await member("ann"), services.connected_for_visitor, []
    await ann.call("create_team", account_key=ann.key, name="Owls")
    monkeypatch.setattr(services, "connected_for_visitor", lambda: taken.append(1) or lend())
    views = "home.php", "results.php", "prefs.php", "team_display.php?teamid=1", "team_join.php?teamid=1"
    for view in views:
        assert (await ann.open(view)).status == 200
    assert len(taken) == len(views)


async def test_no_parameter_breaks_a_page(member, clock):
    ann = await member("ann")
    token = ann.page.forms[0].fields["form_token"]
    names = "id offset teamid hostid userid venue subset token auth team_name sort_by next done"
    fields = "email name password new_password url country description type venue app_id resource_share"
    for value in "9" * 18, "-1", "%00%ff":
        clock.now += 60
        query = "&".join(f"{name}={value}" for name in names.split())
        form = f"form_token={token}&" + "&".join(f"{name}={value}" for name in fields.split())
        for page, (_, act) in (PUBLIC | PRIVATE).items():
            await ann.open(f"{page}?{query}")  # which fails on a status of 500
            if act and page != "logout.php":
                await ann.open(f"{page}?{query}", form)
    assert (await ann.open("login_form.php", "a=" + "b" * 300_000)).status == 413
    assert await ann.is_signed_in()


async def test_with_require_login_only_members_see_people(visitor, member, configure, musterd):
    ann = await member("ann")
    await musterd("user", "set-team", "ann@example.org", "Owls")
    configure(require_login=True)
    teams = ["top_teams.php", "team.php?team_name=Owl", "team_lookup.php?team_name=Owl"]
    for target in (*teams, "team_display.php?teamid=1", "top_users.php", "top_hosts.php", "show_user.php"):
        assert not (await ann.open(target)).page.xpath("//input[@type='password']")
        guest = await visitor().open(target)  # the page is in the cache by now
        assert guest.page.xpath("//input[@type='password']") and "Owls" not in guest.words
    assert "Owls" in (await ann.open("team_display.php?teamid=1")).words
    assert "boinc_scheduler" in (await visitor().open("")).text
