"""musterd preferences"""

import time
from pathlib import Path
from typing import Annotated

import typer

from musterd.accounts import admin
from musterd.boinc.preferences import MAX_PREFERENCES, checked_venue
from musterd.boinc.preferences_file import read_preferences
from musterd.cli.arguments import UserArgument, for_user
from musterd.cli.common import printable

command = typer.Typer(help="See and set a user's preferences.", no_args_is_help=True)


@command.command("set")
def set_from_file(
    user: UserArgument,
    file: Annotated[Path, typer.Argument(help="XML: <project_preferences> or <global_preferences>.")],
) -> None:
    """Replace a user's project or global preferences. Hosts get them with their next request."""
    with file.open("rb") as opened:
        kind, xml = read_preferences(opened.read(4 * MAX_PREFERENCES + 1), str(file), time.time())
    for_user(user, admin.save_preferences, kind, xml)


@command.command()
def show(
    user: UserArgument,
    account_wide: Annotated[bool, typer.Option("--global", help="The global preferences instead.")] = False,
) -> None:
    """Print a user's project preferences, in the form that `set` takes."""
    kind: admin.PreferenceKind = "global" if account_wide else "project"
    lines = map(printable, for_user(user, admin.load_preferences, kind).splitlines())
    print(f"<{kind}_preferences>", *lines, f"</{kind}_preferences>", sep="\n")


@command.command()
def venue(user: UserArgument, name: Annotated[str, typer.Argument(help='A venue, or "" for none.')]) -> None:
    """Choose the venue that a user's new hosts start with."""
    for_user(user, admin.set_user_venue, checked_venue(name))
