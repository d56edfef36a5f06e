"""What the commands share: the project, the event loop, progress bars and output."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, TypeVar

import msgspec
import typer

from musterd.errors import MusterdError
from musterd.printable import printable as printable
from musterd.project.folder import SETTINGS_FILE, Project
from musterd.settings import Settings
from musterd.settings.loader import load_settings

if TYPE_CHECKING:
    from musterd.db.connections import Connection

P = ParamSpec("P")
T = TypeVar("T")

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]

_project_folder = Path()
_server_url: str | None = None


def choose_project(folder: Path, server: str | None = None) -> None:
    global _project_folder, _server_url
    _project_folder, _server_url = folder, server


def server_url() -> str | None:
    """The address that `--server` names."""
    return _server_url


def project_folder() -> Path:
    """The folder that `-C` names, or the current one."""
    return _project_folder


def open_project(overrides: Iterable[str] | None = None) -> Project:
    return Project.open(_project_folder, overrides or ())


def settings_or_defaults(overrides: Iterable[str]) -> Settings:
    """For commands that need no project, but follow its settings where there is one."""
    path = _project_folder / SETTINGS_FILE
    return load_settings(path if path.exists() else None, overrides)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a command's asynchronous part. Ctrl-C cancels it."""
    import uvloop

    with database_errors():
        return uvloop.run(work)


@contextmanager
def database_errors() -> Iterator[None]:
    """Turns those that a user can do something about into a `MusterdError`."""
    import asyncpg

    try:
        yield
    except (
        asyncpg.PostgresConnectionError,
        asyncpg.OperatorInterventionError,
        asyncpg.InsufficientResourcesError,
    ) as error:
        raise MusterdError(f"the database failed: {error.args[0]}") from error
    except asyncpg.DataError as error:
        if isinstance(cause := error.__cause__, UnicodeEncodeError):
            raise MusterdError(f"{cause.object[:100]!r} is not UTF-8 text") from None
        raise


def with_connection(project: Project, work: "Callable[[Connection], Awaitable[T]]") -> T:
    from musterd.db.connections import connect

    async def connected() -> T:
        async with connect(project) as connection:
            return await work(connection)

    return run(connected())


def in_project(
    work: "Callable[Concatenate[Connection, P], Awaitable[T]]", /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Calls `work` with a connection to the project's database, then the arguments."""
    return with_connection(open_project(), lambda connection: work(connection, *args, **kwargs))


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yields `advance(amount)`. The bar is drawn on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, one line a row and never cut, so that grep and awk work. Numbers go to the right."""
    values = list(rows)
    lines = [list(headings), *([_cell(value) for value in row] for row in values)]
    for index in range(len(headings)):
        width = max(len(line[index]) for line in lines)
        numeric = any(isinstance(row[index], int | float) for row in values)
        for line in lines:
            line[index] = line[index].rjust(width) if numeric else line[index].ljust(width)
    for line in lines:
        print("  ".join(line).rstrip())


def print_listing(rows: Sequence[Mapping[str, object]], as_json: bool, *, empty: str = "None.") -> None:
    """A JSON array, or a table headed by the rows' keys."""
    if as_json:
        print_json([dict(row) for row in rows])
    elif rows:
        print_table(list(rows[0].keys()), (list(row.values()) for row in rows))
    else:
        print(empty, file=sys.stderr)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(f"{value:.6g}" if isinstance(value, float) else str(value))
