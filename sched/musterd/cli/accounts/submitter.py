"""`musterd submitter`: the accounts whose keys science portals submit with."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from musterd.accounts.submitters import add_submitter, default_owner, list_submitters, remove_submitter
from musterd.apps.catalog import find_app
from musterd.cli.arguments import UserArgument, for_user
from musterd.cli.common import JsonOption, in_project, print_listing
from musterd.db.connections import Connection

command = typer.Typer(help="Let accounts submit through BOINC's remote calls.", no_args_is_help=True)


@command.command()
def add(
    user: UserArgument,
    owner: Annotated[str, typer.Option(metavar="O", help="The owner of its jobs. Default: user_ID.")] = "",
    app: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeat it. Default: all apps.")
    ] = None,
    own_hosts: Annotated[
        bool, typer.Option("--own-hosts", help="Its jobs run only on its own hosts.")
    ] = False,
) -> None:
    """Let an account's key submit jobs, or replace the terms on which it does."""

    async def allow(connection: Connection, user_id: int) -> str:
        for name in app or ():
            await find_app(connection, name)
        await add_submitter(
            connection, user_id, chosen := owner or default_owner(user_id), app or None, own_hosts
        )
        return f"User {user_id} may submit as {chosen}."

    print(for_user(user, allow))


@command.command("list")
def list_all(as_json: JsonOption = False) -> None:
    """List the accounts that may submit."""
    rows = [asdict(submitter) for submitter in in_project(list_submitters)]
    for row in () if as_json else rows:
        row["apps"] = "all" if row["apps"] is None else ",".join(row["apps"])
    print_listing(rows, as_json, empty="No submitters: allow an account with `musterd submitter add USER`.")


@command.command()
def remove(user: UserArgument) -> None:
    """Stop an account from submitting and from reading results. Its jobs stay."""
    for_user(user, remove_submitter)
    print(f"{user} may no longer submit.")
