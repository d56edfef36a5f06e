"""Reads what `app add` is given, checks it, and stores it as versions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from musterd.apps import images
from musterd.apps.images import Image
from musterd.apps.programs import ProgramStore
from musterd.apps.version_checks import choose_platforms, missing_on_hosts
from musterd.boinc.version_folders import ProgramFile, VersionFolder, api_version, read_version_folders
from musterd.errors import MusterdError
from musterd.launcher import build
from musterd.model.apps import Launch, parse_version
from musterd.model.jobs import InputFile
from musterd.model.launcher import check_launch

CONTAINER_CLASS = "docker"


class VersionOptions(Struct, frozen=True, kw_only=True):
    platforms: Sequence[str] = ()
    plan_class: str = ""
    version: str = ""
    files: Sequence[Path] = ()
    checkpoint: str = ""
    env: Sequence[str] = ()


class NewVersion(Struct, frozen=True, kw_only=True):
    """The same files for one or more platforms."""

    program: Path | Image
    files: list[ProgramFile]
    """With `launch`, all but the program."""
    platforms: list[str]
    plan_class: str
    number: int
    """0: the next."""
    launch: Launch | None = None
    attributes: dict[str, Any] = {}

    def warnings(self) -> Iterator[str]:
        if isinstance(self.program, Path):
            yield from missing_on_hosts(self.program, [file.open_name for file in self.files])

    def require_launchers(self) -> None:
        if self.launch:
            build.require(self.platforms, image=bool(self.launch.image))

    def store(
        self, programs: ProgramStore, scratch: Path
    ) -> tuple[list[InputFile], dict[str, list[InputFile]]]:
        """Returns its own files, and each platform's launcher."""
        if self.launch is None:
            return [programs.add(file) for file in self.files], {}
        if isinstance(self.program, Path):
            main = programs.add_ordinary(self.program)
        else:
            self.program.repack(path := scratch / images.OPEN_NAME, self.launch.command, self.launch.files)
            main = programs.add(ProgramFile(path=path, open_name=images.OPEN_NAME, copy=False))
        launchers = {platform: programs.add_launcher(platform, self.launch) for platform in self.platforms}
        return [main, *map(programs.add_further, self.files)], launchers


def read_program(program: Path, options: VersionOptions, boinc_api: bool = False) -> list[NewVersion]:
    if program.is_dir():
        if options.files:
            raise MusterdError(f"--file goes with a single program: put the files in {program}")
        return [_native(folder, options) for folder in read_version_folders(program)]
    files = _further_files(options)
    if (linked_api := api_version(program)) or boinc_api:
        main = ProgramFile(path=program, open_name=program.name, main_program=True, copy=False)
        return [_native(VersionFolder(files=[main, *files], attributes={"api_version": linked_api}), options)]
    version = NewVersion(
        program=program,
        files=files,
        platforms=choose_platforms(program, options.platforms),
        plan_class=options.plan_class,
        number=_number(options.version),
        launch=_launch(options, program=program.name),
    )
    return [version]


def read_image(path: Path, command: Sequence[str], options: VersionOptions) -> NewVersion:
    image = Image(path)
    return NewVersion(
        program=image,
        files=_further_files(options),
        platforms=image.platforms(options.platforms),
        plan_class=options.plan_class or CONTAINER_CLASS,
        number=_number(options.version),
        launch=_launch(
            options, image=images.OPEN_NAME, image_name=image.name, command=image.command(command)
        ),
    )


def _native(folder: VersionFolder, options: VersionOptions) -> NewVersion:
    if options.checkpoint:
        raise MusterdError("--checkpoint is for ordinary programs: the BOINC API has its own checkpoints")
    if options.env:
        raise MusterdError("--env is for ordinary programs: a client starts one on the BOINC API itself")
    main = next(file.path for file in folder.files if file.main_program)
    given = options.platforms or ([folder.platform] if folder.platform else [])
    return NewVersion(
        program=main,
        files=folder.files,
        platforms=choose_platforms(main, given, ordinary=False),
        plan_class=options.plan_class or folder.plan_class,
        number=_number(options.version or folder.version),
        attributes=folder.attributes,
    )


def _further_files(options: VersionOptions) -> list[ProgramFile]:
    for path in options.files:
        if path.is_dir():
            raise MusterdError(f"--file takes a file: give each one in {path}, or the folder to `submit`")
    return [ProgramFile(path=path, open_name=path.name) for path in options.files]


def _launch(options: VersionOptions, **what: Any) -> Launch:
    names = tuple(path.name for path in options.files)
    launch = Launch(files=names, checkpoint=options.checkpoint, env=tuple(options.env), **what)
    check_launch(launch)
    return launch


def _number(version: str) -> int:
    return parse_version(version) if version else 0
