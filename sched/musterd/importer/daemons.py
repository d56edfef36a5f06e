"""The daemons and periodic tasks of config.xml, as each app's handling of results."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from musterd.boinc.xml_files import text
from musterd.clock import HOUR
from musterd.importer import unchosen
from musterd.importer.config import Config
from musterd.importer.report import Report
from musterd.model.result_options import Handling

_BUILT_IN = {"feeder", "transitioner", "file_deleter", "db_purge", "antique_file_deleter", "update_stats"}
_VALIDATORS = {"sample_trivial_validator": "any", "sample_bitwise_validator": "bytewise"}
_WITHOUT_EFFECT = (
    "d",
    "debug_level",
    "sleep_interval",
    "mod",
    "credit_from_wu",
)  # a job's credit always counts
_KEYWORDS = {
    "init_script": {"files", "result_id", "runtime"},
    "compare_script": {"files", "result_id", "runtime", "files2", "result_id2", "runtime2"},
    "assimilate_script": {"files", "files2", "wu_id", "wu_name", "result_id", "runtime", "batch_id"},
}
_HOURS = {"second": 1 / HOUR, "minute": 1 / 60, "hour": 1, "day": 24, "week": 168, "month": 720}
_NEEDS_BOINC = re.compile(r"config\.xml|\bBoinc\b|boinc_db|mysql|mariadb|create_work", re.IGNORECASE)
# Scripts use these words for other things too.
_CONTROL_PROGRAMS = {"start", "stop", "status", "create_work"}
_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_MAX_SCRIPT_BYTES = 2**20


class Daemons:
    def __init__(self, config: Config, report: Report) -> None:
        self._bin, self._report = config.folder / "bin", report
        self._changes: dict[str, dict[str, Any]] = {}
        self.scripts: set[Path] = set()
        """With the files of bin/ that they name."""
        report.settings["stats_export_hours"] = 0  # unless a task published them
        xml = config.xml
        for element in xml.root.iter("daemon", "task"):
            command = " ".join(text(element, "cmd").split())
            if not command or xml.flag(element, "disabled"):
                continue
            try:
                why = self._take(text(element, "period"), *shlex.split(command))
            except ValueError as error:
                why = str(error)
            if why:
                report.leave(f"{element.tag!s} `{config.without_password(command)}`", why)

    def handling(self, app: str) -> Handling:
        changes = self._changes.get(app, {})
        if "validator" not in changes:
            self._report.leave(f"the validator of {app}", f"no daemon is known as one; {_choose(app)}")
        return replace(Handling(validator=unchosen.VALIDATOR), **changes)

    def _take(self, period: str, path: str, *words: str) -> str:
        """Returns why it, or a part of it, is not carried over."""
        program = Path(path).name
        flags = {
            word.lstrip("-"): after
            for word, after in zip(words, (*words[1:], ""), strict=False)
            if word.startswith("-") and word.lstrip("-") not in _WITHOUT_EFFECT
        }
        app = flags.pop("app", "")
        changes = self._changes.setdefault(app, {})
        if flags.pop("credit_from_runtime", None) is not None:
            changes["credit"] = "runtime"
        if program in _VALIDATORS:
            changes["validator"] = _VALIDATORS[program]
        elif program == "script_validator":
            changes["validator"] = "script"
            for role in flags.keys() & {"init_script", "compare_script"}:
                changes |= self._script(role, flags.pop(role))
        elif program == "script_assimilator":
            changes |= {"assimilator": "script"} | self._script("assimilate_script", flags.pop("script", ""))
        elif "validator" in program:
            changes["validator"] = unchosen.VALIDATOR
            return _choose(app)
        elif "assimilator" in program:
            return f"outputs wait for `musterd fetch` until you choose with `musterd app results {app}`"
        elif program == "db_dump":
            self._report.settings["stats_export_hours"] = _hours(period)
            return "musterd exports its own set of files, with only the users who have consented"
        elif program not in _BUILT_IN:
            return "musterd does not run it"
        return f"musterd does its work, but without --{' --'.join(flags)}" if flags else ""

    def _script(self, role: str, command: str) -> dict[str, Any]:
        """BOINC passes only its keywords, sets no time limit, and runs one script of a daemon at a time."""
        name, *words = command.split()
        path = self._bin / name
        if ".." in path.relative_to(self._bin).parts:
            name, path = path.name, self._bin / path.name
        if not path.is_file():
            self._report.leave(f"bin/{name}", "it is missing; results wait until the new bin/ has it")
        elif any(map(_NEEDS_BOINC.search, self._copy(path))):
            self._report.leave(
                f"what bin/{name} uses", "it names BOINC's database or programs, which stay behind"
            )
        self._report.settings["project_code_processes"] = 1
        kept = (word for word in words if word in _KEYWORDS[role])
        return {role: shlex.join([name, *kept]), "boinc_scripts": True, "time_limit": float(HOUR)}

    def _copy(self, script: Path) -> list[str]:
        """Takes it, and in turn each file of bin/ that it names. Returns their code."""
        texts, found = [], [script]
        for path in found:
            with path.open("rb") as file:
                content = file.read(_MAX_SCRIPT_BYTES)
            if b"\0" not in content:
                texts.append(_COMMENT_LINE.sub("", content.decode(errors="replace")))
                found += [named for named in self._named_in(texts[-1]) if named not in found]
        self.scripts.update(found)
        return texts

    def _named_in(self, script: str) -> Iterator[Path]:
        """A Python module is named without its suffix, and a package stands for all its files."""
        words = {*re.findall(r"[\w.-]+", script), *re.findall(r"\w+", script)} - _CONTROL_PROGRAMS
        for path in sorted(self._bin.iterdir()):
            if {path.name, path.name.removesuffix(".py")} & words:
                yield from filter(Path.is_file, (path, *sorted(path.rglob("*"))))


def _choose(app: str) -> str:
    return f"results wait until you choose a validator with `musterd app results {app}`"


def _hours(period: str) -> float:
    match = re.fullmatch(r"([0-9]+)\s*([a-z]+?)s?", period.lower())
    return min(int(match[1]) * _HOURS[match[2]], 8760) if match and match[2] in _HOURS else 24
