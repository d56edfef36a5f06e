"""musterd keys"""

import typer

from musterd.apps.key_rotation import rotate_code_key
from musterd.cli.common import open_project, with_connection
from musterd.server.resources import sole_server

command = typer.Typer(help="Manage the project's keys.", no_args_is_help=True)


@command.command()
def rotate() -> None:
    """Replace the code-signing key and sign every program again. Stop the server first."""
    project = open_project()
    with sole_server(project):
        stranded = with_connection(
            project, lambda connection: rotate_code_key(connection, project.keys_folder)
        )
    print("The code-signing key is new. Hosts take it with their next request for work.")
    for name in stranded:
        print(f"Hosts that still hold {name} must attach again: its private half is not here.")
