"""musterd consent"""

import time
from typing import Annotated, Any

import typer

from musterd.accounts.admin import find_user_id
from musterd.accounts.consent import consent_history, record_consent
from musterd.boinc.accounts import clean_name
from musterd.cli.arguments import UserArgument, for_user
from musterd.cli.common import JsonOption, in_project
from musterd.cli.listing import PAGE, AfterOption, LimitOption, print_page
from musterd.db.connections import Connection

command = typer.Typer(help="Record who agrees to be in the statistics export.", no_args_is_help=True)

Source = Annotated[str, typer.Option(metavar="TEXT", help='How they told you, such as "email of 3 May".')]


def _record(user: str, source: str, *, given: bool, hosts: bool) -> int:
    source = clean_name(source, "source")

    async def record(connection: Connection, user_id: int) -> int:
        await record_consent(connection, user_id, given=given, hosts=hosts, source=source, now=time.time())
        return user_id

    return for_user(user, record)


@command.command()
def give(
    user: UserArgument,
    source: Source,
    hosts: Annotated[bool, typer.Option(help="Whether their hosts are published too.")] = True,
) -> None:
    """Record that a user agrees to have their name, credit and hosts published."""
    user_id = _record(user, source, given=True, hosts=hosts)
    print(f"User {user_id} is in the next export, {'with' if hosts else 'without'} their hosts.")


@command.command()
def withdraw(user: UserArgument, source: Source = "the operator") -> None:
    """Take a user and their hosts out of the export, at once."""
    print(f"User {_record(user, source, given=False, hosts=False)} is no longer exported.")


@command.command("list")
def list_records(
    user: Annotated[str | None, typer.Argument(help="Only this email address or id.")] = None,
    terms: Annotated[bool, typer.Option("--terms", help="The answers to the terms of use instead.")] = False,
    after: AfterOption = 0,
    limit: LimitOption = PAGE,
    as_json: JsonOption = False,
) -> None:
    """List every consent and withdrawal, oldest first. A user's last one counts."""

    async def read(connection: Connection) -> list[dict[str, Any]]:
        user_id = None if user is None else await find_user_id(connection, user)
        return await consent_history(connection, user_id, after=after, limit=limit, terms=terms)

    print_page(in_project(read), as_json, limit, time_column="recorded_at")
