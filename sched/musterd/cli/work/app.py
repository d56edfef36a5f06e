"""musterd app"""

import hashlib
import time
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict, replace
from typer import Argument, Option

from musterd.apps.catalog import add_app, change_version, find_app, load_apps, load_versions, lock_catalog
from musterd.apps.key_rotation import read_private_key
from musterd.apps.launcher_upgrade import upgrade_launchers
from musterd.boinc import signing
from musterd.boinc.version_folders import read_version_folders
from musterd.cli.common import (
    JsonOption,
    in_project,
    open_project,
    print_json,
    print_listing,
    with_connection,
)
from musterd.cli.work import app_add, app_results, app_try
from musterd.cli.work.app_options import (
    SWITCHES,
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
from musterd.model.apps import App, AppVersion, parse_version, version_text
from musterd.model.submission import VersionedApp
from musterd.model.version_numbers import parse_client_version
from musterd.retention.delete import delete_app

command = typer.Typer(help="Add, change and list apps.", no_args_is_help=True, rich_markup_mode=None)
command.command("results")(app_results.results)
command.command("add")(app_add.add)
command.command("try")(app_try.try_app)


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
            app = await add_app(connection, changed_app(app, context.params))
            if output or optional_output:
                VersionedApp(app, await load_versions(connection)).sent_outputs(app.outputs)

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
    done = with_connection(project, lambda connection: upgrade_launchers(connection, project, time.time()))
    for label in done.added:
        print(f"Added {label}.")
    if done.problems:
        raise MusterdError("; ".join(done.problems))
    if not done.added:
        print("Every launcher is up to date.")


@command.command()
def delete(
    name: Name,
    with_batches: Annotated[
        bool, Option("--with-batches", help="Delete all its jobs too, fetched or not.")
    ] = False,
) -> None:
    """Delete an app with its versions. It cannot be undone."""
    jobs = in_project(delete_app, name, time.time(), with_batches=with_batches)
    print(f"Deleted {name} and {jobs:,} job{'s' * (jobs != 1)}." if jobs else f"Deleted {name}.")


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
            "version": one and version_text(one.version_num),
            "platform": one and one.platform,
            "plan class": one and (one.plan_class or None),
            "outputs": ",".join(output.open_name for output in app.outputs) or None,
            "flags": ",".join(flag for flag in SWITCHES if getattr(app, flag) or getattr(one, flag, False)),
        }
        for app, versions in apps
        for one in versions or (None,)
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
    private_key = read_private_key(key)
    files = [file for version in read_version_folders(folder) for file in version.files]
    for file in files:
        with file.path.open("rb") as content:
            md5 = hashlib.file_digest(content, "md5").hexdigest()
        file.signature_path.write_text(signing.sign(private_key, md5))
        print(file.signature_path)
