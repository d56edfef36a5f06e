"""musterd init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from musterd.cli.common import project_folder, run
from musterd.db.connections import check_database
from musterd.project.folder import Project
from musterd.settings.loader import load_settings


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the project will live.")],
    name: Annotated[str, typer.Option(help="The name that volunteers see. Default: the folder's.")] = "",
    url: Annotated[str, typer.Option(help="The public address. Default: whichever a host calls.")] = "",
    database: Annotated[
        str, typer.Option(metavar="DSN", help="Use this PostgreSQL database instead of the embedded one.")
    ] = "",
) -> None:
    """Make a project: its settings and its keys."""
    folder = project_folder() / folder
    load_settings(None, [f"master_url={url}", f"database={database}"])
    if database:
        run(check_database(database))
    project = Project.create(folder, name=name, url=url, database=database)
    print(f"Made the project in {project.folder}. Start it with:")
    print(f"    musterd -C {shlex.quote(str(folder))} serve")
