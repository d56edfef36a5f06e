"""musterd app add"""

import sys
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from musterd.apps.catalog import add_app, load_apps, load_versions, lock_catalog
from musterd.apps.platforms import check_platform
from musterd.apps.programs import ProgramStore, add_versions
from musterd.apps.version_checks import check_plan_class, choose_platforms, dropped_files, missing_on_hosts
from musterd.boinc.version_folders import (
    ProgramFile,
    VersionFolder,
    api_version,
    read_version_folders,
)
from musterd.cli.common import (
    open_project,
    printable,
    progress,
    with_connection,
)
from musterd.cli.work.app_options import (
    Beta,
    FractionDoneExact,
    Homogeneous,
    Hr,
    MaxOutput,
    MinVersion,
    Name,
    NonCpuIntensive,
    OptionalOutputs,
    Outputs,
    Title,
    changed_app,
    check_progress,
)
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.files.stray_files import storing_inputs
from musterd.model.apps import App, AppVersion, Launch, parse_version
from musterd.model.jobs import InputFile
from musterd.model.launcher import check_launch
from musterd.model.limits import check_app
from musterd.project.keys import Keys
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE, read_plan_classes

Checkpoint = Annotated[
    str, Option(metavar="FILE", help="An ordinary program resumes from this file, once it has written it.")
]
Platforms = Annotated[
    list[str] | None,
    Option(metavar="P", help="Default: the program's own, or for a script this machine's. May be repeated."),
]


def _read_program(program: Path, extras: list[Path], boinc_api: bool) -> tuple[list[VersionFolder], bool]:
    """Also tells whether the program needs the launcher."""
    if program.is_dir():
        if extras:
            raise MusterdError(f"--file goes with a single program: put the files in {program}")
        return read_version_folders(program), False
    linked_api = api_version(program)
    files = [ProgramFile(path=path, open_name=path.name) for path in extras]
    if not linked_api and not boinc_api:
        return [VersionFolder(files=files, attributes={})], True
    main = ProgramFile(path=program, open_name=program.name, main_program=True, copy=False)
    return [VersionFolder(files=[main, *files], attributes={"api_version": linked_api})], False


def _main_program(folder: VersionFolder) -> Path:
    return next(file.path for file in folder.files if file.main_program)


def add(
    context: typer.Context,
    name: Name,
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A program, a script or a version folder.")],
    platform: Platforms = None,
    new_platform: Annotated[
        bool, Option("--new-platform", help="Accept a platform that musterd does not know.")
    ] = False,
    plan_class: Annotated[str, Option(metavar="C", help="What the version needs, such as mt or cuda.")] = "",
    version: Annotated[str, Option(metavar="V", help="Such as 1.02. Default: the next.")] = "",
    file: Annotated[list[Path] | None, Option(help="A further file that the program needs.")] = None,
    boinc_api: Annotated[bool, Option("--boinc-api", help="The program does the hand-shake itself.")] = False,
    checkpoint: Checkpoint = "",
    output: Outputs = None,
    optional_output: OptionalOutputs = None,
    max_output: MaxOutput = None,
    title: Title = None,
    hr: Hr = None,
    beta: Beta = None,
    homogeneous_app_version: Homogeneous = None,
    non_cpu_intensive: NonCpuIntensive = None,
    fraction_done_exact: FractionDoneExact = None,
    min_version: MinVersion = None,
) -> None:
    """Add an app, or a new version or platform of one."""
    project = open_project()
    check_app(changed_app(App(name=name), context.params))
    folders, ordinary = _read_program(program, file or [], boinc_api)
    mains = [program if ordinary else _main_program(folder) for folder in folders]
    platforms = [
        choose_platforms(main, platform or ([folder.platform] if folder.platform else []), ordinary)
        for main, folder in zip(mains, folders, strict=True)
    ]
    for folder in folders:
        check_plan_class(
            plan_class or folder.plan_class, read_plan_classes(project), project.folder / PLAN_CLASS_FILE
        )
    launch, launchers = None, {}
    if ordinary:
        launch = Launch(
            program=program.name, files=tuple(one.name for one in file or ()), checkpoint=checkpoint
        )
        check_launch(launch)
    if checkpoint and not ordinary:
        raise MusterdError("--checkpoint is for ordinary programs: the BOINC API has its own checkpoints")
    check_progress(context.params, ordinary)
    numbers = [parse_version(text) if (text := version or folder.version) else 0 for folder in folders]

    def store(note: Callable[[str], object]) -> list[list[InputFile]]:
        with progress("Storing", ordinary + sum(len(folder.files) for folder in folders)) as advance:
            programs = ProgramStore(open_files(project), Keys.load(project.keys_folder), advance, note)
            launched = [programs.add_ordinary(program)] if ordinary else []
            if launch:
                launchers.update({one: programs.add_launcher(one, launch) for one in platforms[0]})
            return [launched + [programs.add(one) for one in folder.files] for folder in folders]

    warnings = [
        warning
        for main, folder in zip(mains, folders, strict=True)
        for warning in missing_on_hosts(main, [file.open_name for file in folder.files])
    ]

    async def register(connection: Connection) -> list[tuple[AppVersion, bool]]:
        earlier = await load_versions(connection)
        for one in () if new_platform else chain(*platforms):
            check_platform(one, {version.platform for version in earlier})
        async with storing_inputs(connection, time.time()) as stored_names:
            stored = store(stored_names.add)
            async with connection.transaction():
                await lock_catalog(connection)
                app = next((app for app in await load_apps(connection) if app.name == name), App(name=name))
                app = await add_app(connection, changed_app(app, context.params))
                added = []
                for folder, files, number, names in zip(folders, stored, numbers, platforms, strict=True):
                    added += await add_versions(
                        connection,
                        app,
                        files,
                        names,
                        now=time.time(),
                        version_num=number,
                        plan_class=plan_class or folder.plan_class,
                        launch=launch,
                        launchers=launchers,
                        **folder.attributes,
                    )
        warnings.extend(warning for one, new in added if new for warning in dropped_files(one, earlier))
        return added

    for added, new in with_connection(project, register):
        print(f"Added {name} {added.label}." if new else f"{name} {added.label} is there already.")
    for warning in warnings:
        print(f"Warning: {printable(warning)}.", file=sys.stderr)
