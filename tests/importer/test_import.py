import shutil

import aiohttp
import pytest

from musterd.boinc.accounts import login_hash, weak_authenticator
from musterd.boinc.uploads import UPLOADED, size_reply
from musterd.project.folder import Project
from tests.importer.old_project import (
    CERTIFICATE,
    HASHES,
    KEYS,
    PROGRAM,
    SITE,
    fanned,
    old_name,
)
from tests.support.commands import Cli, wait_for
from tests.support.replies import short
from tests.support.scheduler import Host
from tests.support.uploads import size_query, upload_body

HELD = ("running_0", "uploaded_0", "cut_0", "pair_2", "late_0", "answered_1")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Web:
    """Sends what is meant for the old site to the server."""

    def __init__(self, session, server):
        self._session, self._root = session, server.url.rstrip("/")

    async def __call__(self, url, body=None, **query):
        url = self._root + url.removeprefix(SITE)
        async with self._session.request("POST" if body else "GET", url, data=body, params=query) as response:
            return await response.read() if response.status == 200 else response.status

    def host(self, key, host_id, path="/sim_cgi/fcgi"):
        return Host(lambda body: self(path, body), key, hostid=host_id)

    async def upload(self, task, content, certificate=CERTIFICATE, limit=1000):
        return await self("/sim_cgi/upload", upload_body(old_name(task), certificate, limit, content))


def test_a_dry_run_reports_what_an_import_does_and_both_leave_the_source_alone(old, cli, project, tmp_path):
    before = contents(old.folder)
    dry = Cli(tmp_path / "new").json("import-boinc", old.folder, "--dry-run")
    assert not (tmp_path / "new").exists()
    first = cli.json("import-boinc", old.folder)
    assert cli.json("import-boinc", old.folder) == first
    assert first["left"].pop() == 'long_name = "Old & good": musterd.toml has another value already'
    assert first == dry
    assert contents(old.folder) == before
    counts = {"users": 3, "hosts": 3, "jobs": 10, "running tasks": 5, "results to validate": 2}
    assert counts.items() <= dry["imported"].items()
    assert [line.partition(": ")[0] for line in dry["left"]] == [
        "config.xml <daily_result_quota>",
        "config.xml <shmem_key>",
        "invitation codes, if there are any",
        "daemon `sim_assimilator --app sim`",
        "download",
        "html",
        "upload",
        "host 15",
        "workunit cancelled",
    ]
    settings = Project.open(project.folder).settings.dispatch
    assert (settings.max_wus_to_send, settings.ban_os) == (7, ("Plan 9", "Be"))
    assert (settings.one_result_per_user_per_wu, settings.one_result_per_host_per_wu) == (True, False)
    assert [(limit.app, limit.jobs, limit.per_proc) for limit in settings.max_jobs_in_progress] == [
        ("sim", 20, True)
    ]
    assert (project.keys_folder / "code_sign_public").read_text() == old.public_key
    assert not (project.keys_folder / "code_sign_private").exists()
    cli("check")


async def test_hosts_carry_on(old, cli, serve, connection, tmp_path):
    cli("import-boinc", old.folder)
    server = serve()
    async with aiohttp.ClientSession() as session:
        web = Web(session, server)
        await check_accounts(web)
        await check_transfers(web)
        ann = web.host(KEYS[1], 11)
        ann.held = dict.fromkeys(HELD)
        reply = await ann.call(reports=HELD)
        assert (set(reply.acked), reply.hostid) == (set(HELD), 0)
        for expected in (
            "Änn",
            "Équipe",
            "<resource_share>250<",
            "<host_venue>work<",
            "<user_total_credit>900.00",
        ):
            assert expected in ann.text.decode()
        await check_new_work(web)
    wait_for(lambda: cli("fetch", tmp_path) and len(list(tmp_path.glob("*/out"))) == 8)
    assert {path.parent.name: path.read_text() for path in tmp_path.glob("*/out")} == {
        **{name: name for name in ("running", "uploaded", "unjudged", "late", "unpaid")},
        "cut": "the start and the rest",
        "pair": "same",
        "answered": "answer",
    }
    wait_for(lambda: cli.json("user", "list")[0]["credit"] > 920)
    assert await connection.fetchval("SELECT count(*) FROM task WHERE host_id = 11 AND credit > 0") == 6
    cli("check")
    assert "being served" in cli.refused("import-boinc", old.folder)
    server.stop()
    assert "would erase" in cli.refused("import-boinc", old.folder)
    cli("user", "add", "new@example.org")
    assert [user["id"] for user in cli.json("user", "list")] == [1, 2, 5, 6]


async def check_accounts(web):
    for user, email, password in (
        (1, "ann@example.org", "first secret"),
        (2, "bo@example.org", "second secret"),
    ):
        for typed in password, "wrong":
            reply = await web(
                "/sim/lookup_account.php", email_addr=email, passwd_hash=login_hash(typed, email)
            )
            assert (KEYS[user].encode() in reply) == (typed == password)
    assert f"{SITE}/sim/cgi".encode() in await web("/sim/")
    banned = await web.host(KEYS[5], 14).call(1)
    assert banned.messages and not banned.results


async def check_transfers(web):
    assert await web("/files/sim_1.sh") == PROGRAM
    assert await web(f"/files/{fanned('running.in')}") == b"input of running"
    assert await web("/files/unknown") == 404
    assert b"certificate is not valid" in await web.upload("running_0", b"running", certificate="")
    assert b"certificate is not valid" in await web.upload("running_0", b"x" * 1001, limit=2000)
    assert await web("/sim_cgi/upload", size_query(old_name("cut_0"))) == size_reply(0)
    assert await web.upload("cut_0", b"the start and the rest", certificate="") == UPLOADED
    for task, content in {
        "running_0": "running",
        "pair_2": "same",
        "late_0": "late",
        "answered_1": "answer",
    }.items():
        assert await web.upload(task, content.encode()) == UPLOADED


async def check_new_work(web):
    bo = web.host(weak_authenticator(2, KEYS[2], HASHES[2]), 12, "/anything/cgi")
    reply = await bo.call(4)
    assert {"waiting_0", "new_0"} <= set(short(bo.held)) and not reply.hostid
    assert b"<name>sim_1.sh</name>" in bo.text and b"-n 21 &amp; more" in bo.text
    downloads = [await web(file.download_url) for file in reply.files if file.download_url]
    assert {PROGRAM, b"input of waiting"} <= set(downloads)
    assert (await web.host(KEYS[1], 13).call()).hostid == 11


async def test_only_consent_to_the_export_is_carried_over(old, cli, connection):
    old.insert("consent_type", id=1, shortname="ENROLL")
    old.insert("consent_type", id=2, shortname="STATSEXPORT")
    old.insert("consent", userid=1, consent_time=30)
    old.insert("consent", userid=2, consent_time=50, consent_flag=0)
    old.insert("consent", userid=2, consent_time=40)
    old.insert("consent", userid=5, consent_time=60, consent_type_id=1)
    old.cursor.execute("UPDATE user SET show_hosts = 0 WHERE id = 1")
    old.cursor.execute("UPDATE user SET name = email_addr WHERE id = 2")
    cli("import-boinc", old.folder)
    rows = await connection.fetch(
        "SELECT user_id, given, hosts, recorded_at, source FROM consent ORDER BY id"
    )
    assert list(map(tuple, rows)) == [
        (1, True, False, 30, "BOINC: web"),
        (2, True, True, 40, "BOINC: web"),
        (2, False, False, 50, "BOINC: web"),
    ]
    assert await connection.fetchval("SELECT name FROM account WHERE id = 2") == "Volunteer 2"
    old.cursor.execute("DROP TABLE consent, consent_type")  # as in an older BOINC
    cli("import-boinc", old.folder)
    assert await connection.fetchval("SELECT count(*) FROM consent") == 0


async def test_teams_whose_names_are_not_utf8_stay_apart(old, cli, connection):
    for number, byte in (7, "FC"), (8, "F6"):
        old.insert("team", id=number, name="")
        old.cursor.execute(f"UPDATE team SET name = X'4D{byte}' WHERE id = {number}")
    try:
        left = cli.json("import-boinc", old.folder)["left"]
    finally:
        old.cursor.execute("DELETE FROM team WHERE id IN (7, 8)")
    names = await connection.fetchval("SELECT array_agg(name ORDER BY id) FROM team")
    assert names == ["Équipe", "M\ufffd", "M\ufffd (8)"]
    assert any(line.startswith("the name of team 8") for line in left)


def test_files_alone_need_no_database_and_a_whole_import_may_follow(old, cli):
    nowhere = ("--set", "db_name=absent")
    assert cli.json("import-boinc", old.folder, "--files-only", *nowhere)["imported"]["apps"] == 1
    cli("app", "results", "sim", "--validator", "numeric")
    assert "cannot read BOINC's database 'absent'" in cli.refused("import-boinc", old.folder, *nowhere)
    cli("import-boinc", old.folder)
    assert cli.json("app", "results", "sim")["validator"] == "numeric"
    assert "without --files-only" in cli.refused("import-boinc", old.folder, "--files-only")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("config.xml", "<boinc><daemons/></boinc>", "has no <config>"),
        ("config.xml", "<config><master_url>${base}/</master_url></config>", "placeholder ${base}"),
        ("plan_class_spec.xml", "<plan_classes><plan_class><name>cut", "line 1: not well-formed"),
        ("keys/code_sign_public", "1024\nabc", "not a 1024-bit public key"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_made(old, tmp_path, name, text, complaint):
    shutil.copytree(old.folder, tmp_path / "old")
    (tmp_path / "old" / name).write_text(text)
    assert complaint in Cli(tmp_path / "new").refused("import-boinc", tmp_path / "old")
    assert not (tmp_path / "new").exists()
