"""musterd move"""

import sys
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from musterd.cli.common import open_project, progress, run, with_connection
from musterd.db.dsn import describe_dsn
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.server.resources import sole_server

command = typer.Typer(
    help="Move the database or the files to where several machines can share them.", no_args_is_help=True
)


@command.command()
def database(dsn: Annotated[str, Argument(metavar="DSN", help="An empty PostgreSQL database.")]) -> None:
    """Move from the embedded database to your own. Stop the server first. If interrupted, run it again."""
    from musterd.admin.move_database import move_database

    project, dsn = open_project(), open_project([f"database={dsn}"]).settings.server.database
    if not dsn:
        raise MusterdError("give a DSN such as postgresql://user:password@host/name")
    with sole_server(project), progress("Copying tables") as advance:
        left = run(move_database(project, dsn, partial(advance, 1)))
    print(f"The project is in {describe_dsn(dsn)}. It no longer needs {project.database_folder}.")
    if left:
        print(f"These tables are not musterd's, and were not copied: {', '.join(left)}.", file=sys.stderr)


@command.command()
def storage(
    bucket: Annotated[str, Argument(metavar="BUCKET", help="Such as s3://name or s3://name/prefix.")],
    endpoint: Annotated[str, Option(metavar="URL", help="Default: the setting s3_endpoint.")] = "",
    region: Annotated[str, Option(help="Default: the setting s3_region.")] = "",
) -> None:
    """Move the files from a folder to a bucket. Only the last step needs the server stopped.

    If it is interrupted, run it again.
    """
    from musterd.admin.move_storage import StorageMove

    given = {"storage": bucket, "s3_endpoint": endpoint, "s3_region": region}
    values = {name: value for name, value in given.items() if value}
    project = open_project()
    target = open_project(f"{name}={value}" for name, value in values.items()).settings.storage
    if not (bucket and target.in_bucket):
        raise MusterdError(f"{bucket!r} is not a bucket such as s3://name or s3://name/prefix")
    if (current := project.settings.storage) == target:
        print(f"The project's files are in {bucket}.")
        return
    if current.in_bucket:
        raise MusterdError(f"the files are in {current.storage}: copy a bucket with its service's own tools")
    open_files(project)  # a disk that is not mounted must not pass for an empty store
    with progress("Copying files") as advance:
        move = StorageMove(project, target, partial(advance, 1))
        move.copy()
        with sole_server(project):
            with_connection(project, lambda connection: move.finish(connection, values))
    print(f"The project's files are in {bucket}.")
    print(f"It no longer needs download/ and upload/ in {project.files_folder}.")
