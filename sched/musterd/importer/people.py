"""Teams, users and hosts, with their ids and their credit."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from musterd.accounts.host_registration import likeness
from musterd.boinc.accounts import public_name
from musterd.boinc.preferences import normalise_preferences
from musterd.boinc.request import HostInfo, SchedulerRequest
from musterd.community.site_files import terms_version
from musterd.importer.boinc_database import BoincDatabase, Row
from musterd.importer.community import team_details, terms_consent, user_details
from musterd.importer.report import Report
from musterd.importer.writer import Record

_BANNED = -1  # as max_results_day
_CLOSED_KEYS = ("x", "deleted_")  # how BOINC marks accounts that are disabled or deleted
_OUTER_TAGS = re.compile(r"</?(?:global|project)_preferences>")


class People:
    def __init__(
        self, source: BoincDatabase, adaptive: Mapping[int, bool], terms: str, report: Report
    ) -> None:
        """`adaptive` says of each imported version whether its app uses adaptive replication."""
        self._source, self._adaptive, self._report = source, adaptive, report
        self._terms = terms_version(terms)
        self._teams: set[int] = set()
        self._team_names: set[str] = set()
        self.users: set[int] = set()
        self.successors: dict[int, int] = {}
        """Hosts that were merged into others."""

    def pages(self) -> Iterator[tuple[str, list[Record]]]:
        """Rows for our tables, in an order that their references allow."""
        count = self._report.imported
        for page in self._source.pages("team"):
            self._teams.update(team.id for team in page)
            yield "team", [self._team(team) for team in page]
        for page in self._source.pages("user"):
            self.users.update(user.id for user in page)
            yield "account", [self._account(user) for user in page]
            users = {user.id: user for user in page}
            consents = (row for row in self._source.consents_of(page, "STATSEXPORT") if row.userid in users)
            yield "consent", [_consent(row, users[row.userid]) for row in consents]
            consents = (row for row in self._source.consents_of(page, "ENROLL") if row.userid in users)
            yield "terms_consent", [terms_consent(row, self._terms) for row in consents]
        count["teams"], count["users"] = len(self._teams), len(self.users)
        for page in self._source.pages("host"):
            hosts = {host.id: host for host in page if self._is_owned(host)}
            count["hosts"] += len(hosts)
            yield "host", [_host(host) for host in hosts.values()]
            yield "host_state", [_state(host) for host in hosts.values()]
            yield "host_description", [_description(host) for host in hosts.values()]
            records = (row for row in self._source.records_of(page) if row.host_id in hosts)
            known = (row for row in records if row.app_version_id in self._adaptive)
            yield "host_version", [_record(row, self._adaptive[row.app_version_id]) for row in known]

    def _team(self, team: Row) -> Record:
        return _credited(team) | team_details(team, self._report) | {"name": self._team_name(team)}

    def _team_name(self, team: Row) -> str:
        """Names that differ only in bytes that are not UTF-8 arrive here alike."""
        name: str = team.name
        while name in self._team_names:
            name += f" ({team.id})"
        if name != team.name:
            self._report.leave_row("the name of team", team.id, f"another has it, so it is now {name}")
        self._team_names.add(name)
        return name

    def _account(self, user: Row) -> Record:
        return _credited(user) | {
            **user_details(user, self._report),
            "email": user.email_addr.lower(),
            "name": public_name(user.name, user.id, user.email_addr.lower()),
            "authenticator": user.authenticator,
            "password_hash": user.passwd_hash,
            "cross_project_id": user.cross_project_id,
            "team_id": user.teamid if user.teamid in self._teams else None,
            "venue": user.venue,
            "banned_at": user.create_time if user.authenticator.startswith(_CLOSED_KEYS) else None,
            "global_prefs": self._preferences(user, user.global_prefs),
            "project_prefs": self._preferences(user, user.project_prefs),
        }

    def _preferences(self, user: Row, xml: str) -> str:
        inner = _OUTER_TAGS.sub("", xml).strip()
        cleaned = inner and normalise_preferences(inner)
        if inner and not cleaned:
            self._report.leave_row("the preferences of user", user.id, "they are too long, or not XML")
        return cleaned

    def _is_owned(self, host: Row) -> bool:
        if host.userid == 0 and host.rpc_seqno:  # how BOINC marks a merged host
            self.successors[host.id] = host.rpc_seqno
        elif host.userid not in self.users:
            self._report.leave_row("host", host.id, "its user is gone")
        return host.userid in self.users


def _credited(row: Row) -> Record:
    kept = ("id", "total_credit", "expavg_credit", "expavg_time")
    return {name: getattr(row, name) for name in kept} | {"created_at": row.create_time}


def _consent(row: Row, user: Row) -> Record:
    return {
        "user_id": user.id,
        "given": bool(row.consent_flag),
        "hosts": bool(row.consent_flag and user.show_hosts),
        "recorded_at": row.consent_time,
        "source": f"BOINC: {row.source}",
    }


def _host(host: Row) -> Record:
    banned = host.max_results_day == _BANNED
    return _credited(host) | {"user_id": host.userid, "venue": host.venue, "banned": banned}


def _state(host: Row) -> Record:
    return {"host_id": host.id, "rpc_at": host.rpc_time, "rpc_seqno": host.rpc_seqno}


def _description(host: Row) -> Record:
    """Enough to list and recognise it. Its first request gives the rest."""
    same = ("host_cpid", "domain_name", "p_ncpus", "p_vendor", "p_model", "p_fpops", "m_nbytes")
    fields = {name: getattr(host, name) for name in (*same, "os_name", "os_version")}
    info = HostInfo(ip_addr=host.last_ip_addr, **fields)
    return {
        "host_id": host.id,
        "user_id": host.userid,
        "host_cpid": info.host_cpid,
        "likeness": likeness(info),
        "fpops": info.p_fpops,
        "request": msgspec.json.encode(SchedulerRequest(host_info=info)).decode(),
    }


def _record(row: Row, adaptive: bool) -> Record:
    """Only under adaptive replication does BOINC's streak count compared results."""
    return {
        "host_id": row.host_id,
        "version_id": row.app_version_id,
        "streak": row.consecutive_valid,
        "confirmed": row.consecutive_valid if adaptive else 0,
        "succeeded_at": float(row.consecutive_valid > 0 or row.et_n > 0),
        "speed_samples": int(row.et_n),
        "seconds_per_fpop": row.et_avg,
        "turnaround_samples": int(row.turnaround_n),
        "turnaround": row.turnaround_avg,
    }
