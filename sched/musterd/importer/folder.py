"""All that is read from a BOINC project's folder, and what of it is written to ours."""

import shlex
import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from musterd.boinc import signing
from musterd.boinc.templates import OutputTemplate, read_input_template, read_output_template
from musterd.boinc.xml_files import XmlFile, text
from musterd.dispatch.plan_classes import PlanClasses
from musterd.errors import MusterdError
from musterd.fsync import make_folder, replace_file, sync_file, write_new
from musterd.importer import unchosen
from musterd.importer.config import Config
from musterd.importer.report import Report
from musterd.model.apps import App
from musterd.model.limits import check_app
from musterd.model.result_options import Handling
from musterd.project.folder import SETTINGS_FILE, Project
from musterd.project.keys import PRIVATE_KEY, PUBLIC_KEY
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE
from musterd.text_files import read_text

_BUILT_IN = {"feeder", "transitioner", "file_deleter", "db_purge", "antique_file_deleter", "update_stats"}
_VALIDATORS = {"sample_trivial_validator": "any", "sample_bitwise_validator": "bytewise"}
_KEY_FILES = (PUBLIC_KEY, PRIVATE_KEY, "old_key_*", "signature_*")
_UNREAD_FILES = {
    "project_files.xml": "musterd sends no icons or slide shows",
    "gui_urls.xml": "musterd sends no web links",
    "file_delete_regex": "put its patterns in the setting file_delete_regex",
    "html": "musterd has no forums, profiles or other web pages",
}


class OldFolder:
    """Reads and checks everything at once, so that a refusal comes before any change."""

    def __init__(self, folder: Path, overrides: Iterable[str], report: Report) -> None:
        self.config, self._folder, self._report = Config(folder, overrides), folder, report
        report.settings = self.config.settings(report)
        self.keys = self._read_keys()
        self._copies: list[Path] = []
        self.output_templates: dict[str, OutputTemplate] = {}
        """By their path in the project."""
        self._handlings: dict[str, Handling] = {}
        self._read_plan_classes()
        self._read_templates()
        self._read_daemons()
        for name, why in _UNREAD_FILES.items():
            if (folder / name).exists():
                report.leave(name, why)

    def complete(self, app: App) -> App:
        """Adds what the folder says of the app."""
        template = self.output_templates.get(f"templates/{app.name}_out", OutputTemplate(()))
        handling = self._handlings.get(app.name, Handling())
        handling = replace(handling, adaptive_quorum=app.handling.adaptive_quorum)
        check_app(app := replace(app, outputs=template.outputs, handling=handling))
        return app

    def listed_apps(self) -> list[App]:
        """Those of project.xml, for an import without the database."""
        if not (self._folder / "project.xml").is_file():
            return []
        xml = XmlFile(self._folder / "project.xml", "boinc")
        apps: dict[str, App] = {}
        for element in xml.root.findall("app"):
            name = text(element, "name")
            app = App(name=name, title=text(element, "user_friendly_name"), beta=xml.flag(element, "beta"))
            try:
                apps[name] = self.complete(app)
            except MusterdError as error:
                self._report.leave(f"project.xml, line {element.sourceline}", str(error))
        return [replace(app, id=number) for number, app in enumerate(apps.values(), 1)]

    def write_to(self, project: Project) -> None:
        if self.keys:
            for pattern in _KEY_FILES:
                for path in project.keys_folder.glob(pattern):
                    path.unlink()
            for name, key in self.keys.items():
                write_new(project.keys_folder / name, key, 0o600)
        for source in self._copies:
            copy = project.folder / source.relative_to(self._folder)
            make_folder(copy.parent)
            shutil.copyfile(source, copy)
            copy.chmod(source.stat().st_mode & 0o777 | 0o200)
            sync_file(copy)
        self._write_settings(project)

    def _write_settings(self, project: Project) -> None:
        """What the operator has set stays. New lines go first, where no table heading can capture them."""
        path = project.folder / SETTINGS_FILE
        old_text = read_text(path)
        if "long_name" in self._report.settings:
            old_text = old_text.replace(f"long_name = {_toml(project.folder.name)}\n", "")  # init's default
        present = {name.lower().replace("-", "_"): value for name, value in tomllib.loads(old_text).items()}
        lines = []
        for name, value in self._report.settings.items():
            if name not in present:
                lines.append(f"{name} = {_toml(value)}\n")
            elif _toml(present[name]) != _toml(value):
                self._report.leave(f"{name} = {_toml(value)}", f"{SETTINGS_FILE} has another value already")
        replace_file(path, "".join(lines) + old_text, 0o600)

    def _read_keys(self) -> dict[str, str]:
        folder = self.config.folder_of("key_dir", "keys")
        if not (folder / PUBLIC_KEY).is_file():
            self._report.leave("the code-signing key", f"there is no {folder / PUBLIC_KEY}")
            return {}
        paths = (path for pattern in _KEY_FILES for path in folder.glob(pattern))
        keys = {path.name: read_text(path) for path in paths}
        try:
            public = signing.parse_public_key(keys[PUBLIC_KEY])
            if PRIVATE_KEY in keys and signing.parse_private_key(keys[PRIVATE_KEY]).public_key() != public:
                raise signing.BadKey(f"{PRIVATE_KEY} does not belong to {PUBLIC_KEY}")
        except signing.BadKey as error:
            raise MusterdError(f"{folder}: {error}") from None
        self._report.imported["keys"] = len(keys)
        return keys

    def _read_plan_classes(self) -> None:
        if (path := self._folder / PLAN_CLASS_FILE).is_file():
            self._report.left += PlanClasses.parse(path.read_bytes(), str(path)).warnings
            self._report.imported["plan class files"] += 1
            self._copies.append(path)

    def _read_templates(self) -> None:
        for path in sorted(filter(Path.is_file, self._folder.glob("templates/**/*"))):
            self._copies.append(path)
            name = str(path.relative_to(self._folder))
            try:
                if b"<result>" in path.read_bytes().lower():
                    self.output_templates[name] = read_output_template(path)
                else:
                    read_input_template(path)
                self._report.imported["templates"] += 1
            except MusterdError as error:
                self._report.leave(name, f"it is copied, but cannot be used as it is: {error}")

    def _read_daemons(self) -> None:
        xml = self.config.xml
        for element in (*xml.root.iterfind("daemons/daemon"), *xml.root.iterfind("tasks/task")):
            command = " ".join(text(element, "cmd").split())
            if not command or xml.flag(element, "disabled"):
                continue
            try:
                why = self._take_daemon(*shlex.split(command))
            except ValueError as error:
                why = str(error)
            if why:
                self._report.leave(f"{element.tag!s} `{command}`", why)

    def _take_daemon(self, path: str, *words: str) -> str:
        """Returns why it, or a part of it, is not carried over."""
        program = Path(path).name
        flags = {
            word.lstrip("-"): after
            for word, after in zip(words, (*words[1:], ""), strict=False)
            if word.startswith("-")
        }
        for idle in ("d", "debug_level", "sleep_interval"):
            flags.pop(idle, None)
        app = flags.pop("app", "")
        changes: dict[str, str] = {}
        if program in _VALIDATORS:
            changes["validator"] = _VALIDATORS[program]
        elif program == "script_validator":
            changes = {name: flags.pop(name, "") for name in ("init_script", "compare_script")}
            changes["validator"] = "script"
        elif program == "script_assimilator":
            changes = {"assimilate_script": flags.pop("script", ""), "assimilator": "script"}
        elif "validator" in program:
            self._handlings[app] = replace(self._handlings.get(app, Handling()), validator=unchosen.VALIDATOR)
            return f"results wait until you choose a validator with `musterd app results {app}`"
        elif "assimilator" in program:
            return f"outputs wait for `musterd fetch` until you choose with `musterd app results {app}`"
        elif program == "db_dump":
            return "the export is off, as users' privacy choices are not carried over; see stats_export_hours"
        elif program not in _BUILT_IN:
            return "musterd does not run it"
        flags.pop("credit_from_wu", None)  # a job's own credit always counts
        if flags.pop("credit_from_runtime", None) is not None:
            changes["credit"] = "runtime"
        if changes:
            self._handlings[app] = replace(self._handlings.get(app, Handling()), **changes)
        for name, script in changes.items():
            if name.endswith("_script") and script.split():
                self._take_script(self._folder / "bin" / Path(script.split()[0]).name)
        return f"musterd does its work, but without --{' --'.join(flags)}" if flags else ""

    def _take_script(self, path: Path) -> None:
        if path.is_file():
            self._copies.append(path)
        else:
            self._report.leave(f"bin/{path.name}", "it is missing; results wait until the new bin/ has it")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return msgspec.json.encode(value).decode()
