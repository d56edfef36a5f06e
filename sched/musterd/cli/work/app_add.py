"""musterd app add"""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from musterd.apps.catalog import add_app, load_apps, load_versions, lock_catalog
from musterd.apps.new_versions import NewVersion, VersionOptions, read_image, read_program
from musterd.apps.platforms import check_platform
from musterd.apps.programs import ProgramStore, add_versions
from musterd.apps.version_checks import check_container_class, check_plan_class, dropped_parts
from musterd.cli.common import open_project, printable, progress, with_connection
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
)
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.files.stray_files import storing_inputs
from musterd.model.apps import App, AppVersion
from musterd.model.limits import check_app
from musterd.model.submission import VersionedApp
from musterd.project.folder import Project
from musterd.project.keys import Keys
from musterd.scheduler.catalog_cache import PLAN_CLASS_FILE, read_plan_classes

Program = Annotated[
    list[str] | None,
    Argument(
        metavar="PROGRAM|COMMAND",
        help="A program, a script or a version folder. With --image, the command to run in it.",
    ),
]
Platforms = Annotated[
    list[str] | None,
    Option(metavar="P", help="Default: the program's own, or for a script this machine's. May be repeated."),
]
NewPlatform = Annotated[bool, Option("--new-platform", help="Accept a platform that musterd does not know.")]
ImageFile = Annotated[
    Path | None, Option(metavar="IMAGE.tar", help="A container image, from `docker save` or `podman save`.")
]
Checkpoint = Annotated[
    str, Option(metavar="FILE", help="An ordinary program resumes from this file, once it has written it.")
]
Env = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="A variable for an ordinary program. May be repeated."),
]


def add(
    context: typer.Context,
    name: Name,
    program: Program = None,
    image: ImageFile = None,
    platform: Platforms = None,
    new_platform: NewPlatform = False,
    plan_class: Annotated[str, Option(metavar="C", help="What the version needs, such as mt or cuda.")] = "",
    version: Annotated[str, Option(metavar="V", help="Such as 1.02. Default: the next.")] = "",
    file: Annotated[list[Path] | None, Option(help="A further file that the program needs.")] = None,
    boinc_api: Annotated[bool, Option("--boinc-api", help="The program does the hand-shake itself.")] = False,
    checkpoint: Checkpoint = "",
    env: Env = None,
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
    options = VersionOptions(
        platforms=platform or (),
        plan_class=plan_class,
        version=version,
        files=file or (),
        checkpoint=checkpoint,
        env=env or (),
    )
    versions = _read(program or [], image, options, boinc_api)
    classes, source = read_plan_classes(project), project.folder / PLAN_CLASS_FILE
    for one in versions:
        (check_container_class if image else check_plan_class)(one.plan_class, classes, source)
    warnings = [warning for one in versions for warning in one.warnings()]

    async def register(connection: Connection) -> list[tuple[AppVersion, bool]]:
        earlier = await load_versions(connection)
        for one in versions:
            for each in () if new_platform else one.platforms:
                check_platform(each, {known.platform for known in earlier})
            one.require_launchers()
        added = await _store(connection, project, name, context.params, versions)
        warnings.extend(warning for one, new in added if new for warning in dropped_parts(one, earlier))
        return added

    for added, new in with_connection(project, register):
        print(f"Added {name} {added.label}." if new else f"{name} {added.label} is there already.")
    for warning in warnings:
        print(f"Warning: {printable(warning)}.", file=sys.stderr)


def _read(words: list[str], image: Path | None, options: VersionOptions, boinc_api: bool) -> list[NewVersion]:
    if image:
        if boinc_api:
            raise MusterdError("give --image or --boinc-api, not both")
        return [read_image(image, words, options)]
    if not words:
        raise MusterdError("name a program, a script or a version folder, or give --image")
    if len(words) > 1:
        raise MusterdError(
            f"name one program: a further file goes after --file, and {words[1][:80]!r} as an argument "
            "goes in `submit --args`"
        )
    return read_program(Path(words[0]), options, boinc_api)


async def _store(
    connection: Connection, project: Project, name: str, flags: dict[str, Any], versions: list[NewVersion]
) -> list[tuple[AppVersion, bool]]:
    files, total = open_files(project), sum(len(one.files) + bool(one.launch) for one in versions)
    async with storing_inputs(connection, time.time()) as stored_names:
        with progress("Storing", total) as advance, files.scratch_folder() as scratch:
            programs = ProgramStore(files, Keys.load(project.keys_folder), advance, stored_names.add)
            stored = [one.store(programs, Path(scratch)) for one in versions]
        async with connection.transaction():
            await lock_catalog(connection)
            app = next((app for app in await load_apps(connection) if app.name == name), App(name=name))
            app, added = await add_app(connection, changed_app(app, flags)), []
            for one, (own, launchers) in zip(versions, stored, strict=True):
                added += await add_versions(
                    connection,
                    app,
                    own,
                    one.platforms,
                    now=time.time(),
                    version_num=one.number,
                    plan_class=one.plan_class,
                    launch=one.launch,
                    launchers=launchers,
                    **one.attributes,
                )
            VersionedApp(app, [one for one, _ in added]).sent_outputs(app.outputs)
    return added
