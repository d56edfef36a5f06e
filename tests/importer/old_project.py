"""A small BOINC project in mid-flight: its folder, and its rows in a real MariaDB."""
# ruff: noqa: C408

import getpass
import hashlib
import subprocess
import time
from contextlib import contextmanager

import bcrypt
import pymysql

from musterd.boinc import signing
from musterd.boinc.accounts import login_hash
from tests.support.catalog import PLATFORM
from tests.support.commands import wait_for
from tests.support.programs import free_port, is_listening, require, running

SITE = "http://old.example"
NOW = int(time.time())
PROGRAM = b"#!/bin/sh\n"
KEYS = {1: "a" * 32, 2: "b" * 32, 5: "c" * 32}
HASHES = {
    1: bcrypt.hashpw(login_hash("first secret", "ann@example.org").encode(), bcrypt.gensalt(4))
    .decode()
    .replace("$2b$", "$2y$"),  # as PHP writes it
    2: login_hash("second secret", "bo@example.org"),
    5: "",
}
CERTIFICATE = "0123abcd\n4567ef89\n.\n"

_CREDIT = dict(create_time=1000, total_credit=0.0, expavg_credit=0.0, expavg_time=float(NOW))
# The columns that an import reads, each with a value that gives its type and its default.
_TABLES = {
    "platform": dict(id=0, name="", deprecated=0),
    "app": dict(id=0, name="", user_friendly_name="", homogeneous_redundancy=0, min_version=0, weight=1.0)
    | dict(target_nresults=0, deprecated=0),
    "app_version": dict(id=0, appid=3, platformid=1, version_num=100, plan_class="", xml_doc="", deprecated=0)
    | dict(min_core_version=0, max_core_version=0),
    "assignment": dict(id=0, workunitid=0, multi=0, target_type=0, target_id=0),
    "batch": dict(id=0, user_id=0, app_id=3, name="", state=1, create_time=1000, expire_time=0.0),
    "user_submit": dict(user_id=0, quota=0.0, submit_all=0),
    "user_submit_app": dict(user_id=0, app_id=3),
    "team": dict(id=0, name="", userid=0, url="", type=1, description="", country="", joinable=1) | _CREDIT,
    "forum": dict(id=0, parent_type=0, title=""),
    "thread": dict(id=0, forum=1, title="", create_time=1000, hidden=0),
    "post": dict(id=0, thread=0, content="", hidden=0),
    "user_deleted": dict(userid=0, public_cross_project_id="", create_time=float(NOW)),
    "host_deleted": dict(hostid=0, public_cross_project_id="", create_time=float(NOW)),
    "user": dict(
        id=0, email_addr="", name="", authenticator="", passwd_hash="", cross_project_id="", teamid=0
    )
    | dict(venue="", global_prefs="", project_prefs="", show_hosts=1, seti_id=0)
    | dict(country="None", postal_code="", url="", send_email=1)
    | _CREDIT,
    "consent_type": dict(id=0, shortname=""),
    "consent": dict(userid=0, consent_type_id=2, consent_time=0, consent_flag=1, source="web")
    | dict(consent_not_required=0),
    "host": dict(id=0, userid=0, rpc_seqno=0, rpc_time=0, venue="", max_results_day=0, host_cpid="")
    | dict(domain_name="", last_ip_addr="", p_ncpus=4, p_vendor="", p_model="", p_fpops=1e9, m_nbytes=1e9)
    | dict(os_name="Linux", os_version="")
    | _CREDIT,
    "host_app_version": dict(host_id=0, app_version_id=7, consecutive_valid=0, et_n=0.0, et_avg=0.0)
    | dict(turnaround_n=0.0, turnaround_avg=0.0),
    "workunit": dict(id=0, name="", appid=3, batch=0, xml_doc="", rsc_fpops_est=1e9, rsc_fpops_bound=1e13)
    | dict(rsc_memory_bound=1e6, rsc_disk_bound=1e7, rsc_bandwidth_bound=0.0, delay_bound=86400, priority=0)
    | dict(canonical_resultid=0, canonical_credit=0.0, error_mask=0, assimilate_state=0, hr_class=0)
    | dict(min_quorum=1, target_nresults=1, max_error_results=3, max_total_results=10, max_success_results=6)
    | dict(result_template_file="templates/sim_out"),
    "result": dict(
        id=0, workunitid=0, name="", server_state=2, outcome=0, validate_state=0, hostid=0, userid=0
    )
    | dict(app_version_id=7, sent_time=NOW - 600, report_deadline=NOW + 86400, received_time=0, cpu_time=5.0)
    | dict(elapsed_time=5.0, flops_estimate=1e9, exit_status=0, xml_doc_in="", xml_doc_out="", stderr_out=""),
}
_TYPES = {int: "bigint", float: "double", str: "text"}
_OUTPUT = """<file_info><name>{0}</name><max_nbytes>1000</max_nbytes>{1}</file_info>
<result><file_ref><file_name>{0}</file_name><open_name>out</open_name></file_ref></result>"""
_CONFIG = f"""<boinc><config>
<long_name>Old &amp; good</long_name> <master_url>{SITE}/sim/</master_url>
<upload_url>{SITE}/sim_cgi/upload</upload_url> <download_url>{SITE}/files</download_url>
<db_host>127.0.0.1:%d</db_host> <db_name>sim</db_name> <db_user>reader</db_user> <db_passwd>pw</db_passwd>
<key_dir>/moved/away/keys</key_dir> <uldl_dir_fanout>1024</uldl_dir_fanout>
<max_wus_to_send> 7 </max_wus_to_send> <one_result_per_user_per_wu/>
<ban_os>Plan 9</ban_os> <ban_os>Be</ban_os>
<daily_result_quota>many</daily_result_quota> <shmem_key>0x1234</shmem_key>
</config><daemons>
<daemon><cmd>feeder -d 3</cmd></daemon> <daemon><cmd>sample_bitwise_validator --app sim</cmd></daemon>
<daemon><cmd>sim_assimilator --app sim</cmd></daemon>
</daemons></boinc>"""
_LIMITS = """<config><max_jobs_in_progress><app><app_name>sim</app_name>
<cpu_limit><jobs>20</jobs><per_proc/></cpu_limit></app></max_jobs_in_progress></config>"""


def fanned(name):
    return f"{int(hashlib.md5(name.encode()).hexdigest()[1:8], 16) % 1024:x}/{name}"


def old_name(task):
    return f"{task}_r77_0"


@contextmanager
def mariadb(folder):
    """Yields its port and an administrator's cursor."""
    flags = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
    flags += ["--innodb-log-file-size=4M", "--innodb-flush-method=nosync"]
    install = [require("mariadb-install-db", "mariadb-server"), *flags, "--skip-test-db"]
    subprocess.run([*install, "--auth-root-authentication-method=normal"], check=True, capture_output=True)
    port = free_port()
    listen = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    with running(require("mariadbd", "mariadb-server"), *flags, *listen):
        wait_for(lambda: is_listening(port))
        with pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True) as connection:
            yield port, connection.cursor()


class OldProject:
    """It replaces any earlier one in the same server."""

    def __init__(self, folder, port, cursor):
        self.folder, self.cursor, self._results = folder, cursor, 0
        cursor.execute("CREATE OR REPLACE DATABASE sim CHARACTER SET latin1")
        cursor.execute("USE sim")
        cursor.execute("GRANT SELECT ON sim.* TO reader@localhost IDENTIFIED BY 'pw'")
        cursor.execute("SET NAMES latin1")  # as BOINC, which then sends UTF-8
        for table, columns in _TABLES.items():
            declared = ", ".join(f"{name} {_TYPES[type(value)]}" for name, value in columns.items())
            cursor.execute(f"CREATE TABLE {table} ({declared}) ENGINE = MyISAM")
        cursor.execute("ALTER TABLE batch MODIFY id serial")  # the one unsigned id
        self.write("config.xml", _CONFIG % port)
        self.write("config_aux.xml", _LIMITS)
        self.write("project.xml", "<boinc><app><name>sim</name></app></boinc>")
        self.write("templates/sim_out", _OUTPUT.format("<OUTFILE_0/>", ""))
        self.write("html/user/schedulers.txt", f"<!-- <scheduler> {SITE}/sim_cgi/fcgi </scheduler> -->")
        self._add_app()
        self._add_people()
        self._add_work()

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def insert(self, table, **values):
        self.cursor.execute(f"INSERT INTO {table} VALUES %s", [list((_TABLES[table] | values).values())])

    def _add_app(self):
        key = signing.generate_key()
        self.public_key = signing.public_key_text(key.public_key())
        self.write("keys/code_sign_public", self.public_key)
        self.write("download/sim_1.sh", PROGRAM)
        signature = signing.sign(key, hashlib.md5(PROGRAM).hexdigest())
        xml = f"""<file_info><name>sim_1.sh</name><url>{SITE}/files/sim_1.sh</url><executable/>
            <file_signature>\n{signature}</file_signature><nbytes>10.000000</nbytes></file_info>
            <app_version><file_ref><file_name>sim_1.sh</file_name><main_program/></file_ref></app_version>"""
        self.insert("platform", id=1, name=PLATFORM)
        self.insert("app", id=3, name="sim", user_friendly_name="Simulation")
        self.insert("app_version", id=7, xml_doc=xml)

    def _add_people(self):
        self.insert("team", id=4, name="Équipe", total_credit=900.0)
        preferences = "<project_preferences>\n<resource_share>250</resource_share>\n</project_preferences>"
        ann = dict(name="Änn", teamid=4, project_prefs=preferences, total_credit=900.0)
        for number, email, more in (1, "Ann", ann), (2, "bo", dict(total_credit=50.0)), (5, "cy", {}):
            login = dict(authenticator=KEYS[number], passwd_hash=HASHES[number])
            self.insert("user", id=number, email_addr=f"{email}@example.org", **login, **more)
        self.insert("host", id=11, userid=1, total_credit=600.0, venue="work")
        self.insert("host", id=12, userid=2, total_credit=50.0)
        self.insert("host", id=13, userid=0, rpc_seqno=11)
        self.insert("host", id=14, userid=5, max_results_day=-1)
        self.insert("host", id=15, userid=99)
        self.insert("host_app_version", host_id=11, consecutive_valid=12)

    def _add_work(self):
        ann, bo = dict(hostid=11, userid=1), dict(hostid=12, userid=2)
        running, success = dict(server_state=4), dict(server_state=5, outcome=1, received_time=NOW - 60)
        pair = dict(min_quorum=2, target_nresults=2)
        self.add_workunit(21, "waiting", {})
        self.add_workunit(22, "running", ann | running)
        self.add_workunit(23, "uploaded", ann | running | dict(output=b"uploaded"))
        self.add_workunit(24, "cut", ann | running | dict(output=b"the st"))
        self.add_workunit(25, "unjudged", bo | success | dict(output=b"unjudged"))
        self.add_workunit(26, "pair", bo | success | dict(output=b"same"), {}, ann | running, **pair)
        self.add_workunit(27, "late", ann | dict(server_state=5, outcome=4, report_deadline=NOW - 60))
        answer = bo | success | dict(output=b"answer", validate_state=1, id=500)
        done = dict(canonical_resultid=500, canonical_credit=20.0, assimilate_state=1)
        self.add_workunit(28, "answered", answer, ann | running, **done)
        self.add_workunit(29, "finished", bo | success | dict(validate_state=1), assimilate_state=2)
        self.add_workunit(30, "cancelled", {}, error_mask=16)
        self.add_workunit(31, "new")
        unpaid = dict(hostid=14, userid=5, output=b"unpaid", validate_state=1, id=501)
        self.add_workunit(32, "unpaid", success | unpaid, canonical_resultid=501, assimilate_state=1)

    def add_workunit(self, number, name, *results, elements="", **columns):
        file, content = f"{name.replace('/', '_')}.in", f"input of {name}".encode()
        self.write(f"download/{fanned(file)}", content)
        xml = f"""<file_info><name>{file}</name><url>{SITE}/files/{fanned(file)}</url>
            <md5_cksum>{hashlib.md5(content).hexdigest()}</md5_cksum><nbytes>{len(content)}</nbytes></file_info>
            <workunit><command_line>\n-n {number} & more\n</command_line>
            <file_ref><file_name>{file}</file_name><open_name>in</open_name></file_ref>{elements}</workunit>"""
        self.insert("workunit", id=number, name=name, xml_doc=xml, **columns)
        for replica, result in enumerate(results):
            task, self._results = f"{name}_{replica}", self._results + 1
            if output := result.pop("output", None):
                self.write(f"upload/{fanned(old_name(task))}", output)
            signature = "" if name == "cut" else f"<xml_signature>\n{CERTIFICATE}</xml_signature>"
            fixed = dict(workunitid=number, name=task, xml_doc_in=_OUTPUT.format(old_name(task), signature))
            self.insert("result", **{"id": self._results} | fixed | result)
