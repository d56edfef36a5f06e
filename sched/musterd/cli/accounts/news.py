"""musterd news"""

import time
from pathlib import Path
from typing import Annotated

import typer

from musterd.cli.common import JsonOption, in_project
from musterd.cli.listing import MAX_ID, PAGE, AfterOption, LimitOption, print_page
from musterd.community.news import add_news, list_news, remove_news
from musterd.errors import MusterdError
from musterd.text_files import read_text

command = typer.Typer(help="Post news to the home page and to clients' notices.", no_args_is_help=True)


@command.command()
def add(
    title: Annotated[str, typer.Argument(help="One line.")],
    text: Annotated[str | None, typer.Argument(help="In Markdown.")] = None,
    file: Annotated[Path | None, typer.Option(help="Read the text from this file instead.")] = None,
) -> None:
    """Post a notice. The home page shows it within seconds, and clients within a day."""
    if (text is None) == (file is None):
        raise MusterdError("give the text either after the title or with --file")
    item = in_project(add_news, title, read_text(file) if file else text or "", time.time())
    print(f"Posted news item {item}.")


@command.command("list")
def list_items(after: AfterOption = 0, limit: LimitOption = PAGE, as_json: JsonOption = False) -> None:
    """List the news."""
    print_page(in_project(list_news, after=after, limit=limit), as_json, limit, time_column="posted_at")


@command.command()
def remove(item: Annotated[int, typer.Argument(min=1, max=MAX_ID, help="Its id.")]) -> None:
    """Take an item off the pages and the feed."""
    in_project(remove_news, item)
