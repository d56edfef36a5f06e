"""musterd backup"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from musterd.admin.backup import back_up
from musterd.cli.common import open_project, progress, run


def command(destination: Annotated[Path, typer.Argument(metavar="DEST", help="A new folder.")]) -> None:
    """Copy the database, keys, settings and files, even while serving."""
    project = open_project()
    with progress("Backing up") as advance:
        run(back_up(project, destination, partial(advance, 1)))
    print(f"Backed up to {destination}. It holds the project's private keys.")
    if project.settings.storage.in_bucket:
        print(f"It lacks the files in {project.settings.storage.storage}: copy those now, with other tools.")
