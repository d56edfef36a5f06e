"""Imported jobs keep their names, their requirements and what their scripts see."""

import hashlib
import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from musterd.jobs.remote_batches import add_remote_batch, list_remote_batches
from musterd.project.folder import Project
from tests.importer.old_project import KEYS, NOW, SITE, fanned, old_name
from tests.support.backend import Backend
from tests.support.requests import nvidia
from tests.support.scheduler import open_site

RUNNING = {"hostid": 11, "userid": 1, "server_state": 4, "report_deadline": 2 * NOW}
REPORTED = {"hostid": 12, "userid": 2, "server_state": 5, "outcome": 1, "received_time": NOW}


@pytest.fixture
def empty(old):
    old.cursor.execute("TRUNCATE workunit")
    old.cursor.execute("TRUNCATE result")
    return old


def configure(old, text, replacement):
    old.write("config.xml", (old.folder / "config.xml").read_text().replace(text, replacement))


async def test_no_name_bound_or_argument_costs_a_host_its_task(empty, musterd, project, connection):
    names = ["n" * 191, "fit(2)~[a]", "at 12:30"]
    for number, name in enumerate(names, 1):
        empty.add_workunit(number, name, dict(RUNNING), rsc_fpops_bound=1e99)
    empty.cursor.execute("""UPDATE workunit SET xml_doc = replace(xml_doc, '& more', '--title="a b"')""")
    empty.add_workunit(
        4, "n" * 190 + "m", elements="<sub_appname>Docking</sub_appname><max_delay>1</max_delay>"
    )
    left = (await musterd.json("import-boinc", empty.folder))["left"]
    assert "the name of workunit at 12:30: a job cannot have it, so it is now at_12_30_3" in left
    assert any(line.startswith("<max_delay> in workunits") for line in left)
    stored = await connection.fetchval("SELECT array_agg(name ORDER BY id) FROM job")
    assert stored == [*names[:2], "at_12_30_3", "n" * 190 + "m"]
    async with open_site(project) as site:
        host = await site.host(KEYS[1], hostid=11)
        host.held = dict.fromkeys(f"{name}_0" for name in names)
        [new] = (await host.call(9)).results
        assert b"abort" not in host.text and b"<sub_appname>Docking<" in host.text
        assert len(new.name) < 128
        assert "host 11" in (await musterd("trickle", "send", new.name, "hello")).out
        assert set((await host.call(reports=list(host.held))).acked) == {new.name, *(f"{n}_0" for n in names)}


async def test_a_workunit_keeps_its_own_plan_class(empty, musterd, project):
    empty.cursor.execute("UPDATE app_version SET plan_class = 'docker'")
    empty.write(f"download/{fanned('buda_file')}", b"FROM scratch")
    info = f"""<file_info><name>buda_file</name><url>{SITE}/files/{fanned("buda_file")}</url><sticky/>
        <md5_cksum>{hashlib.md5(b"FROM scratch").hexdigest()}</md5_cksum></file_info>"""
    reference = "<file_ref><file_name>buda_file</file_name><open_name>Dockerfile</open_name></file_ref>"
    for cpu in "arm", "intel":
        variant = {"cpu_type": cpu, "plan_class": "cuda", "file_infos": info, "file_refs": reference}
        empty.write(f"buda_apps/dock/{cpu}/variant.json", json.dumps(variant))
    empty.add_workunit(1, "own", elements="<plan_class>cuda</plan_class>")
    empty.add_workunit(2, "variant", elements="<buda_app_name>dock</buda_app_name>")
    empty.add_workunit(3, "plain")
    empty.add_workunit(4, "compiled", elements="<plan_class>own</plan_class>")
    left = (await musterd.json("import-boinc", empty.folder))["left"]
    assert "buda_apps/dock: arm: its jobs use only the variant intel" in left
    assert any(line.startswith("the plan class docker+own: it matches no host") for line in left)
    gpu = {"coprocs": (replace(nvidia(), req_secs=1e6, req_instances=9),)}
    async with open_site(project) as site:

        async def sent(info, **fields):
            host = await site.host(info=info, **fields)
            return sorted(result.name.partition("-")[0] for result in (await host.call(9)).results), host.text

        assert (await sent({}, **gpu))[0] == []
        assert (await sent({"docker_version": "27"}))[0] == ["plain"]
        names, reply = await sent({"docker_version": "27"}, **gpu)
        assert names == ["own", "variant"]
        assert b"<open_name>Dockerfile<" in reply and b"<type>NVIDIA<" in reply
        await musterd("submit", "sim", "--name", "later", "--quorum", 1)
        await site.feed()
        names, reply = await sent({"docker_version": "27"}, **gpu)
        assert names == ["later_0"] and b"docker+cuda" not in reply
    await musterd("check")
    assert "9000.00" in (await musterd("app", "list")).out


async def test_scripts_see_what_they_saw_before(empty, musterd, project, pool):
    daemons = """script_validator --app sim --init_script "check result_id --ignored files"</cmd></daemon>
        <daemon><cmd>script_assimilator --app sim --script "take batch_id files\""""
    configure(empty, "sample_bitwise_validator --app sim", daemons)
    for name, body in {
        "check": 'echo "$1 $(basename $2)" >> ../checked',  # BOINC's shell needs no #! line
        "take": '#!/bin/sh\nmake_folder "../taken/$1" && mv "$2" "../taken/$1/"',
        "make_folder": '#!/bin/sh\nmkdir -p "$1"',
    }.items():
        empty.write(f"bin/{name}", body)
        (empty.folder / "bin" / name).chmod(0o755)
    empty.add_workunit(1, "sent", REPORTED | {"id": 808, "output": b"one"}, batch=4711)
    empty.add_workunit(2, "unsent")
    await musterd("import-boinc", empty.folder)
    async with Backend(Project.open(project.folder), pool) as backend:
        await backend.settle()
        await backend.run(2, 11, b"two")
        assert not await backend.violations()
    taken = {
        str(path.relative_to(project.folder)): path.read_text() for path in project.folder.glob("taken/*/*")
    }
    assert taken == {f"taken/4711/{old_name('sent_0')}": "one", "taken/0/unsent_0_r2_0": "two"}
    assert (project.folder / "checked").read_text() == f"808 {old_name('sent_0')}\n2000 unsent_0_r2_0\n"
    assert await pool.fetchval("SELECT array_agg(id ORDER BY id) FROM batch") == [4711, 4712]


async def test_restrictions_on_accounts_and_jobs_hold(empty, musterd, connection):
    configure(empty, "</config>", "<user_filter/></config>")
    empty.add_workunit(1, "private", batch=2)
    empty.insert("user", id=7, email_addr="out@example.org", authenticator="x" + "d" * 32)
    empty.cursor.execute("CREATE TABLE badge SELECT 1 AS id")
    assert "other tables: badge" in (await musterd.json("import-boinc", empty.folder))["left"]
    assert tuple(await connection.fetchrow("SELECT target, target_id FROM open_job")) == (2, 2)
    assert await connection.fetchval("SELECT array_agg(id) FROM account WHERE banned_at IS NOT NULL") == [7]


async def test_a_portal_finds_its_batches_again(empty, musterd, connection):
    empty.insert("user_submit", user_id=2, quota=5.0)
    empty.insert("user_submit_app", user_id=2)
    answer = {"assimilate_state": 2, "canonical_resultid": 808}
    for batch, state in (40, 2), (41, 4), (42, 0):
        empty.insert("batch", id=batch, user_id=2, name=f"bo: {batch}", state=state)
    empty.add_workunit(
        1, "awaited", REPORTED | {"id": 808, "validate_state": 1, "output": b"1"}, batch=40, **answer
    )
    empty.add_workunit(2, "retired", REPORTED | {"validate_state": 1}, batch=41, assimilate_state=2)
    left = (await musterd.json("import-boinc", empty.folder))["left"]
    assert any(line.startswith("the quota of submitter 2") for line in left)
    [submitter] = await musterd.json("submitter", "list")
    assert (submitter["owner"], submitter["apps"]) == ("user_2", ["sim"])
    assert (await musterd.json("owner", "list"))[0]["targets"]
    batches = await list_remote_batches(connection, "user_2")
    assert [(one.id, one.name, one.state, one.done) for one in batches] == [
        (40, "bo: 40", 2, 1),
        (42, "bo: 42", 0, 0),
    ]
    await musterd("fetch", "out")
    assert Path("out/awaited/out").read_text() == "1"
    assert await add_remote_batch(connection, "user_2", "sim", "", 0) == 43
