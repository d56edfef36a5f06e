"""Reads a BOINC project's MySQL or MariaDB database, as of one instant."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pymysql

from musterd.errors import MusterdError

Row = SimpleNamespace

RETIRED = 4
"""The state of a batch whose submitter needs it no more."""

_PAGE = 1000
_SOCKETS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock")
_CREDIT = "create_time, total_credit, expavg_credit, expavg_time"
# Most tables are read whole, since their columns differ between BOINC's versions.
_COLUMNS = {
    "platform": "*",
    "app": "*",
    "app_version": "*",
    "assignment": "*",
    "batch": "*",
    "workunit": "*",
    "team": "*",
    "user": "*",
    "host": f"""id, userid, rpc_seqno, rpc_time, venue, max_results_day, host_cpid, domain_name, last_ip_addr,
        p_ncpus, p_vendor, p_model, p_fpops, m_nbytes, os_name, os_version, {_CREDIT}""",
}
# Not yet handed to the project, with a task that may still earn credit, or awaited by a submitter.
_UNFINISHED = """AND (assimilate_state <> 2 OR EXISTS (
    SELECT 1 FROM result r WHERE r.workunitid = workunit.id
    AND (r.server_state = 4 OR (r.outcome = 1 AND r.validate_state IN (0, 4)))) {})"""
_AWAITED = f"OR batch IN (SELECT id FROM batch JOIN user_submit USING (user_id) WHERE state <> {RETIRED})"
_SUBMITTERS = "SELECT s.*, seti_id FROM user_submit s JOIN user ON id = user_id"
_RESULTS = """
SELECT r.id, workunitid, r.name, server_state, outcome, validate_state, hostid, r.userid, app_version_id,
    sent_time, report_deadline, received_time, cpu_time, elapsed_time, flops_estimate, exit_status,
    xml_doc_in, xml_doc_out, stderr_out, os_name, p_vendor, p_model
FROM result r LEFT JOIN host ON host.id = hostid WHERE workunitid IN %s ORDER BY r.id
"""
# Of two in one second, a refusal counts.
_CONSENTS = """
SELECT userid, consent_time, consent_flag, consent_not_required, source
FROM consent JOIN consent_type t ON t.id = consent_type_id
WHERE shortname = %s AND userid BETWEEN %s AND %s ORDER BY consent_time, consent_flag DESC
"""
_NEWS = """
SELECT t.title, t.create_time, p.content
FROM forum f JOIN thread t ON t.forum = f.id
JOIN post p ON p.id = (SELECT min(id) FROM post WHERE thread = t.id)
WHERE f.parent_type = 0 AND f.title = 'News' AND NOT t.hidden AND NOT p.hidden ORDER BY t.id
"""
_DELETED = "SELECT {0}id AS id, public_cross_project_id AS cpid, create_time AS deleted_at FROM {0}_deleted"
_RECORDS = """
SELECT host_id, app_version_id, consecutive_valid, et_n, et_avg, turnaround_n, turnaround_avg
FROM host_app_version WHERE host_id BETWEEN %s AND %s
"""


class BoincDatabase:
    def __init__(self, connection: "pymysql.Connection[pymysql.cursors.Cursor]") -> None:
        self._cursor = connection.cursor()
        # BOINC keeps UTF-8 in columns that are often declared as Latin-1.
        self._cursor.execute("SET character_set_results = binary")
        self._cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        self.tables: set[str] = {name for row in self._fetch("SHOW TABLES") for name in vars(row).values()}
        self._has_submitters = {"batch", "user_submit", "user_submit_app"} <= self.tables

    def pages(self, table: str) -> Iterator[list[Row]]:
        """In the order of ids. Of workunits, only the unfinished."""
        only = _UNFINISHED.format(_AWAITED * self._has_submitters) if table == "workunit" else ""
        query = f"SELECT {_COLUMNS[table]} FROM `{table}` WHERE id > %s {only} ORDER BY id LIMIT {_PAGE}"
        after = 0
        while rows := self._fetch(query, after):
            yield rows
            after = rows[-1].id

    def rows(self, table: str) -> list[Row]:
        return [row for page in self.pages(table) for row in page]

    def last_id(self, table: str) -> int:
        """Ids that are listed as deleted count too, or statistics sites would delete their next holders."""
        rows = self._fetch(f"SELECT id FROM `{table}` ORDER BY id DESC LIMIT 1") + self.deleted(table)
        return max((int(row.id) for row in rows), default=0)

    def has_rows(self, table: str) -> bool:
        quoted = table.replace("`", "``").replace("%", "%%")
        return bool(self._fetch(f"SELECT 1 FROM `{quoted}` LIMIT 1"))

    def submitters(self) -> list[Row]:
        return self._fetch(_SUBMITTERS) if self._has_submitters else []

    def submitters_apps(self) -> list[Row]:
        return self._fetch("SELECT user_id, app_id FROM user_submit_app") if self._has_submitters else []

    def batches(self) -> list[Row]:
        return self.rows("batch") if self._has_submitters else []

    def last_batch(self) -> int:
        """A workunit's batch need not have a row."""
        named = int(self._fetch("SELECT max(batch) AS id FROM workunit")[0].id or 0)
        return max(named, self.last_id("batch") if self._has_submitters else 0)

    def results_of(self, workunits: list[Row]) -> dict[int, list[Row]]:
        results = defaultdict(list)
        for result in self._fetch(_RESULTS, [workunit.id for workunit in workunits]):
            results[result.workunitid].append(result)
        return results

    def consents_of(self, users: list[Row], kind: str) -> list[Row]:
        """Oldest first. Older versions of BOINC record none."""
        if "consent" not in self.tables:
            return []
        return self._fetch(_CONSENTS, kind, users[0].id, users[-1].id)

    def news(self) -> list[Row]:
        return self._fetch(_NEWS) if {"forum", "thread", "post"} <= self.tables else []

    def deleted(self, table: str) -> list[Row]:
        return self._fetch(_DELETED.format(table)) if f"{table}_deleted" in self.tables else []

    def records_of(self, hosts: list[Row]) -> list[Row]:
        return self._fetch(_RECORDS, hosts[0].id, hosts[-1].id)

    def _fetch(self, query: str, *arguments: object) -> list[Row]:
        self._cursor.execute(query, arguments)
        names = [column[0] for column in self._cursor.description]
        return [Row(**dict(zip(names, map(_plain, row), strict=True))) for row in self._cursor.fetchall()]


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="replace").replace("\0", "")
    return "" if value is None else value


@contextmanager
def open_boinc_database(address: str, name: str, user: str, password: str) -> Iterator[BoincDatabase]:
    """`address` is HOST or HOST:PORT. As for BOINC, a bare `localhost` or none means the local socket."""
    host, _, port = address.partition(":")
    if port and not (port.isdecimal() and int(port) < 2**16):
        raise MusterdError(f"db_host must be HOST or HOST:PORT, not {address!r}")
    socket = None
    if address in ("", "localhost"):
        present = (path for path in _SOCKETS if Path(path).exists())
        socket = os.environ.get("MYSQL_UNIX_PORT") or next(present, None)
    try:
        connection = pymysql.connect(
            host=host or "localhost",
            port=int(port or 3306),
            unix_socket=socket,
            database=name,
            user=user or None,
            password=password.encode(),
            use_unicode=False,
        )
        try:
            yield BoincDatabase(connection)
        finally:
            with suppress(pymysql.Error):
                connection.close()
    except pymysql.Error as error:
        raise MusterdError(
            f"cannot read BOINC's database {name!r}: {error.args[-1]};"
            " check db_host, db_name, db_user and db_passwd, which --set overrides"
        ) from None
