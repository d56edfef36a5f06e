"""The commands of `musterd host` that move files."""

import asyncio
import re
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from musterd.cli import common
from musterd.cli.arguments import HostArgument
from musterd.cli.common import JsonOption, in_project, open_project, with_connection
from musterd.cli.listing import MAX_ID, PAGE, AfterOption, LimitOption, moment, print_page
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
from musterd.files.local_inputs import local_inputs
from musterd.files.open import open_files
from musterd.files.small_inputs import add_upload
from musterd.host_files import requests
from musterd.host_files.transfers import list_transfers, read_transfers
from musterd.model.small_inputs import SmallInput
from musterd.model.transfers import MAX_HOSTS, HostFiles, Kind, State

commands = typer.Typer()

HostsArgument = Annotated[
    str,
    typer.Argument(help=f"Ids, as in 3,7-9; or `all` that called in the last {requests.ACTIVE_DAYS} days."),
]
NameArgument = Annotated[
    str, typer.Argument(help="The file's name on the host, or the name that it was put under.")
]
WaitOption = Annotated[bool, typer.Option("--wait", help="Wait for the hosts.")]

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


async def _hosts(connection: Connection, text: str) -> list[int]:
    if text.strip().lower() == "all":
        if not (hosts := await requests.active_hosts(connection, time.time())):
            raise MusterdError(f"no host has called in the last {requests.ACTIVE_DAYS} days")
        return hosts
    hosts = []
    for part in text.replace(",", " ").split() or [text]:
        if not (match := _RANGE.fullmatch(part)) or int(match[2] or match[1]) < int(match[1]):
            raise MusterdError(f"{part[:40]!r} names no hosts; write ids as in 3,7-9, or `all`")
        hosts += range(int(match[1]), int(match[2] or match[1]) + 1)[: MAX_HOSTS + 1 - len(hosts)]
    return hosts


async def _wait(connection: Connection, ids: list[int], timeout: float | None) -> None:
    """Raises unless all of the transfers are done."""
    deadline, failed, total = deadline_of(timeout), [], len(ids)
    with common.progress("Waiting for hosts", total) as advance:
        while True:
            found = await read_transfers(connection, ids)
            failed += [each for each in found if each.state in (State.FAILED, State.CANCELLED)]
            ids = [each.id for each in found if each.ended_at is None]
            advance(len(found) - len(ids))
            if not ids:
                break
            if time.monotonic() > deadline:
                raise MusterdError(
                    f"transfer {ids[0]} is not done yet, and goes on; see `musterd host transfers`"
                )
            await asyncio.sleep(POLL_SECONDS)
    if failed:
        others = f"; {len(failed):,} of {total:,} failed, see `musterd host transfers`" * (total > 1)
        raise MusterdError(
            f"host {failed[0].host}: {failed[0].reason or 'the transfer was cancelled'}{others}"
        )


async def _follow(connection: Connection, ids: list[int], wait: bool, timeout: float | None) -> None:
    if wait:
        await _wait(connection, ids, timeout)
        print("Done.")
    else:
        subject = f"Transfer {ids[0]} starts" if len(ids) == 1 else f"{len(ids):,} transfers each start"
        print(f"{subject} with the host's next call; see `musterd host transfers`.")


@commands.command()
def files(
    host: HostArgument, wait: WaitOption = False, timeout: TimeoutOption = None, as_json: JsonOption = False
) -> None:
    """List a host's sticky files, as of its last call."""

    async def read(connection: Connection) -> HostFiles:
        deadline = deadline_of(timeout)
        while not (found := await requests.list_files(connection, host, time.time())).listed_at and wait:
            if time.monotonic() > deadline:
                raise MusterdError(f"host {host} has not called yet; ask again later")
            await asyncio.sleep(POLL_SECONDS)
        return found

    found = in_project(read)
    if as_json:
        common.print_json(found)
    elif found.listed_at is None:
        print(f"Host {host} lists its files with its next call. Ask again then, or add --wait.")
    else:
        common.print_listing([asdict(file) for file in found.files], False)
        print(f"As of {moment(found.listed_at)}.", file=sys.stderr)


@commands.command()
def put(
    hosts: HostsArgument,
    file: Annotated[Path, typer.Argument(help="The file to send.")],
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Send a file to hosts, which keep it. Jobs that have it as an input need not download it."""
    project = open_project()

    async def send(connection: Connection) -> None:
        ids, now = await _hosts(connection, hosts), time.time()
        await requests.check_hosts(connection, ids)
        async with local_inputs(connection, open_files(project), now) as inputs, connection.transaction():
            stored = await asyncio.to_thread(inputs.add, str(file))
            if isinstance(stored, SmallInput):
                await add_upload(connection, stored, now)
            ids = await requests.put_file(connection, ids, stored, now)
        await _follow(connection, ids, wait, timeout)

    with_connection(project, send)


@commands.command()
def get(
    host: HostArgument,
    name: NameArgument,
    dest: DestArgument,
    overwrite: OverwriteOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Fetch a sticky file from a host, which keeps its copy. If this is stopped, run it again to go on."""
    project = open_project()

    async def fetch(connection: Connection) -> None:
        with new_file(dest, name, overwrite) as target:
            ids = await requests.ask_for_file(connection, Kind.GET, [host], name, time.time(), reuse=True)
            print(f"Transfer {ids[0]} needs a call from host {host}.", file=sys.stderr)
            await _wait(connection, ids, timeout)
            key, nbytes = await requests.fetched_file(connection, ids[0])
            store = open_files(project)
            if not store.stat(key):  # as after a restore
                await requests.forget_file(connection, ids[0])
                raise MusterdError(f"the file of transfer {ids[0]} is no longer stored; run this again")
            await asyncio.to_thread(target.writelines, store.chunks(key, nbytes))
        await requests.forget_file(connection, ids[0])

    with_connection(project, fetch)


@commands.command()
def delete_file(
    hosts: HostsArgument, name: NameArgument, wait: WaitOption = False, timeout: TimeoutOption = None
) -> None:
    """Delete a sticky file from hosts. It goes once no task there needs it."""

    async def delete(connection: Connection) -> None:
        ids = await _hosts(connection, hosts)
        ids = await requests.ask_for_file(connection, Kind.DELETE, ids, name, time.time())
        await _follow(connection, ids, wait, timeout)

    in_project(delete)


@commands.command()
def transfers(
    host: Annotated[int | None, typer.Argument(min=1, max=MAX_ID, help="Only this host's.")] = None,
    after: AfterOption = 0,
    limit: LimitOption = PAGE,
    as_json: JsonOption = False,
) -> None:
    """List transfers and their states. For one host, the archive's are included."""
    rows = [asdict(each) for each in in_project(list_transfers, host, after, limit)]
    for row in () if as_json else rows:
        del row["ended_at"]
    print_page(rows, as_json, limit, time_column="created_at")


@commands.command()
def cancel_transfer(transfer: Annotated[int, typer.Argument(min=1, max=MAX_ID, help="Its id.")]) -> None:
    """Cancel a transfer, unless it has ended."""
    print(f"Transfer {transfer} is {in_project(requests.cancel_transfer, transfer, time.time()).state}.")
