"""What commands share that wait for hosts, and then write a file."""

import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from musterd.errors import MusterdError
from musterd.fsync import sync_folder

POLL_SECONDS = 0.5

DestArgument = Annotated[Path, typer.Argument(help="The file to write, or a folder for it.")]
TimeoutOption = Annotated[
    float | None, typer.Option(metavar="SECONDS", min=0, help="Stop waiting after this.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a file that is there.")]


def deadline_of(timeout: float | None) -> float:
    """On the monotonic clock."""
    return math.inf if timeout is None else time.monotonic() + timeout


@contextmanager
def new_file(dest: Path, name: str, overwrite: bool) -> Iterator[BinaryIO]:
    """The file takes its name only when it is whole. In a folder, that is the last part of `name`."""
    path = dest / Path(name).name if dest.is_dir() else dest
    if path.is_dir() or not path.parent.is_dir():
        raise MusterdError(f"cannot write {path}: name a file in a folder that exists")
    if path.exists() and not (overwrite and path.is_file()):
        raise MusterdError(f"{path} exists; name another file, or add --overwrite")
    draft = path.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)
    print(f"Wrote {path}.")
