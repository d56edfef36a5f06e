"""Options and output of the listings that go by id, a page at a time."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from musterd.cli.common import print_listing

MAX_ID = 2**63 - 1
PAGE = 1000

AfterOption = Annotated[int, typer.Option(metavar="ID", min=0, max=MAX_ID, help="Start after this id.")]
LimitOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="The most rows to print.")]


def print_page(rows: Sequence[dict[str, Any]], as_json: bool, limit: int, *, time_column: str = "") -> None:
    """JSON keeps a time as Unix seconds; the table spells it out."""
    if time_column and not as_json:
        rows = [row | {time_column: moment(row[time_column])} for row in rows]
    print_listing(rows, as_json)
    if len(rows) == limit:
        print(f"There may be more: go on with --after {rows[-1]['id']}", file=sys.stderr)


def moment(seconds: float | None) -> str | None:
    if seconds is None or not 0 < seconds < 2**37:
        return None
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
