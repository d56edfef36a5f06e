"""musterd explain, and the commands that manage hosts, preferences and trickles."""

import pytest

from musterd.accounts import admin
from musterd.accounts.trickles import send_trickle
from musterd.boinc.preferences_file import read_preferences
from musterd.boinc.request import Trickle
from musterd.boinc.request_parser import parse_request
from musterd.errors import MusterdError
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE
from musterd.scheduler.explain import explain_host, explain_request
from tests.support.catalog import PLATFORM, add_app, add_jobs
from tests.support.commands import Cli
from tests.support.replies import host_preferring, jobs, known_host, said
from tests.support.requests import GB
from tests.support.scheduler import Host

PLAIN = f"1.00 for {PLATFORM}"


@pytest.fixture
def cli(shared_project):
    return Cli(shared_project.folder)


def reasons(explanation):
    return {(verdict.app, verdict.version): verdict.reason for verdict in explanation.versions}


async def test_it_foretells_the_real_reply_and_claims_nothing(start, db, policy):
    app = await add_app(db)
    await add_jobs(db, app, 300, name="big", memory=17.1e9)
    await add_jobs(db, app, 9, name="job", memory=15e9)
    site = await start(policy, "shmem_work_items=100")
    host = await known_host(site)
    by_id = await explain_host(site.project, db, host.id, site.now, 3600)
    by_request = await explain_request(site.project, db, parse_request(host.body(4)), site.now)
    assert await db.fetchval("SELECT sum(sent) FROM open_job") == 0
    assert by_id.versions[0].jobs == by_request.versions[0].jobs == jobs(await host.call(4)) != []
    assert (by_request.host, by_request.user) == (host.id, host.user_id)


async def test_every_version_gets_its_binding_reason(start, db):
    versions = [{}, {"plan_class": "mt"}, {"plan_class": "cuda"}, {"platform": "windows_x86_64"}]
    versions += [{"version_num": 90}, {"version_num": 110, "deprecated": True}]
    await add_jobs(db, await add_app(db, "many", versions), 99)
    await add_jobs(db, await add_app(db, "big"), memory=32 * GB)
    await add_jobs(db, await add_app(db, "trial", beta=True))
    await add_app(db, "idle")
    site = await start("version_select_random_factor=0")
    host = await known_host(site)
    assert reasons(await explain_host(site.project, db, host.id, site.now, 3600)) == {
        ("many", f"{PLAIN} (mt)"): None,
        ("many", PLAIN): "could run a waiting job, but other versions or apps come first",
        ("many", f"{PLAIN} (cuda)"): "needs an NVIDIA GPU",
        ("many", "1.00 for windows_x86_64"): "is for a platform that this computer does not list",
        ("many", f"0.90 for {PLATFORM}"): "is outdated, and no waiting job asks for it",
        ("many", f"1.10 for {PLATFORM}"): "is deprecated",
        ("big", PLAIN): "needs 32768 MB of memory, and may use 15259 MB here",
        ("trial", None): "is a test app, which your preferences do not allow",
        ("idle", PLAIN): "has no jobs waiting",
    }


async def test_limits_and_bans_are_explained_as_the_volunteer_hears_them(start, db):
    await add_jobs(db, await add_app(db), 9)
    site = await start()
    host = await host_preferring(site, db, "<max_jobs>2</max_jobs>")
    await host.call(9)
    limited = await explain_host(site.project, db, host.id, site.now)
    assert "has 2 tasks, and may have 2" in limited.versions[0].reason
    assert limited.messages == [said(await host.call(9))]
    await admin.set_banned(db, host.id, True)
    assert "banned" in (await explain_host(site.project, db, host.id, site.now)).versions[0].reason


async def test_the_command(start, db, cli, tmp_path, shared_project):
    await add_jobs(db, await add_app(db), 9, name="job")
    host = await known_host(await start())
    assert cli.json("explain", "--host", host.id, "--seconds", 1)["versions"][0]["jobs"] == [
        f"job_{n}" for n in range(4)
    ]
    saved = tmp_path / "request.xml"
    saved.write_bytes(
        Host(None, "another project's", {"m_nbytes": 1e8}, hostid=7, code_sign_key="theirs").body(1)
    )
    text = cli("explain", saved).stdout
    assert "A new host of a new user" in text and "needs 477 MB of memory, and may use 95 MB" in text
    saved.write_text("<scheduler_request>")
    assert "request.xml" in cli.refused("explain", saved)
    with pytest.raises(MusterdError, match="no host 999999"):
        await explain_host(shared_project, db, 999999, 0)
    (shared_project.folder / PLAN_CLASS_FILE).write_text("<plan_classes>\n<plan_class><name>cut")
    with pytest.raises(MusterdError, match=r"plan_class_spec\.xml, line 2"):
        await explain_host(shared_project, db, host.id, 0)


async def test_an_operator_manages_a_host(start, db, cli, tmp_path):
    await add_jobs(db, await add_app(db), 9, name="job")
    host = await known_host(await start("request_job_log=true"), info={"domain_name": "den"})
    await host.call(1)
    await host.call(trickles=(Trickle(*host.held, 5, "progress", "half"),), job_log="1 nm \x1b[2J\n")
    (user,) = cli.json("user", "list")
    file = tmp_path / "preferences.xml"
    file.write_text(
        '<project_preferences><venue name="work"><no_cpu>true</no_cpu></venue></project_preferences>'
    )
    cli("preferences", "set", user["email"].upper(), file)
    cli("host", "venue", host.id, "work")
    cli("trickle", "send", "job_0_0", "go on")
    reply = await host.call(1)
    assert "preferences exclude" in said(reply) and "go on" in reply.trickles_down[0]
    assert "<no_cpu>1</no_cpu>" in cli("preferences", "show", user["id"]).stdout
    assert "half" in cli.json("trickle", "list")[0]["text"]
    assert "\x1b" not in cli("host", "log", host.id, "job").stdout
    cli("host", "ban", host.id)
    (listed,) = cli.json("host", "list", "--user", user["id"])
    assert (listed["name"], listed["running"], listed["venue"], listed["banned"]) == ("den", 0, "work", True)


async def test_refusals_change_nothing(start, db):
    site = await start()
    first, second = await known_host(site), await known_host(site)
    with pytest.raises(MusterdError, match="different users"):
        await admin.merge_hosts(db, first.id, second.id)
    for text, problem in (
        ("hello", "no host is running"),
        ("</trickle_down>", "cannot take"),
        ("x" * 70_000, "at most"),
    ):
        with pytest.raises(MusterdError, match=problem):
            await send_trickle(db, "job_0_0", text, 0)
    assert len(await admin.list_hosts(db, user_id=None, after=0, limit=9)) == 2


@pytest.mark.parametrize(
    "body",
    ["<max_jobs>few</max_jobs>", "<max_jobs>-1</max_jobs>", "<no_cpu>maybe</no_cpu>", "<venue/>", "<a></b>"],
)
def test_a_broken_preferences_file_names_its_line(body):
    with pytest.raises(MusterdError, match=r"p\.xml, line 2"):
        read_preferences(f"<project_preferences>\n{body}</project_preferences>".encode(), "p.xml", 0)


def test_global_preferences_are_dated_when_set():
    xml = b"<global_preferences><mod_time>1</mod_time><max_ncpus_pct>50</max_ncpus_pct></global_preferences>"
    expected = "<mod_time>9.000000</mod_time>\n<max_ncpus_pct>50</max_ncpus_pct>\n"
    assert read_preferences(xml, "p.xml", 9) == ("global", expected)
