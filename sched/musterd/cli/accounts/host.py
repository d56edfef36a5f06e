"""musterd host"""

import time
from enum import StrEnum
from typing import Annotated, Any

import typer

from musterd.accounts import admin, bans
from musterd.accounts.revoke_credit import revoke_host_credit
from musterd.boinc.preferences import checked_venue
from musterd.cli import host_files
from musterd.cli.arguments import HostArgument
from musterd.cli.common import JsonOption, in_project, open_project, printable, with_connection
from musterd.cli.listing import PAGE, AfterOption, LimitOption, print_page
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.results.recheck import recheck_host
from musterd.results.release_tasks import release_tasks
from musterd.results.trust import list_unchecked

command = typer.Typer(help="See and manage volunteers' computers.", no_args_is_help=True)
command.add_typer(host_files.commands)


class LogKind(StrEnum):
    JOB = "job"
    TIME_STATS = "time_stats"


@command.command("list")
def list_hosts(
    user: Annotated[str | None, typer.Option(help="Only this user's: an email address or an id.")] = None,
    after: AfterOption = 0,
    limit: LimitOption = PAGE,
    as_json: JsonOption = False,
) -> None:
    """List hosts."""

    async def read(connection: Connection) -> list[dict[str, Any]]:
        user_id = None if user is None else await admin.find_user_id(connection, user)
        return await admin.list_hosts(connection, user_id=user_id, after=after, limit=limit)

    print_page(in_project(read), as_json, limit, time_column="seen")


@command.command()
def ban(host: HostArgument) -> None:
    """Refuse a host's requests, its reports included, and give its tasks to others."""
    freed = in_project(bans.ban_host, host, time.time())
    print(f"Banned host {host}. Tasks freed: {freed}.")


@command.command()
def unban(host: HostArgument) -> None:
    """Serve a banned host again."""
    if user := in_project(bans.unban_host, host):
        print(f"Its user is still banned; `musterd user unban {user}` lifts that.")


@command.command()
def release(host: HostArgument) -> None:
    """Give a host's tasks to others now, as if their deadline had passed."""

    async def free(connection: Connection) -> int:
        await admin.require_host(connection, host)
        return await release_tasks(connection, [host], time.time())

    print(f"Tasks freed: {in_project(free)}.")


@command.command()
def revoke_credit(
    host: HostArgument, yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False
) -> None:
    """Take all of a host's credit from it, its user and their team."""
    if not yes:
        raise MusterdError(f"revoking the credit of host {host} cannot be undone; add --yes to go ahead")
    lost = in_project(revoke_host_credit, host, time.time())
    print(f"Revoked {lost:,.2f} credit.")


@command.command()
def unchecked(
    host: HostArgument, after: AfterOption = 0, limit: LimitOption = PAGE, as_json: JsonOption = False
) -> None:
    """List the jobs of the last 7 days that a host settled alone, on the trust that it had earned."""

    async def read(connection: Connection) -> list[dict[str, Any]]:
        await admin.require_host(connection, host)
        return await list_unchecked(connection, host, time.time(), after=after, limit=limit)

    print_page(in_project(read), as_json, limit, time_column="ended")


@command.command()
def recheck(host: HostArgument) -> None:
    """Run a host's unchecked jobs again, each as NAME.retry."""
    project = open_project()

    async def run_again(connection: Connection) -> int:
        await admin.require_host(connection, host)
        return sum(
            batch.jobs for batch in await recheck_host(connection, open_files(project), host, time.time())
        )

    count = with_connection(project, run_again)
    print(f"Submitted {count:,} job{'s' * (count != 1)} again, each as NAME.retry.")


@command.command()
def venue(host: HostArgument, name: Annotated[str, typer.Argument(help='A venue, or "" for none.')]) -> None:
    """Choose which block of its user's preferences a host follows."""
    in_project(admin.set_host_venue, host, checked_venue(name))


@command.command()
def merge(old: HostArgument, new: HostArgument) -> None:
    """Fold one record of a computer into another of the same user."""
    in_project(admin.merge_hosts, old, new)


@command.command()
def log(host: HostArgument, kind: Annotated[LogKind, typer.Argument(help="Which log.")]) -> None:
    """Print the latest part of a log that a host sent."""
    lines = in_project(admin.load_host_log, host, kind)
    if lines is None:
        raise MusterdError(f"host {host} has sent no {kind} log; the setting request_{kind}_log asks for it")
    for line in lines.strip().splitlines():
        print(printable(line))
