"""musterd preferences"""

import time
from pathlib import Path
from typing import Annotated

import typer

from musterd.accounts import admin
from musterd.boinc.preferences import MAX_PREFERENCES, checked_venue
from musterd.boinc.preferences_file import read_preferences
from musterd.cli.common import open_project, printable, with_connection
from musterd.db.connections import Connection

command = typer.Typer(help="See and set a user's preferences.", no_args_is_help=True)

UserArgument = Annotated[str, typer.Argument(help="An email address or an id.")]


@command.command("set")
def set_from_file(
    user: UserArgument,
    file: Annotated[Path, typer.Argument(help="XML: <project_preferences> or <global_preferences>.")],
) -> None:
    """Replace a user's project or global preferences. Hosts get them with their next request."""
    with file.open("rb") as opened:
        kind, xml = read_preferences(opened.read(4 * MAX_PREFERENCES + 1), str(file), time.time())

    async def save(connection: Connection) -> None:
        await admin.save_preferences(connection, await admin.find_user_id(connection, user), kind, xml)

    with_connection(open_project(), save)


@command.command()
def show(
    user: UserArgument,
    account_wide: Annotated[bool, typer.Option("--global", help="The global preferences instead.")] = False,
) -> None:
    """Print a user's project preferences, in the form that `set` takes."""
    kind: admin.PreferenceKind = "global" if account_wide else "project"

    async def load(connection: Connection) -> str:
        return await admin.load_preferences(connection, await admin.find_user_id(connection, user), kind)

    lines = map(printable, with_connection(open_project(), load).splitlines())
    print(f"<{kind}_preferences>", *lines, f"</{kind}_preferences>", sep="\n")


@command.command()
def venue(user: UserArgument, name: Annotated[str, typer.Argument(help='A venue, or "" for none.')]) -> None:
    """Choose the venue that a user's new hosts start with."""
    chosen = checked_venue(name)

    async def save(connection: Connection) -> None:
        await admin.set_user_venue(connection, await admin.find_user_id(connection, user), chosen)

    with_connection(open_project(), save)
