"""Reads BOINC's `apps/<app>/<version>/<platform>[__<plan class>]/` folders, and tells programs apart."""

import mmap
import platform
import re
import sys
from pathlib import Path, PurePath
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.xml_files import Element, XmlFile, text, texts
from musterd.errors import MusterdError

_API_VERSION = re.compile(rb"API_VERSION_([0-9]+\.[0-9]+\.[0-9]+)\0")
_VERSION_FOLDER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_FLAGS = ("beta", "dont_throttle", "is_wrapper", "needs_network")
_LINUX_PLATFORMS = {
    "aarch64": "aarch64-unknown-linux-gnu",
    "armv7l": "arm-unknown-linux-gnueabihf",
    "ppc64le": "powerpc64le-unknown-linux-gnu",
}


class ProgramFile(Struct, frozen=True, kw_only=True):
    path: Path
    open_name: str
    main_program: bool = False
    copy: bool = True
    urls: tuple[str, ...] = ()

    @property
    def signature_path(self) -> Path:
        return self.path.with_name(self.path.name + ".sig")


class VersionFolder(Struct, frozen=True, kw_only=True):
    """What the folder's path does not say is empty."""

    files: list[ProgramFile]
    attributes: dict[str, Any]
    """Fields of AppVersion."""
    version: str = ""
    platform: str = ""
    plan_class: str = ""


def this_platform() -> str:
    machine = platform.machine()
    if sys.platform == "darwin":
        return f"{machine}-apple-darwin"
    return _LINUX_PLATFORMS.get(machine, f"{machine}-pc-linux-gnu")


def api_version(program: Path) -> str:
    """The version of the BOINC API that is linked into a program; empty for an ordinary one."""
    if not program.stat().st_size:
        raise MusterdError(f"{program} is empty")
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return next((found.decode() for found in _API_VERSION.findall(content)), "")


def read_version_folders(folder: Path, levels: int = 2) -> list[VersionFolder]:
    """Takes the folder of one platform, of one version, or of a whole app."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if not entries:
        raise MusterdError(f"{folder} holds no program")
    numbered = [path for path in entries if path.is_dir() and _VERSION_FOLDER.fullmatch(path.name)]
    if levels == 2 and numbered and not (folder / "version.xml").exists():
        return [found for path in numbered for found in read_version_folders(path, 1)]
    if levels and all(path.is_dir() for path in entries):
        return [found for path in entries for found in read_version_folders(path, 0)]
    return [_read_folder(folder, entries)]


def _read_folder(folder: Path, entries: list[Path]) -> VersionFolder:
    listed: list[ProgramFile] = []
    attributes: dict[str, Any] = {}
    if (folder / "version.xml").exists():
        xml = XmlFile(folder / "version.xml", "version")
        xml.expect(xml.root, "file", "file_prefix", "api_version", *_FLAGS)
        listed = [_listed_file(xml, element) for element in xml.root.findall("file")]
        attributes = {flag: xml.flag(xml.root, flag) for flag in _FLAGS}
        attributes |= {tag: text(xml.root, tag) for tag in ("file_prefix", "api_version")}
    described = {folder / "version.xml", *(file.path for file in listed)}
    files = listed + [
        ProgramFile(path=path, open_name=path.name)
        for path in entries
        if path.is_file() and path not in described and path.suffix != ".sig"
    ]
    if len(files) == 1:
        files = [replace(files[0], main_program=True, copy=False)]
    mains = [file for file in files if file.main_program]
    if len(mains) != 1:
        raise MusterdError(
            f"{folder} has {len(mains)} main programs: mark one with <main_program/> in version.xml"
        )
    attributes["api_version"] = attributes.get("api_version") or api_version(mains[0].path)

    place, found = folder.resolve(), VersionFolder(files=files, attributes=attributes)
    if not _VERSION_FOLDER.fullmatch(place.parent.name):
        return found
    platform_name, _, plan_class = place.name.partition("__")
    return replace(found, version=place.parent.name, platform=platform_name, plan_class=plan_class)


def _listed_file(xml: XmlFile, element: Element) -> ProgramFile:
    xml.expect(
        element, "physical_name", "logical_name", "main_program", "copy_file", "executable", "gzip", "url"
    )
    name, logical_name = text(element, "physical_name"), text(element, "logical_name")
    path = xml.path.parent / name
    if PurePath(name).is_absolute() or ".." in PurePath(name).parts or not path.is_file():
        raise xml.error(element, f"there is no file {name!r} in {xml.path.parent}")
    main_program = xml.flag(element, "main_program")
    return ProgramFile(
        path=path,
        open_name=logical_name or name,
        main_program=main_program,
        # Hosts store a file under a name made from its content, so only a copy has the name it has here.
        copy=xml.flag(element, "copy_file") or not (logical_name or main_program),
        urls=texts(element, "url"),
    )
