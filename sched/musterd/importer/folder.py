"""All that is read from a BOINC project's folder, and what of it is written to ours."""

import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from musterd.boinc import signing
from musterd.boinc.lenient_xml import LenientXmlFile
from musterd.boinc.templates import InputTemplate, OutputTemplate, read_input_template, read_output_template
from musterd.boinc.xml_files import text
from musterd.community.site_files import TERMS_FILE, site_folder
from musterd.dispatch.plan_classes import PlanClasses
from musterd.errors import MusterdError
from musterd.fsync import make_folder, replace_file, sync_file, write_new
from musterd.importer.boinc_database import Row
from musterd.importer.community import read_terms
from musterd.importer.config import Config
from musterd.importer.daemons import Daemons
from musterd.importer.leftovers import list_unread_files
from musterd.importer.report import Report
from musterd.importer.transfer import find_file
from musterd.model.apps import App
from musterd.model.limits import check_app
from musterd.model.result_options import Handling
from musterd.project.folder import SETTINGS_FILE, STAGED_FOLDER, Project
from musterd.project.keys import PRIVATE_KEY, PUBLIC_KEY
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE
from musterd.text_files import read_text

_APP_FLAGS = ("beta", "deprecated", "homogeneous_app_version", "non_cpu_intensive", "fraction_done_exact")
_APP_NUMBERS = ("homogeneous_redundancy", "min_version", "target_nresults")
_KEY_FILES = (PUBLIC_KEY, PRIVATE_KEY, "old_key_*", "signature_*")


class OldFolder:
    """Reads and checks everything at once, so that a refusal comes before any change."""

    def __init__(self, folder: Path, overrides: Iterable[str], report: Report) -> None:
        self.config, self._folder, self._report = Config(folder, overrides), folder, report
        report.settings = self.config.settings(report)
        self.keys = self._read_keys()
        self.terms = read_terms(folder)
        self._copies: dict[Path, Path] = {}
        """Each file's path in our folder."""
        self.output_templates: dict[str, OutputTemplate] = {}
        """By their path in the project."""
        self.plan_classes = PlanClasses.builtin()
        self._read_plan_classes()
        self._read_templates()
        self._daemons = Daemons(self.config, report)
        self._copies |= {path: path.relative_to(folder) for path in self._daemons.scripts}
        list_unread_files(folder, self._copies, report)

    def complete(self, app: App) -> App:
        """Adds what the folder says of the app."""
        template = self.output_templates.get(f"templates/{app.name}_out", OutputTemplate(()))
        handling = replace(self._daemons.handling(app.name), adaptive_quorum=app.handling.adaptive_quorum)
        title = " ".join(app.title.split()).encode()[:150].decode(errors="ignore")
        if title != app.title.strip():
            self._report.leave(f"the title of {app.name}", f"it is now {title}")
        is_idle = app.non_cpu_intensive or self.config.flag("non_cpu_intensive")
        app = replace(app, title=title, non_cpu_intensive=is_idle)
        check_app(app := replace(app, outputs=template.outputs, handling=handling))
        return app

    def listed_apps(self) -> list[App]:
        """Those of project.xml, for an import without the database."""
        if not (self._folder / "project.xml").is_file():
            return []
        xml = LenientXmlFile(self._folder / "project.xml", "boinc")
        apps: dict[str, App] = {}
        for element in xml.root.findall("app"):
            name = text(element, "name")
            try:
                numbers = {column: int(xml.number(element, column) or 0) for column in _APP_NUMBERS}
                flags = {column: xml.flag(element, column) for column in _APP_FLAGS}
                title = text(element, "user_friendly_name")
                row = Row(id=0, name=name, user_friendly_name=title, **numbers, **flags)
                apps[name] = self.complete(app_of(row))
            except MusterdError as error:
                self._report.leave(f"project.xml, line {element.sourceline}", str(error))
        self._report.repaired += xml.notes
        return [replace(app, id=number) for number, app in enumerate(apps.values(), 1)]

    def write_to(self, project: Project) -> None:
        if self.keys:
            for pattern in _KEY_FILES:
                for path in project.keys_folder.glob(pattern):
                    path.unlink()
            for name, key in self.keys.items():
                write_new(project.keys_folder / name, key, 0o600)
        for source, relative in self._copies.items():
            copy = project.folder / relative
            make_folder(copy.parent)
            shutil.copyfile(source, copy)
            copy.chmod(source.stat().st_mode & 0o777 | 0o200)
            sync_file(copy)
        if self.terms:
            make_folder(site_folder(project))
            (terms := site_folder(project) / TERMS_FILE).write_text(f"{self.terms}\n", "utf-8")
            sync_file(terms)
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
        if others := sorted(path.name for path in folder.iterdir() if path.name not in keys):
            self._report.leave(f"other files in {folder}", ", ".join(others))
        return keys

    def _read_plan_classes(self) -> None:
        if (path := self._folder / PLAN_CLASS_FILE).is_file():
            classes = self.plan_classes = PlanClasses.parse(path.read_bytes(), str(path))
            self._report.left += classes.warnings
            self._report.repaired += classes.notes
            self._report.imported["plan class files"] += 1
            self._copies[path] = Path(PLAN_CLASS_FILE)

    def _read_templates(self) -> None:
        for path in sorted(filter(Path.is_file, self._folder.glob("templates/**/*"))):
            self._copies[path] = path.relative_to(self._folder)
            name = str(self._copies[path])
            try:
                if b"<result>" in path.read_bytes().lower():
                    self.output_templates[name] = read_output_template(path)
                    self._report.repaired += self.output_templates[name].notes
                else:
                    self._take_input_template(read_input_template(path))
                self._report.imported["templates"] += 1
            except MusterdError as error:
                self._report.leave(name, f"it is copied, but cannot be used as it is: {error}")

    def _take_input_template(self, template: InputTemplate) -> None:
        """New jobs will need the files that it names."""
        self._report.repaired += template.notes
        downloads = self.config.folder_of("download_dir", "download")
        for name in (slot.physical_name for slot in template.slots if slot.physical_name):
            if path := find_file(downloads, self.config.fanout, name):
                self._copies[path] = Path(STAGED_FOLDER, name)
            else:
                self._report.leave(f"the file {name} of {template.path.name}", f"it is not in {downloads}")


def app_of(row: Row) -> App:
    return App(
        id=row.id,
        name=row.name,
        title=row.user_friendly_name,
        hr_type=row.homogeneous_redundancy if row.homogeneous_redundancy in (1, 2) else 0,
        min_version=row.min_version,
        handling=Handling(adaptive_quorum=row.target_nresults if row.target_nresults > 1 else 0),
        **{name: bool(getattr(row, name, 0)) for name in _APP_FLAGS},  # type: ignore[arg-type]
    )


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return msgspec.json.encode(value).decode()
