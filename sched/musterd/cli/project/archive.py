"""musterd archive"""

import asyncio
import sys
import time
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from musterd.archive import files, retrieval, status
from musterd.archive.durability import DEFAULT_DURABILITY
from musterd.archive.status import FileStatus, Health
from musterd.archive.stripes import StoredStripe
from musterd.cli import common
from musterd.cli.common import JsonOption, in_project, open_project, printable, with_connection
from musterd.cli.listing import moment
from musterd.cli.waiting import (
    POLL_SECONDS,
    DestArgument,
    OverwriteOption,
    TimeoutOption,
    deadline_of,
    new_file,
)
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.project.folder import Project

command = typer.Typer(help="Keep files on volunteers' disks.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The name under which the file is archived.")]
WaitOption = Annotated[bool, typer.Option("--wait", help="Wait until the hosts make the file durable.")]

_COLUMNS = ("name", "state", "recoverable", "margin", "on_hosts", "needed", "chunks", "server_copy")


@command.command()
def put(
    file: Annotated[Path, typer.Argument(help="The file to archive. It stays where it is.")],
    name: Annotated[str | None, typer.Option(help="Archive it under this name, not its own.")] = None,
    durability: Annotated[float, typer.Option(help="The chance that it lasts a year.")] = DEFAULT_DURABILITY,
    drop: Annotated[bool, typer.Option("--drop", help="Drop the server's copy once it is durable.")] = False,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Encrypt a file and spread it over hosts."""
    project, nbytes, name = open_project(), file.stat().st_size, file.name if name is None else name
    if not file.is_file():
        raise MusterdError(f"{file} is not a plain file; pack a folder with tar first")

    async def add(connection: Connection) -> None:
        now = time.time()
        code = await files.plan_file(connection, project.settings, name, nbytes, durability, now)
        with common.progress("Encrypting", nbytes) as advance:
            await files.add_file(
                connection,
                open_files(project),
                file,
                name,
                code,
                durability=durability,
                drop=drop,
                now=now,
                progress=advance,
            )
        print(
            f"Archived {printable(name)}. It goes to {code.chunks} users' hosts, any {code.needed} of which "
            f"give it back, and takes {code.overhead:.2f} times its size there."
        )

    with_connection(project, add)
    if wait:
        _wait_until_durable(project, name, timeout)


@command.command()
def drop(name: NameArgument, wait: WaitOption = False, timeout: TimeoutOption = None) -> None:
    """Drop the server's copy of a file, as soon as the hosts make it durable."""
    in_project(files.drop_server_copy, name)
    print("The server's copy goes once the file is durable; `musterd archive status` shows when.")
    if wait:
        _wait_until_durable(open_project(), name, timeout)


def _wait_until_durable(project: Project, name: str, timeout: float | None) -> None:
    async def watch(connection: Connection) -> None:
        deadline, shown = deadline_of(timeout), 0
        total = (await files.find_file(connection, name))["repair_at"] + 1
        with common.progress("Chunks on hosts", total) as advance:
            while True:
                [found] = await _statuses(connection, project, name)
                advance(found.on_hosts - shown)
                shown = found.on_hosts
                if found.state == Health.DURABLE and found.server_copy != "until durable":
                    return
                if found.state == Health.LOST or time.monotonic() > deadline:
                    raise MusterdError(
                        f"{name} is {found.state}: hosts have {shown} chunks of the {total} needed"
                    )
                await asyncio.sleep(POLL_SECONDS)

    with_connection(project, watch)
    print("The file is durable.")


async def _statuses(connection: Connection, project: Project, name: str | None) -> list[FileStatus]:
    rows = await status.list_files(connection) if name is None else [await files.find_file(connection, name)]
    return [await status.file_status(connection, row, project.settings.archive, time.time()) for row in rows]


@command.command("list")
def list_files(as_json: JsonOption = False) -> None:
    """List the archived files."""
    rows = [
        {key: row[key] for key in ("name", "nbytes", "sha256")}
        | {"archived": row["created_at"] if as_json else moment(row["created_at"])}
        for row in in_project(status.list_files)
    ]
    common.print_listing(rows, as_json, empty="No file is archived.")


@command.command("status")
def show_status(
    name: Annotated[str | None, typer.Argument(help="Only this file.")] = None, as_json: JsonOption = False
) -> None:
    """Show whether each file can be recovered, and with what margin. Exits with 1 if one cannot."""
    project = open_project()
    found = with_connection(project, lambda connection: _statuses(connection, project, name))
    rows = [msgspec.structs.asdict(each) for each in found]
    shown = rows if as_json else [{column: row[column] for column in _COLUMNS} for row in rows]
    common.print_listing(shown, as_json, empty="No file is archived.")
    if not all(each.recoverable for each in found):
        raise typer.Exit(1)


@command.command()
def get(
    name: NameArgument,
    dest: DestArgument,
    overwrite: OverwriteOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Get a file back. If this is stopped, the server goes on gathering it for a week."""
    project, deadline, told = open_project(), deadline_of(timeout), set()

    async def pause(stripe: StoredStripe) -> None:
        state = stripe.state
        if time.monotonic() > deadline:
            raise MusterdError(
                f"stripe {stripe.position} of {name} has {len(state.on_server)} of the "
                f"{state.code.needed} chunks that it needs; the server goes on gathering, so try again later"
            )
        doubt = " Too few are sound, so it needs some that are silent or distrusted." * (state.margin < 0)
        if doubt not in told:
            told.add(doubt)
            print(f"Waiting for hosts to call the server and send their chunks.{doubt}", file=sys.stderr)
        await asyncio.sleep(POLL_SECONDS)

    async def fetch(connection: Connection) -> None:
        nbytes = (await files.find_file(connection, name))["nbytes"]
        with new_file(dest, name, overwrite) as target, common.progress("Retrieving", nbytes) as advance:
            store, settings = open_files(project), project.settings.archive
            await retrieval.retrieve(connection, store, settings, name, target, time.time, pause, advance)

    with_connection(project, fetch)


@command.command()
def delete(
    name: NameArgument, yes: Annotated[bool, typer.Option("--yes", help="It cannot be undone.")] = False
) -> None:
    """Delete a file from the server and from hosts."""
    if not yes:
        in_project(files.find_file, name)
        raise MusterdError(f"deleting {name} cannot be undone; add --yes to go ahead")
    hosts = in_project(files.delete_file, name, time.time())
    print(f"Deleted {printable(name)}. Hosts that delete their chunks when they next call: {hosts:,}.")
