"""musterd restore"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from musterd.admin.backup import restore
from musterd.cli.common import progress, project_folder, run


def command(
    backup: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder that `musterd backup` made.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the project.")],
) -> None:
    """Make a project from a backup."""
    folder = project_folder() / folder
    with progress("Restoring") as advance:
        run(restore(backup, folder, partial(advance, 1)))
    print(f"Restored the project in {folder}.")
