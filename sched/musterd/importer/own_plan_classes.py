"""Workunits with a plan class of their own, as those of BOINC's Docker app have.

In musterd only a version has a plan class. So the app gets copies of its versions that have the workunit's
class as well as their own, under a new number, and the job is pinned to that number.
"""

from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from musterd.errors import MusterdError
from musterd.importer import documents
from musterd.importer.boinc_database import Row
from musterd.importer.report import Report
from musterd.model.apps import App, AppVersion, version_text
from musterd.model.limits import check_version

_FIRST_NUMBER = 900_000  # far from the numbers that the project will give its own versions
_PLATFORM_WORDS = {"": ("",), "intel": ("x86_64",), "arm": ("arm", "aarch64")}


class Variant(Struct, frozen=True):
    """One build of a Docker app: the fields of its variant.json."""

    plan_class: str = ""
    cpu_type: str = ""
    file_infos: str = ""
    file_refs: str = ""


class OwnPlanClasses:
    def __init__(self, folder: Path, versions: dict[int, AppVersion], last_id: int, report: Report) -> None:
        self._folder, self._versions, self._report = folder, versions, report
        self._variants: dict[str, Variant] = {}
        self._copies: dict[tuple[object, ...], list[AppVersion]] = {}
        self._new: list[AppVersion] = []
        self.last_id = last_id

    def variant_of(self, workunit: Row) -> Variant:
        if name := documents.value(workunit.xml_doc, "buda_app_name"):
            if name not in self._variants:
                self._variants[name] = self._choose_variant(name)
            return self._variants[name]
        return Variant(documents.value(workunit.xml_doc, "plan_class"))

    def versions_for(self, app: App, variant: Variant, version_num: int) -> list[AppVersion]:
        """The only ones that may run its jobs. None if any may."""
        if not (variant.plan_class or variant.cpu_type):
            return []
        key = app.id, variant.plan_class, variant.cpu_type, version_num
        if key not in self._copies:
            self._copies[key] = self._copy(app, variant, version_num)
        return self._copies[key]

    def take_versions(self) -> list[AppVersion]:
        """Those made since the last call."""
        taken, self._new = self._new, []
        return taken

    def _copy(self, app: App, variant: Variant, version_num: int) -> list[AppVersion]:
        own = [one for one in self._versions.values() if one.app_id == app.id]
        newest = {
            (one.platform, one.plan_class, one.beta): one
            for one in sorted(own, key=lambda one: one.version_num)
            if not (one.deprecated or one.pinned_only) and version_num in (0, one.version_num)
            if any(word in one.platform for word in _PLATFORM_WORDS.get(variant.cpu_type, ()))
        }
        if not newest:
            raise MusterdError(f"no version of {app.name} suits its plan class or processor")
        number, copies = max(_FIRST_NUMBER, *(one.version_num + 1 for one in own)), {}
        for one in sorted(newest.values(), key=lambda one: not one.beta):  # a released one replaces a test
            plan_class = "+".join(dict.fromkeys(filter(None, (one.plan_class, variant.plan_class))))
            self.last_id += 1
            copy = replace(one, id=self.last_id, version_num=number, plan_class=plan_class, pinned_only=True)
            check_version(copy)
            copies[copy.platform, plan_class] = copy
        self._versions.update((copy.id, copy) for copy in copies.values())
        self._new += copies.values()
        needs = " on ".join(filter(None, (variant.plan_class, variant.cpu_type)))
        self._report.leave(
            f"workunits of {app.name} for {needs}",
            f"they keep that requirement as the new version {version_text(number)}, which runs only them",
        )
        return list(copies.values())

    def _choose_variant(self, name: str) -> Variant:
        """A job has one set of files. The build for plain x86 processors suits the most hosts."""
        paths = sorted(self._folder.glob("buda_apps/*/*/variant.json"))
        try:
            found = {
                path.parent.name: msgspec.json.decode(path.read_bytes(), type=Variant)
                for path in paths
                if path.parent.parent.name == name
            }
        except msgspec.MsgspecError as error:
            raise MusterdError(f"a variant.json in buda_apps/{name} cannot be read: {error}") from None
        if not found:
            raise MusterdError(f"buda_apps/{name} has no variant to run it with")
        chosen = min(found, key=lambda each: (found[each].cpu_type != "intel", bool(found[each].plan_class)))
        if others := [each for each in found if each != chosen]:
            self._report.leave(
                f"buda_apps/{name}: {', '.join(others)}", f"its jobs use only the variant {chosen}"
            )
        return found[chosen]
