"""musterd keys"""

from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from musterd.apps import key_rotation
from musterd.apps.key_rotation import KeyChange, read_private_key
from musterd.boinc import signing
from musterd.cli.common import open_project, with_connection
from musterd.errors import MusterdError
from musterd.fsync import replace_file, write_new
from musterd.server.resources import sole_server
from musterd.text_files import read_text

MAX_CHANGE_BYTES = 2**28

command = typer.Typer(help="Manage the project's keys.", no_args_is_help=True)


def _read(path: Path) -> KeyChange:
    try:
        return msgspec.json.decode(read_text(path, MAX_CHANGE_BYTES), type=KeyChange)
    except (msgspec.DecodeError, RecursionError):
        raise MusterdError(f"{path} is not a file that `musterd keys export` wrote") from None


def _text(change: KeyChange) -> str:
    return msgspec.json.format(msgspec.json.encode(change)).decode() + "\n"


@command.command()
def rotate(
    signed: Annotated[
        Path | None, Option(metavar="FILE", help="From `keys sign`, if the key is kept off the server.")
    ] = None,
) -> None:
    """Replace the code-signing key and sign every program again. Stop the server first."""
    project = open_project()
    folder, change = project.keys_folder, signed and _read(signed)
    with sole_server(project):
        stranded = with_connection(
            project,
            lambda connection: (
                key_rotation.apply_change(connection, folder, change)
                if change
                else key_rotation.rotate_code_key(connection, folder)
            ),
        )
    print("The code-signing key is new. Hosts take it with their next request for work.")
    for name in stranded:
        print(f"Hosts that still hold {name} must attach again: its private half did not sign the new key.")


@command.command()
def export(
    file: Annotated[Path, Argument(metavar="FILE", help="A new file. It will hold no secret.")],
) -> None:
    """List what must be signed to replace a key that is kept off the server."""
    project = open_project()
    change = with_connection(
        project, lambda connection: key_rotation.describe_change(connection, project.keys_folder)
    )
    write_new(file, _text(change), 0o644)
    print(f"Take {file} to where the key is kept, and run `musterd keys sign` there.")


@command.command()
def sign(
    file: Annotated[
        Path, Argument(metavar="FILE", help="From `keys export`. The signatures are added to it.")
    ],
    key: Annotated[
        list[Path], Option(metavar="FILE", help="The current private key. Repeat it for earlier ones.")
    ],
    new_key: Annotated[
        Path, Option(metavar="FILE", help="The new private key. It is made if it is missing.")
    ],
) -> None:
    """Sign the change to a new key. It needs no project."""
    is_made = not new_key.exists()
    new = signing.generate_key() if is_made else read_private_key(new_key)
    change = key_rotation.sign_change(_read(file), [read_private_key(path) for path in key], new)
    if is_made:
        write_new(new_key, signing.private_key_text(new), 0o600)
    replace_file(file, _text(change))
    print(f"Take {file} back to the server, and run `musterd keys rotate --signed` with it.")
    print(f"From then on, sign programs with {new_key}. Keep the earlier keys for the next change.")
