"""musterd trickle"""

import time
from typing import Annotated

import typer

from musterd.accounts.trickles import delete_trickles, received_trickles, send_trickle
from musterd.cli.common import JsonOption, in_project
from musterd.cli.listing import MAX_ID, PAGE, AfterOption, LimitOption, print_page

command = typer.Typer(help="Exchange messages with running tasks.", no_args_is_help=True)


@command.command()
def send(
    task: Annotated[str, typer.Argument(help="Its name.")],
    text: Annotated[str, typer.Argument(help="The message.")],
) -> None:
    """Send a message to a running task, with its host's next request. It is delivered at most once."""
    host = in_project(send_trickle, task, text, time.time())
    print(f"The message waits for host {host}.")


@command.command("list")
def list_received(
    variety: Annotated[str | None, typer.Option(help="Only messages of this variety.")] = None,
    after: AfterOption = 0,
    limit: LimitOption = PAGE,
    as_json: JsonOption = False,
) -> None:
    """List the messages that tasks have sent."""
    rows = in_project(received_trickles, variety=variety, after=after, limit=limit)
    print_page(rows, as_json, limit, time_column="written")


@command.command()
def delete(
    ids: Annotated[list[int], typer.Argument(metavar="ID...", min=1, max=MAX_ID, help="Their ids.")],
) -> None:
    """Delete received messages that have been dealt with."""
    deleted = in_project(delete_trickles, ids)
    print(f"Deleted {deleted} of {len(set(ids))}.")
