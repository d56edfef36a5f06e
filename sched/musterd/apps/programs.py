"""Turns programs on disk into signed app versions."""

import codecs
import io
import stat
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from musterd.apps.catalog import add_version, load_versions
from musterd.boinc import signing
from musterd.boinc.version_folders import ProgramFile
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.input_uses import hold_inputs
from musterd.files.store import FileStore
from musterd.model.apps import App, AppVersion
from musterd.model.jobs import InputFile
from musterd.model.launcher import LAUNCHER_NAME, LAUNCHER_REVISION, is_launched, launcher_script
from musterd.project.keys import Keys
from musterd.text_files import read_text

_FIRST_VERSION = 100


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
        with file.path.open("rb") as source:
            stored = self._store(source, file.open_name)
        self._progress(1)
        return replace(
            stored,
            signature=self._signature(stored.md5, file.signature_path),
            main_program=file.main_program,
            executable=file.main_program or bool(file.path.stat().st_mode & stat.S_IXUSR),
            copy=file.copy,
            urls=file.urls,
        )

    def add_ordinary(self, program: Path, checkpoint: str = "") -> list[InputFile]:
        """The program, after a launcher that does the client's hand-shake for it."""
        with program.open("rb") as source:
            stored = self._add_executable(_with_unix_lines(source), program.name)
        self._progress(1)
        return [self.add_launcher(program.name, checkpoint), stored]

    def add_launcher(self, program_open_name: str, checkpoint: str) -> InputFile:
        script = io.BytesIO(launcher_script(program_open_name, checkpoint))
        return replace(self._add_executable(script, LAUNCHER_NAME), main_program=True)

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
    if first_line.startswith(b"#!") and not first_line.endswith(b"\r\n"):
        return source
    if not first_line.removeprefix(codecs.BOM_UTF8).startswith(b"#!"):
        return source
    return io.BytesIO(source.read().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))


async def add_versions(
    connection: Connection,
    app: App,
    files: Sequence[InputFile],
    platforms: Iterable[str],
    *,
    now: float,
    version_num: int = 0,
    plan_class: str = "",
    **attributes: Any,
) -> list[tuple[AppVersion, bool]]:
    """Returns each platform's version, and whether it is new.

    With no number given, new platforms join the app's latest version, and anything else starts the next one.
    """
    known = {
        (version.version_num, version.platform, version.plan_class): version
        for version in await load_versions(connection)
        if version.app_id == app.id
    }
    platforms = list(dict.fromkeys(platforms))
    if not version_num:
        latest = max((number for number, _, _ in known), default=_FIRST_VERSION)
        version_num = latest + any((latest, platform, plan_class) in known for platform in platforms)
    added = []
    for platform in platforms:
        version = known.get((version_num, platform, plan_class))
        if version and version.files == tuple(files):
            added.append((version, False))
            continue
        version = AppVersion(
            app_id=app.id,
            platform=platform,
            version_num=version_num,
            plan_class=plan_class,
            files=tuple(files),
            **attributes,
        )
        if is_launched(version):
            version = replace(version, launcher_revision=LAUNCHER_REVISION)
        added.append((await add_version(connection, version), True))
        await hold_inputs(connection, {file.name: 1 for file in files}, now)
    return added
