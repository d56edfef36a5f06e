"""musterd wait"""

from contextlib import ExitStack
from typing import Annotated

import typer
from msgspec.structs import asdict

from musterd.cli.access import open_access
from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, print_json, progress
from musterd.client.waiting import watch_counts
from musterd.model.routes import BatchRequest
from musterd.settings.units import parse_duration

TIMED_OUT = 124  # as timeout(1)


def command(
    batch: BatchOption = None,
    owner: OwnerOption = None,
    timeout: Annotated[str | None, typer.Option(metavar="SECONDS", help="Give up after this long.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Wait until jobs have ended. Exits with 0 if all are done, 1 if not, and 124 if time ran out."""
    seconds = None if timeout is None else parse_duration(timeout)
    with open_access() as access, ExitStack() as bar:
        total = shown = -1
        for counts in watch_counts(access, BatchRequest(batch=batch, owner=owner), seconds):
            ended = counts.done + counts.failed + counts.cancelled
            if total != (total := ended + counts.waiting + counts.running):
                bar.close()
                advance, shown = bar.enter_context(progress("Waiting", total)), 0
            advance(ended - shown)
            shown = ended
    if as_json:
        print_json(counts)
    else:
        print("Jobs:", ", ".join(f"{count:,} {state}" for state, count in asdict(counts).items()))
    if counts.waiting or counts.running:
        raise typer.Exit(TIMED_OUT)
    if counts.failed or counts.cancelled:
        raise typer.Exit(1)
