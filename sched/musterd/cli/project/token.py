"""musterd token"""

import time
from typing import Annotated

import typer
from msgspec.structs import asdict

from musterd.accounts.api_tokens import add_token, list_tokens, revoke_token
from musterd.cli.common import JsonOption, in_project, print_listing

command = typer.Typer(help="Manage the HTTP API's tokens.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The token's name.")]


@command.command()
def add(
    name: Name,
    owner: Annotated[
        str | None, typer.Option(metavar="O", help="Limit it to this owner's jobs; see `owner set`.")
    ] = None,
) -> None:
    """Print a new token, an operator's unless --owner is given. It is not shown again."""
    print(in_project(add_token, name, owner, time.time()))


@command.command("list")
def list_all(as_json: JsonOption = False) -> None:
    """List the tokens. One without an owner is an operator's."""
    rows = [asdict(token) for token in in_project(list_tokens)]
    for row in () if as_json else rows:
        row["created_at"] = time.strftime("%Y-%m-%d", time.localtime(row["created_at"]))
    print_listing(rows, as_json, empty="No tokens: make one with `musterd token add NAME`.")


@command.command()
def revoke(name: Name) -> None:
    """Make a token useless at once."""
    in_project(revoke_token, name)
    print(f"Revoked {name}.")
