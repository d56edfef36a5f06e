"""musterd team"""

from typing import Annotated, Any

import typer

from musterd.accounts.admin import find_user_id
from musterd.accounts.teams import TeamDetails, edit_team, list_teams, set_founder, team_named
from musterd.cli.common import JsonOption, in_project
from musterd.cli.listing import PAGE, AfterOption, LimitOption, print_page
from musterd.db.connections import Connection
from musterd.errors import MusterdError

command = typer.Typer(help="See and edit volunteers' teams.", no_args_is_help=True)


@command.command("list")
def list_all(after: AfterOption = 0, limit: LimitOption = PAGE, as_json: JsonOption = False) -> None:
    """List teams."""
    print_page(in_project(list_teams, after=after, limit=limit), as_json, limit)


@command.command("set")
def change(
    team: Annotated[str, typer.Argument(help="Its name.")],
    name: Annotated[str | None, typer.Option(help="A new name.")] = None,
    description: Annotated[str | None, typer.Option(help="Plain text.")] = None,
    url: Annotated[str | None, typer.Option(help="Its own web site.")] = None,
    founder: Annotated[str | None, typer.Option(metavar="USER", help="Who may edit it.")] = None,
    joinable: Annotated[bool | None, typer.Option("--open/--closed", help="Whether anyone may join.")] = None,
) -> None:
    """Change a team."""
    given = {"name": name, "description": description, "url": url, "joinable": joinable}

    async def edit(connection: Connection) -> None:
        if not (row := await team_named(connection, team)):
            raise MusterdError(f"there is no team {team!r}; `musterd team list` shows them")
        values: dict[str, Any] = {key: row[key] for key in TeamDetails.__struct_fields__}
        values |= {key: value for key, value in given.items() if value is not None}
        async with connection.transaction():
            await edit_team(connection, row["id"], TeamDetails(**values))
            if founder is not None:
                await set_founder(connection, row["id"], await find_user_id(connection, founder))

    in_project(edit)
