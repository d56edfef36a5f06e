"""Reads config.xml and config_aux.xml."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from musterd.boinc.accounts import MIN_PASSWORD_LENGTH
from musterd.boinc.lenient_xml import LenientXmlFile
from musterd.boinc.xml_files import Element, XmlFile, text
from musterd.clock import HOUR
from musterd.errors import MusterdError
from musterd.importer.access import SWITCHES, restrict_access
from musterd.importer.report import Report
from musterd.settings.loader import ALIASES, SETTINGS, load_settings
from musterd.text_files import read_text

_SERVER_SETTINGS = {"long_name", "master_url", "maintenance_delay", "disable_account_creation"}
_LISTS = {"ban_os", "ban_cpu", "file_delete_regex"}
_RENAMED = ALIASES | {
    "upload_url": "old_upload_url",
    "download_url": "old_download_url",
    "report_max": "max_results_accepted",
    "grace_period_hours": "report_grace_period",
    "disable_web_account_creation": "no_web_account_creation",
}
_POLICIES = {"sched_old": "array", "matchmaker": "matchmaker"}
# Where ours differ.
_BOINC_DEFAULTS = {
    "one_result_per_user_per_wu": False,
    "one_result_per_host_per_wu": False,
    "send_result_abort": False,
    "keyword_sched": False,
    "daily_result_quota": 0,
}
_AMD_K6 = "AMD.*\t.*Family 5 Model 8 Stepping 0"
_USED = {"db_host", "db_name", "db_user", "db_passwd", "key_dir", "download_dir", "upload_dir"}
_USED |= {"uldl_dir_fanout", "non_cpu_intensive", "no_amd_k6", "recaptcha_private_key"}
_CERTIFICATES = "tasks sent from now on always have upload certificates"
_REASONS = {
    "dont_generate_upload_certificates": _CERTIFICATES,
    "ignore_upload_certificates": _CERTIFICATES,
    "shmem_work_items": "musterd's larger default suits its slot array",
    "locality_scheduling": "musterd prefers jobs whose sticky files a host has, but makes no jobs on demand",
    "size_classes": "set size_classes to the number of classes",
    "user_filter": "imported jobs go only to the user whose id is their batch; give new ones --target_user",
    "resend_lost_results": "lost tasks are always sent again",
    "enable_delete_account": "users may always delete their accounts",
    "enable_privacy_by_default": "users are always private until they consent",
    "min_passwd_length": f"a new password needs {MIN_PASSWORD_LENGTH} characters",
    "show_results": "users see only their own tasks",
    "enable_assignment": "targeted jobs are always on",
    "enable_assignment_multi": "broadcast jobs are always on",
}
_LIMITS = ("total_limit", "cpu_limit", "gpu_limit")
_SCHEDULER = re.compile(r"<scheduler>\s*(\S+?)\s*</scheduler>")


class Config:
    """Each override is `OPTION=VALUE`, and takes the place of that option in config.xml."""

    def __init__(self, folder: Path, overrides: Iterable[str]) -> None:
        self.folder = folder
        if not (folder / "config.xml").is_file():
            raise MusterdError(f"{folder} has no config.xml: name the folder of a BOINC project")
        self.xml = LenientXmlFile(folder / "config.xml", "boinc")
        config = self.xml.root.find("config")
        if config is None:
            raise MusterdError(f"{self.xml.path} has no <config>, so it is only a part of a project's file")
        self._options: dict[str, list[str]] = {}
        for element in config.xpath("*[not(self::daemons or self::tasks)]"):
            self._options.setdefault(str(element.tag), []).append((element.text or "").strip())
        self._keep_ways_closed(config)
        for override in overrides:
            name, equals, value = override.partition("=")
            if not equals:
                raise MusterdError(f"--set: {name} needs a value, as in --set {name}=VALUE")
            self._options[name.strip().lower()] = [value.strip()]

    def _keep_ways_closed(self, config: Element) -> None:
        """Some versions of BOINC find a switch anywhere in the file, and others take all but 0 for on."""
        for element in self.xml.root.iter(*SWITCHES):
            name, value = str(element.tag), (element.text or "").strip()
            if value != "0":
                if element.getparent() is not config or not self.flag(name):
                    self.xml.note(element.sourceline, f"<{name}> is read as on; write 0 in it for off")
                self._options[name] = ["1"]
        for element in self.xml.root:
            if element is not config and element.tag not in ("daemons", "tasks", "daemon", "task", *SWITCHES):
                self.xml.note(
                    element.sourceline, f"<{element.tag!s}> has no effect outside the first <config>"
                )

    def text(self, name: str) -> str:
        value = self._options.get(name, [""])[-1]
        if name != "db_passwd" and (placeholder := re.search(r"\$\{\w+\}", value)):
            raise MusterdError(
                f"{self.xml.path}: <{name}> still holds the placeholder {placeholder[0]};"
                f" import the deployed file, or give --set {name}=VALUE"
            )
        return value

    def without_password(self, command: str) -> str:
        """Periodic tasks such as mysqldump are given the database's."""
        if password := self.text("db_passwd"):
            command = re.sub(rf"(^|[\s='\":]|-p){re.escape(password)}(?![^\s'\"@;])", r"\1***", command)
        return re.sub(r"(--passw(?:or)?d[= ])\S+", r"\1***", command)

    def flag(self, name: str) -> bool:
        return name in self._options and self.text(name).lower() not in ("0", "false")

    def folder_of(self, option: str, default: str) -> Path:
        """Falls back to `default`: in a project copied from its server, absolute paths no longer hold."""
        named = self.folder / (self.text(option) or default)
        return named if named.is_dir() else self.folder / default

    @property
    def fanout(self) -> int:
        value = self.text("uldl_dir_fanout") or "0"
        if not value.isdecimal():
            raise MusterdError(f"{self.xml.path}: <uldl_dir_fanout> must be a whole number, not {value!r}")
        return int(value)

    def settings(self, report: Report) -> dict[str, object]:
        if not self.text("master_url"):
            raise MusterdError(f"{self.xml.path} has no <master_url>; give --set master_url=URL")
        settings: dict[str, object] = dict(_BOINC_DEFAULTS)
        report.repaired += self.xml.notes
        for option in self._options:
            name = _RENAMED.get(option, option)
            if option in _POLICIES:
                if self.flag(option):
                    settings["policy"] = _POLICIES[option]
            elif option in _REASONS or not (_is_carried(name) or option in _USED):
                report.leave(f"config.xml <{option}>", _REASONS.get(option, "musterd has no such option"))
            elif option not in _USED:
                for value in self._options[option] if name in _LISTS else [self._value(option, name, report)]:
                    self._set(settings, name, value, f"config.xml <{option}>", report)
        if self.flag("no_amd_k6"):
            self._set(settings, "ban_cpu", _AMD_K6, "config.xml <no_amd_k6>", report)
        if (path := self.folder / "file_delete_regex").is_file():
            for pattern in read_text(path).split():
                self._set(settings, path.name, pattern, path.name, report)
        restrict_access(self.folder, lambda name: self._options.get(name, [""])[-1], settings, report)
        if limits := self._job_limits(report):
            settings["max_jobs_in_progress"] = limits
        schedulers = self.folder / "html/user/schedulers.txt"
        if schedulers.is_file():
            settings["old_scheduler_urls"] = _SCHEDULER.findall(schedulers.read_text(errors="replace"))
        return settings

    def _value(self, option: str, name: str, report: Report) -> str:
        if SETTINGS[name].type is bool:
            return str(int(self.flag(option)))
        value = self.text(option)
        if not value and isinstance(_checked(name, None), int | float):
            report.repaired.append(f"{self.xml.path}: the empty <{option}> is read as 0")
            return "0"
        if option == "grace_period_hours" and re.fullmatch(r"[0-9]*\.?[0-9]+", value):
            return str(int(float(value) * HOUR))
        return value

    def _set(self, settings: dict[str, object], name: str, value: str, origin: str, report: Report) -> None:
        """A list gains the value. Of two options for one switch, the one that is on counts."""
        try:
            checked = _checked(name, msgspec.json.encode([value]).decode() if name in _LISTS else value)
        except MusterdError as error:
            why = str(error).partition(": ")[2]
            if name == "master_url":
                raise MusterdError(f"{self.xml.path}: {why}") from None
            report.leave(origin, why)
            return
        earlier = settings.get(name)
        if isinstance(earlier, list | tuple):
            checked = [*earlier, value]
        settings[name] = earlier is True or checked

    def _job_limits(self, report: Report) -> list[dict[str, object]]:
        if not (self.folder / "config_aux.xml").is_file():
            return []
        xml = LenientXmlFile(self.folder / "config_aux.xml", "config")
        limits = []
        for section in xml.root:
            if section.tag != "max_jobs_in_progress":
                report.leave(f"config_aux.xml <{section.tag!s}>", "musterd has no such option")
                continue
            xml.expect(section, "project", "app")
            for scope in section:
                xml.expect(scope, "app_name", *_LIMITS)
                limits += [_job_limit(xml, scope, limit) for limit in scope.iterchildren(*_LIMITS)]
        report.repaired += xml.notes
        return limits


def _job_limit(xml: XmlFile, scope: Element, limit: Element) -> dict[str, object]:
    return {
        "jobs": max(0, int(xml.number(limit, "jobs") or 0)),
        "app": text(scope, "app_name"),
        "resource": str(limit.tag).removesuffix("_limit"),
        "per_proc": xml.flag(limit, "per_proc"),
    }


def _is_carried(name: str) -> bool:
    if name in _SERVER_SETTINGS or name in _RENAMED.values():
        return True
    return name in SETTINGS and SETTINGS[name].group in ("dispatch", "lifecycle", "volunteers")


def _checked(name: str, written: str | None) -> object:
    """The setting's value, or for None its default."""
    settings = load_settings(None, [] if written is None else [f"{name}={written}"])
    return msgspec.to_builtins(getattr(getattr(settings, SETTINGS[name].group), name))
