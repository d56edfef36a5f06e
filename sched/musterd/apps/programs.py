"""Turns programs on disk into signed app versions."""

import codecs
import io
import re
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from musterd.apps.binaries import read_interpreter
from musterd.apps.catalog import add_version, last_deleted_version, load_versions
from musterd.boinc import signing
from musterd.boinc.version_folders import ProgramFile
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.input_uses import hold_inputs
from musterd.files.store import FileStore
from musterd.launcher import build
from musterd.model.apps import App, AppVersion, Launch
from musterd.model.jobs import InputFile
from musterd.model.launcher import (
    API_VERSION,
    CLIENT_FOLDER,
    LAUNCHER_NAME,
    LAUNCHER_REVISION,
    SETTINGS_NAME,
    SUPERVISOR_NAME,
    settings_file,
)
from musterd.project.keys import Keys
from musterd.text_files import read_text

_FIRST_VERSION = 100
_BATCH_FILES = (".bat", ".cmd")
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#! */")  # some tables start with #! too


class ProgramStore:
    """Stores and signs files. For each, it calls `progress` with 1 and `note` with the stored name."""

    def __init__(
        self,
        files: FileStore,
        keys: Keys,
        progress: Callable[[int], object] = lambda count: None,
        note: Callable[[str], object] = lambda name: None,
    ) -> None:
        self._files, self._keys, self._progress, self._note = files, keys, progress, note

    def add(self, file: ProgramFile) -> InputFile:
        """Takes the file as it is, with the signature that lies beside it, if one does."""
        # BOINC's wrapper tells a script by the stored file's extension. In `sim_1.02` there is none.
        has_extension = file.path.suffix[1:].isalnum() and not file.path.suffix[1:].isdigit()
        with file.path.open("rb") as source:
            stored = self._store(source, file.path.name if has_extension else file.open_name)
        self._progress(1)
        return replace(
            stored,
            open_name=file.open_name,
            signature=self._signature(stored.md5, file.signature_path),
            main_program=file.main_program,
            executable=file.main_program or bool(file.path.stat().st_mode & stat.S_IXUSR),
            copy=file.copy,
            urls=file.urls,
        )

    def add_ordinary(self, program: Path) -> InputFile:
        """A program or script that the launcher is to run."""
        suffix = program.suffix.lower()
        with program.open("rb") as source:
            content: BinaryIO = source
            if suffix in _BATCH_FILES:
                content = _with_windows_lines(source)
            elif suffix != ".ps1" or read_interpreter(program):  # PowerShell needs its byte order mark
                content = _with_unix_lines(source)
            stored = self._add_executable(content, program.name)
        self._progress(1)
        return stored

    def add_further(self, file: ProgramFile) -> InputFile:
        """One that comes with an ordinary program, which may run it if it is a script."""
        suffix = file.path.suffix.lower()
        with file.path.open("rb") as source:
            is_script = suffix in _BATCH_FILES or (suffix != ".ps1" and _SHEBANG.match(source.read(16)))
        return self.add_ordinary(file.path) if is_script else self.add(file)

    def add_launcher(self, platform: str, launch: Launch) -> list[InputFile]:
        """The launcher's files for a version, with its main program first."""
        name = LAUNCHER_NAME + ".exe" * ("windows" in platform.lower())
        binaries = {name: build.launcher_binary(platform)}
        if launch.image:
            inner = build.launcher_binary(build.container_platform(platform), for_container=True)
            if inner != binaries[name]:
                binaries[SUPERVISOR_NAME] = inner
        files = [
            replace(self._add_executable(io.BytesIO(binary), each), main_program=each == name, copy=False)
            for each, binary in binaries.items()
        ]
        settings = self._store(io.BytesIO(settings_file(launch, files[-1].open_name)), SETTINGS_NAME)
        return [*files, replace(settings, signature=signing.sign(self._private_key, settings.md5))]

    def _store(self, source: BinaryIO, open_name: str) -> InputFile:
        stored = self._files.add_program(source, open_name)
        self._note(stored.name)
        return stored

    def _add_executable(self, source: BinaryIO, open_name: str) -> InputFile:
        stored = self._store(source, open_name)
        return replace(stored, executable=True, signature=signing.sign(self._private_key, stored.md5))

    @cached_property
    def _private_key(self) -> signing.PrivateKey:
        return self._keys.private_key()

    def _signature(self, md5: str, offline: Path) -> str:
        if not offline.exists():
            return signing.sign(self._private_key, md5)
        signature = read_text(offline)
        if not self._keys.verifies(md5, signature):
            raise MusterdError(
                f"{offline} does not match its file and this project's key; sign the file again"
            )
        return signing.normalise_signature(signature)


def _with_unix_lines(source: BinaryIO) -> BinaryIO:
    """A script that was saved on Windows would fail on every host."""
    first_line = source.readline(1000)
    source.seek(0)
    if b"\0" in first_line or not (first_line.endswith(b"\r\n") or first_line.startswith(codecs.BOM_UTF8)):
        return source
    return io.BytesIO(source.read().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))


def _with_windows_lines(source: BinaryIO) -> BinaryIO:
    """cmd.exe takes a byte order mark for part of a command, and misses labels in a file with Unix lines."""
    return io.BytesIO(b"\r\n".join((*source.read().removeprefix(codecs.BOM_UTF8).splitlines(), b"")))


def with_launcher(version: AppVersion, launch: Launch, launcher: Sequence[InputFile]) -> AppVersion:
    """Takes a version that has only its own files, and those that `ProgramStore.add_launcher` gave."""
    return replace(
        version,
        files=(*launcher, *version.files),
        api_version=API_VERSION,
        file_prefix=CLIENT_FOLDER,
        launcher_revision=LAUNCHER_REVISION,
        checkpoint=launch.checkpoint,
        launch=launch,
    )


def _contents(version: AppVersion) -> list[InputFile]:
    """One content may have been stored under two extensions."""
    return [replace(file, name=file.name.partition(".")[0]) for file in version.files]


async def add_versions(
    connection: Connection,
    app: App,
    files: Sequence[InputFile],
    platforms: Iterable[str],
    *,
    now: float,
    version_num: int = 0,
    plan_class: str = "",
    launch: Launch | None = None,
    launchers: Mapping[str, Sequence[InputFile]] = {},
    **attributes: Any,
) -> list[tuple[AppVersion, bool]]:
    """Returns each platform's version, and whether it is new.

    With no number given, new platforms join the app's latest version, and anything else starts the next one.
    With `launch`, `launchers` has each platform's launcher.
    """
    known = {
        (version.version_num, version.platform, version.plan_class): version
        for version in await load_versions(connection)
        if version.app_id == app.id
    }
    platforms = list(dict.fromkeys(platforms))
    if not version_num:
        numbers = (version.version_num for version in known.values() if not version.pinned_only)
        first = max(_FIRST_VERSION, await last_deleted_version(connection, app.id) + 1)
        latest = max(numbers, default=first)
        version_num = latest + any((latest, platform, plan_class) in known for platform in platforms)
    added = []
    for platform in platforms:
        version = AppVersion(
            app_id=app.id,
            platform=platform,
            version_num=version_num,
            plan_class=plan_class,
            files=tuple(files),
            **attributes,
        )
        if launch:
            version = with_launcher(version, launch, launchers[platform])
        if (same := known.get((version_num, platform, plan_class))) and _contents(same) == _contents(version):
            added.append((same, False))
            continue
        added.append((await add_version(connection, version), True))
        await hold_inputs(connection, {file.name: 1 for file in version.files}, now)
    return added
