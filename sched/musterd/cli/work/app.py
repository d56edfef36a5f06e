"""musterd app"""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict, replace
from typer import Argument, Option

from musterd.apps.catalog import add_app, change_version, find_app, load_apps, load_versions, lock_catalog
from musterd.apps.launcher_upgrade import upgrade_launchers
from musterd.apps.programs import ProgramStore, add_versions
from musterd.boinc import signing
from musterd.boinc.version_folders import (
    ProgramFile,
    VersionFolder,
    api_version,
    read_version_folders,
    this_platform,
)
from musterd.cli.common import (
    JsonOption,
    in_project,
    open_project,
    print_json,
    print_listing,
    progress,
    with_connection,
)
from musterd.cli.work import app_results
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.files.stray_files import storing_inputs
from musterd.model.apps import App, AppVersion, parse_version, version_text
from musterd.model.jobs import InputFile, OutputFile
from musterd.model.launcher import API_VERSION, is_launched
from musterd.model.limits import check_app, check_range
from musterd.model.version_numbers import parse_client_version
from musterd.project.keys import Keys
from musterd.settings.units import parse_size
from musterd.text_files import read_text

command = typer.Typer(help="Add, change and list apps.", no_args_is_help=True, rich_markup_mode=None)
command.command("results")(app_results.results)

_HR_TYPES = {"off": 0, "fine": 1, "coarse": 2, "0": 0, "1": 1, "2": 2}
_SWITCHES = ("beta", "deprecated", "homogeneous_app_version", "non_cpu_intensive", "fraction_done_exact")

Name = Annotated[str, Argument(metavar="NAME", help="The app's name.")]
Title = Annotated[str | None, Option(help="The name that volunteers see.")]
Outputs = Annotated[
    list[str] | None, Option(metavar="FILE", help="A file that each job writes, or stdout. May be repeated.")
]
OptionalOutputs = Annotated[list[str] | None, Option(metavar="FILE", help="A file that a job may write.")]
MaxOutput = Annotated[str | None, Option(metavar="BYTES", help="The limit for each output. Default: 1GB.")]
Hr = Annotated[str | None, Option(metavar="TYPE", help="Homogeneous redundancy: fine, coarse or off.")]
Beta = Annotated[bool | None, Option(help="Only for volunteers who allow test work.")]
Homogeneous = Annotated[bool | None, Option(help="Run all replicas of a job with one version.")]
NonCpuIntensive = Annotated[bool | None, Option(help="Each host runs one job, beside its other work.")]
FractionDoneExact = Annotated[bool | None, Option(help="The client may trust the progress that it reports.")]
MinVersion = Annotated[str | None, Option(metavar="V", help="The oldest version that may still run, or 0.")]
Checkpoint = Annotated[
    str, Option(metavar="FILE", help="An ordinary program resumes from this file, once it has written it.")
]
Platforms = Annotated[list[str] | None, Option(metavar="P", help="Default: this machine's. May be repeated.")]


def _changed(app: App, flags: dict[str, Any]) -> App:
    """What no flag names stays as it was."""
    changes = {name: flags[name] for name in ("title", *_SWITCHES) if flags.get(name) is not None}
    if flags["hr"] is not None:
        if flags["hr"].lower() not in _HR_TYPES:
            raise MusterdError(f"--hr takes fine, coarse or off, not {flags['hr']!r}")
        changes["hr_type"] = _HR_TYPES[flags["hr"].lower()]
    if flags["min_version"] is not None:
        changes["min_version"] = 0 if flags["min_version"] == "0" else parse_version(flags["min_version"])
    outputs = [OutputFile(open_name=name) for name in flags["output"] or ()]
    outputs += [OutputFile(open_name=name, optional=True) for name in flags["optional_output"] or ()]
    if outputs and flags.get("no_outputs"):
        raise MusterdError("give --no-outputs or name outputs, not both")
    limits = {output.open_name: output.max_nbytes for output in app.outputs}
    outputs = [replace(one, max_nbytes=limits.get(one.open_name, app.max_output)) for one in outputs]
    if not outputs and not flags.get("no_outputs"):
        outputs = list(app.outputs)
    if flags["max_output"] is not None:
        limit = parse_size(flags["max_output"])
        check_range("--max-output", limit, 1, 2**53)
        changes["max_output"] = int(limit)
        outputs = [replace(output, max_nbytes=int(limit)) for output in outputs]
    return replace(app, outputs=tuple(outputs), **changes)


def _check_progress(flags: dict[str, Any], ordinary: bool) -> None:
    if ordinary and flags["fraction_done_exact"]:
        raise MusterdError("--fraction-done-exact needs a program built on the BOINC API")


def _read_program(program: Path, extras: list[Path], boinc_api: bool) -> tuple[list[VersionFolder], bool]:
    """Also tells whether the program needs the launcher."""
    if program.is_dir():
        if extras:
            raise MusterdError(f"--file goes with a single program: put the files in {program}")
        return read_version_folders(program), False
    linked_api = api_version(program)
    files = [ProgramFile(path=path, open_name=path.name) for path in extras]
    if not linked_api and not boinc_api:
        return [VersionFolder(files=files, attributes={"api_version": API_VERSION})], True
    main = ProgramFile(path=program, open_name=program.name, main_program=True, copy=False)
    return [VersionFolder(files=[main, *files], attributes={"api_version": linked_api})], False


@command.command()
def add(
    context: typer.Context,
    name: Name,
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A program, a script or a version folder.")],
    platform: Platforms = None,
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
    check_app(_changed(App(name=name), context.params))
    folders, ordinary = _read_program(program, file or [], boinc_api)
    if ordinary and any("windows" in one.lower() for one in platform or ()):
        raise MusterdError(
            "for Windows, add a program built on the BOINC API, or a folder with BOINC's wrapper"
        )
    if checkpoint and not ordinary:
        raise MusterdError("--checkpoint is for ordinary programs: the BOINC API has its own checkpoints")
    _check_progress(context.params, ordinary)
    numbers = [parse_version(text) if (text := version or folder.version) else 0 for folder in folders]

    def store(note: Callable[[str], object]) -> list[list[InputFile]]:
        with progress("Storing", ordinary + sum(len(folder.files) for folder in folders)) as advance:
            programs = ProgramStore(open_files(project), Keys.load(project.keys_folder), advance, note)
            launched = programs.add_ordinary(program, checkpoint) if ordinary else []
            return [launched + [programs.add(one) for one in folder.files] for folder in folders]

    async def register(connection: Connection) -> list[tuple[AppVersion, bool]]:
        async with storing_inputs(connection, time.time()) as names:
            stored = store(names.add)
            async with connection.transaction():
                await lock_catalog(connection)
                app = next((app for app in await load_apps(connection) if app.name == name), App(name=name))
                app = await add_app(connection, _changed(app, context.params))
                added = []
                for folder, files, number in zip(folders, stored, numbers, strict=True):
                    added += await add_versions(
                        connection,
                        app,
                        files,
                        platform or [folder.platform or this_platform()],
                        now=time.time(),
                        version_num=number,
                        plan_class=plan_class or folder.plan_class,
                        checkpoint=checkpoint,
                        **folder.attributes,
                    )
                return added

    for added, new in with_connection(project, register):
        print(f"Added {name} {added.label}." if new else f"{name} {added.label} is there already.")


@command.command("set")
def set_app(
    context: typer.Context,
    name: Name,
    output: Outputs = None,
    optional_output: OptionalOutputs = None,
    no_outputs: Annotated[bool, Option("--no-outputs", help="Its jobs write no files.")] = False,
    max_output: MaxOutput = None,
    title: Title = None,
    hr: Hr = None,
    beta: Beta = None,
    deprecated: Annotated[bool | None, Option(help="Take and send no more jobs of it.")] = None,
    homogeneous_app_version: Homogeneous = None,
    non_cpu_intensive: NonCpuIntensive = None,
    fraction_done_exact: FractionDoneExact = None,
    min_version: MinVersion = None,
) -> None:
    """Change an app. Jobs that are already submitted keep their outputs."""

    async def change(connection: Connection) -> None:
        async with connection.transaction():
            await lock_catalog(connection)
            app = await find_app(connection, name)
            launched = {is_launched(one) for one in await load_versions(connection) if one.app_id == app.id}
            _check_progress(context.params, launched == {True})
            await add_app(connection, _changed(app, context.params))

    in_project(change)
    print(f"Changed {name}.")


@command.command()
def set_version(
    name: Name,
    version: Annotated[str, Argument(metavar="VERSION", help="Such as 1.02.")],
    platform: Annotated[str | None, Option(metavar="P", help="Default: all.")] = None,
    plan_class: Annotated[str | None, Option(metavar="C", help="Default: all.")] = None,
    beta: Beta = None,
    deprecated: Annotated[bool | None, Option(help="Send it no more.")] = None,
    min_client: Annotated[str | None, Option(metavar="X.Y.Z", help="The oldest client, or 0.")] = None,
    max_client: Annotated[str | None, Option(metavar="X.Y.Z", help="The newest client, or 0.")] = None,
) -> None:
    """Change who is sent a version."""
    flags = {
        "beta": beta,
        "deprecated": deprecated,
        "min_client_version": None if min_client is None else parse_client_version(min_client),
        "max_client_version": None if max_client is None else parse_client_version(max_client),
    }
    changes = {field: value for field, value in flags.items() if value is not None}

    async def change(connection: Connection) -> list[AppVersion]:
        async with connection.transaction():
            await lock_catalog(connection)
            app = await find_app(connection, name)
            chosen = [
                one
                for one in await load_versions(connection)
                if (one.app_id, one.version_num) == (app.id, parse_version(version))
                and platform in (None, one.platform)
                and plan_class in (None, one.plan_class)
            ]
            for one in chosen:
                await change_version(connection, replace(one, **changes))
            return chosen

    changed = in_project(change)
    if not changed:
        raise MusterdError(f"{name} has no such version; `musterd app list` shows those it has")
    for one in changed:
        print(f"Changed {name} {one.label}.")


@command.command()
def upgrade() -> None:
    """Give ordinary programs the current launcher, as new versions. It needs the signing key."""
    project = open_project()
    added = with_connection(project, lambda connection: upgrade_launchers(connection, project, time.time()))
    print("\n".join(f"Added {label}." for label in added) or "Every launcher is up to date.")


@command.command("list")
def list_apps(as_json: JsonOption = False) -> None:
    """List the apps and their versions."""

    async def load(connection: Connection) -> list[tuple[App, list[AppVersion]]]:
        versions = await load_versions(connection)
        return [
            (app, [one for one in versions if one.app_id == app.id]) for app in await load_apps(connection)
        ]

    apps = in_project(load)
    if as_json:
        print_json([_describe(app, versions) for app, versions in apps])
        return
    rows = [
        {
            "app": app.name,
            "version": version_text(one.version_num),
            "platform": one.platform,
            "plan class": one.plan_class or None,
            "outputs": ",".join(output.open_name for output in app.outputs) or None,
            "flags": ",".join(flag for flag in _SWITCHES if getattr(app, flag) or getattr(one, flag, False)),
        }
        for app, versions in apps
        for one in versions
    ]
    print_listing(rows, False, empty="No apps yet: add one with `musterd app add`.")


def _describe(app: App, versions: list[AppVersion]) -> dict[str, object]:
    shown = ("platform", "plan_class", "beta", "deprecated", "min_client_version", "max_client_version")
    described = [
        {"version": version_text(one.version_num), "files": [file.open_name for file in one.files]}
        | {field: getattr(one, field) for field in (*shown, "checkpoint")}
        for one in versions
    ]
    outputs = [output.open_name for output in app.outputs]
    return asdict(app) | {"handling": asdict(app.handling), "outputs": outputs, "versions": described}


@command.command()
def sign(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A version folder, or an app's.")],
    key: Annotated[Path, Option(metavar="FILE", help="The project's code_sign_private.")],
) -> None:
    """Write a .sig beside each file. It needs no project, so the key can stay off the server."""
    try:
        private_key = signing.parse_private_key(read_text(key))
    except signing.BadKey as error:
        raise MusterdError(f"{key} is {error}") from None
    files = [file for version in read_version_folders(folder) for file in version.files]
    for file in files:
        with file.path.open("rb") as content:
            md5 = hashlib.file_digest(content, "md5").hexdigest()
        file.signature_path.write_text(signing.sign(private_key, md5))
        print(file.signature_path)
