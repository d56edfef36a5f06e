"""What is read from a BOINC project's folder."""

import pytest

from musterd.importer.folder import OldFolder
from musterd.importer.report import Report

WEB, RPC, BOTH = "no_web_account_creation", "disable_account_creation_rpc", "disable_account_creation"
ACCESS = (WEB, RPC, BOTH, "invite_codes", "disable_team_creation", "account_creation_rpc_require_consent")


@pytest.fixture
def write(tmp_path):
    def write(options="", php="", rest="", **files):
        files["config.xml"] = (
            f"<boinc><config><master_url>http://old.example/</master_url>{options}</config>{rest}</boinc>"
        )
        files["html/project/project.inc"] = f"<?php\n$url = 'http://old.example'; {php}\n?>"
        for name, text in files.items():
            (tmp_path / "old" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "old" / name).write_text(text)
        return tmp_path / "old"

    return write


def read(folder):
    OldFolder(folder, (), report := Report())
    return report


@pytest.mark.parametrize(
    ("options", "php", "expected"),
    [
        (f"<{RPC}>0</{RPC}>", "// define('INVITE_CODES', '/a/');\n/* define('DISABLE_TEAMS', 1); */", {}),
        (f"<{RPC}/>", "", {RPC: True}),
        (f"<{WEB}/><disable_web_account_creation>0</disable_web_account_creation>", "", {WEB: True}),
        (f"<{RPC}/><disable_web_account_creation/>", "", {RPC: True, WEB: True, BOTH: True}),
        ("<recaptcha_private_key>k</recaptcha_private_key>", "", {WEB: True}),
        ("<account_creation_rpc_require_consent/>", "", {"account_creation_rpc_require_consent": True}),
        ("", "define('INVITE_CODES', '/oak|elm/');", {"invite_codes": ["oak", "elm"]}),
        ("", 'define ( "INVITE_CODES","#^(oak|v1\\.2)$#i" ) ;', {"invite_codes": ["oak", "v1.2"]}),
        ("", "define('INVITE_CODES', '/class[0-9]+/');", {RPC: True, WEB: True, BOTH: True}),
        ("", "define('INVITE_CODES', getenv('CODES'));", {RPC: True, WEB: True, BOTH: True}),
        (
            "",
            "define('INVITE_CODES_RPC', '/a.*/'); const INVITE_CODES = '/b/';",
            {RPC: True, "invite_codes": ["b"]},
        ),
        (
            f"<{WEB}/>",
            "define('INVITE_CODES', '/a/'); define('INVITE_CODES_RPC', '/b/');",
            {WEB: True, "invite_codes": ["b"]},
        ),
        ("", "$banned_email_domains = array('spam.example');", {BOTH: True}),
        ("", "define('USE_STOPFORUMSPAM', true);", {BOTH: True}),
        ("", "define('USE_STOPFORUMSPAM', false); define('LDAP_HOST', 'ldap.example');", {}),
        (f"<{RPC}>false</{RPC}>", "", {RPC: True}),
        (f"<{RPC}/><{RPC}>0</{RPC}>", "", {RPC: True}),
        (f"<web><{BOTH}>1</{BOTH}></web>", "", {BOTH: True}),
        ("", "define('TEAM_CREATE_NEED_CREDIT', true);", {"disable_team_creation": True}),
    ],
)
def test_no_way_in_opens(write, options, php, expected):
    settings = read(write(options, php)).settings
    assert {name: settings[name] for name in ACCESS if settings.get(name)} == expected


def test_options_after_the_end_of_config_close_their_way_or_are_listed(write):
    folder = write(rest=f"<{RPC}/><min_sendwork_interval>9</min_sendwork_interval><daemons/>")
    report = read(folder)
    assert report.settings[RPC]
    assert [line.split(": ")[1].split()[0] for line in report.repaired] == [
        f"<{RPC}>",
        "<min_sendwork_interval>",
    ]
    OldFolder(folder, [f"{RPC}=0"], report := Report())
    assert not report.settings[RPC]


@pytest.mark.parametrize(
    ("php", "util", "expected"),
    [
        ("", "if (!defined('REQUIRE_LOGIN')) { define('REQUIRE_LOGIN', true); }", True),
        ("define('REQUIRE_LOGIN', false);", "define('REQUIRE_LOGIN', true);", False),
        ("", "define('KILO', 1024);", False),
        ("", None, True),
    ],
)
def test_pages_that_needed_a_login_still_do(write, php, util, expected):
    files = {"html/inc/util.inc": util} if util else {}
    assert read(write(php=php, **files)).settings.get("require_login", False) == expected


def test_the_report_quotes_no_password(write):
    commands = ("mysqldump -u sim -psesame sim", "dump --password=other", "MYSQL_PWD='sesame' open_sesame")
    rest = "<tasks>" + "".join(f"<task><cmd>{command}</cmd></task>" for command in commands) + "</tasks>"
    left = read(write("<db_passwd>sesame</db_passwd>", rest=rest)).left
    assert [line.split("`")[1] for line in left if line.startswith("task")] == [
        "mysqldump -u sim -p*** sim",
        "dump --password=***",
        "MYSQL_PWD='***' open_sesame",
    ]


def test_rules_of_the_web_server_close_sign_up(write):
    assert read(write(**{"html/user/.htaccess": "Require ip 10.0.0.0/8"})).settings[BOTH]


def test_options_mean_what_they_did(write):
    options = """<ban_os>Plan 9</ban_os><ban_os>(</ban_os><no_amd_k6/><report_max>50<report_max>
        <!-- --old --><max_wus_in_progress></max_wus_in_progress><long_name>R&D</long_name>
        <grace_period_hours>1.5</grace_period_hours><size_classes/>"""
    rest = "<tasks><task><cmd>db_dump -d 2</cmd><period>6 hours</period></task></tasks>"
    report = read(write(options, rest=rest, file_delete_regex="^old_\n"))
    expected = {
        "max_results_accepted": 50,
        "max_wus_in_progress": 0,
        "report_grace_period": 5400,
        "long_name": "R&D",
        "stats_export_hours": 6,
        "send_result_abort": False,
        "daily_result_quota": 0,
    }
    assert expected.items() <= report.settings.items()
    assert [list(report.settings[name]) for name in ("ban_os", "file_delete_regex")] == [
        ["Plan 9"],
        ["^old_"],
    ]
    assert "Family 5 Model 8" in report.settings["ban_cpu"][0]
    assert len(report.repaired) == 3
    assert {"config.xml <ban_os>", "config.xml <size_classes>"} <= {
        line.partition(": ")[0] for line in report.left
    }
    assert read(write()).settings["stats_export_hours"] == 0


def test_every_file_is_copied_or_listed(write):
    rest = "<daemons><daemon><cmd>script_assimilator --app a --script take.py</cmd></daemon></daemons>"
    files = {
        "bin/take.py": "# not for the feeder\nimport shared",
        "bin/shared.py": "config.xml",
        "bin/feeder": "",
        "notes.txt": "",
    }
    left = read(write(php="define('DARK_MODE', true);", rest=rest, **files, **{"results/7/a": ""})).left
    assert "other files: bin/feeder, notes.txt, results/" in left
    assert {"project.inc DARK_MODE", "what bin/take.py uses"} <= {line.partition(": ")[0] for line in left}


def test_keys_that_stay_behind_are_listed(write, project):
    public = (project.keys_folder / "code_sign_public").read_text()
    folder = write(**{"keys/code_sign_public": public, "keys/upload_private": "", "keys/upload_public": ""})
    assert f"other files in {folder / 'keys'}: upload_private, upload_public" in read(folder).left


async def test_an_app_without_versions_is_listed(write, musterd):
    apps = (
        "<boinc><app><name>sim</name><homogeneous_redundancy>2</homogeneous_redundancy><beta/></app></boinc>"
    )
    report = await musterd.json("import-boinc", write(**{"project.xml": apps}), "--files-only")
    assert any(line.startswith("the validator of sim: no daemon") for line in report["left"])
    listing = (await musterd("app", "list")).out
    assert "sim" in listing and "beta" in listing and "No apps" not in listing
    assert (await musterd.json("app", "list"))[0]["hr_type"] == 2
