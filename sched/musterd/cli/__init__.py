"""The command line: one thin module per command.

A module in a folder here that defines `command`, a function or a `typer.Typer`, is the command of that name.
"""

import importlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from musterd.cli import common
from musterd.errors import MusterdError

REMOTE_COMMANDS = (
    "submit",
    "create-work",
    "status",
    "jobs",
    "wait",
    "fetch",
    "cancel",
    "hold",
    "release",
    "retry",
    "priority",
    "delete",
)


class _Commands(Mapping[str, Any]):
    """Imports a command only when it is asked for, so that each starts quickly."""

    def __init__(self) -> None:
        self._modules = {
            path.stem.replace("_", "-"): f"{path.parent.name}.{path.stem}"
            for path in sorted(Path(__file__).parent.glob("*/[a-z]*.py"), key=lambda path: path.stem)
        }

    def __getitem__(self, name: str) -> Any:
        module = vars(importlib.import_module(f"{__name__}.{self._modules[name]}"))
        command = module["command"]
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        if isinstance(command, typer.Typer):
            holder.add_typer(command, name=name)
        else:
            holder.command(name, context_settings=module.get("CONTEXT_SETTINGS"))(command)
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._modules if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "commands": _Commands()})


_app = typer.Typer(cls=_Root, add_completion=False, no_args_is_help=True, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("musterd", version("musterd"))
        raise typer.Exit


@_app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Option("-C", metavar="DIR", help="The project's folder. Default: the current one.")
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="For commands about jobs: a remote project, with MUSTERD_TOKEN."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A fast job server for BOINC projects. Try `musterd demo`."""
    if server is not None and folder is not None:
        raise MusterdError("give -C for a project on this machine or --server for a remote one, not both")
    if server is not None and context.invoked_subcommand not in REMOTE_COMMANDS:
        raise MusterdError(
            f"run `{context.invoked_subcommand}` on the project's machine; --server works with "
            + ", ".join(REMOTE_COMMANDS)
        )
    common.choose_project(folder or Path(), server)


def main() -> None:
    try:
        typer.main.get_command(_app).main(prog_name="musterd")
    except MusterdError as error:
        sys.exit(f"musterd: {common.printable(str(error))}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"musterd: {common.printable(place)}{error.strerror or error}")
