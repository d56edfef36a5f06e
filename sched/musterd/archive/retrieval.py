"""Gets a file back. The backend gathers its chunks, and this decodes each stripe when it is whole."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import BinaryIO

from musterd.archive.coding import Coder, DamagedStripe, find_damaged
from musterd.archive.files import Progress, find_file, review_file
from musterd.archive.status import stripes_of
from musterd.archive.stripes import StoredStripe, load_stripes, mark_on_server
from musterd.clock import DAY, Clock
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.store import FileStore
from musterd.settings.archive import ArchiveSettings

WANTED_FOR = 7 * DAY
"""Gathering goes on for so long after a command that was stopped, so that the next need not start over."""

Pause = Callable[[StoredStripe], Awaitable[object]]
"""Called while a stripe waits for hosts. It may raise to give up."""


def _refuse_if_lost(name: str, stripe: StoredStripe) -> None:
    if stripe.state.is_lost:
        left = len(stripe.state.on_server | {copy.number for copy in stripe.state.copies})
        raise MusterdError(
            f"{name} cannot be recovered: its stripe {stripe.position} has {left} of the "
            f"{stripe.state.code.needed} chunks that it needs. They are kept, in case a host brings more"
        )


async def _want(connection: Connection, file_id: int, until: float) -> None:
    await connection.execute("UPDATE archive_file SET wanted_until = $2 WHERE id = $1", file_id, until)
    await review_file(connection, file_id)


async def retrieve(
    connection: Connection,
    files: FileStore,
    settings: ArchiveSettings,
    name: str,
    target: BinaryIO,
    clock: Clock,
    pause: Pause,
    progress: Progress = lambda nbytes: None,
) -> None:
    file = await find_file(connection, name)
    stripes = await stripes_of(connection, file["id"], settings, clock())
    for stripe in stripes:
        _refuse_if_lost(name, stripe)
    coder, sha256 = Coder(files, stripes[0].state.code, file["key"]), hashlib.sha256()

    def write(stripe: StoredStripe) -> None:
        for segment in coder.decode(stripe.position, stripe.on_server, stripe.state.chunk_bytes):
            target.write(segment)
            attempt.update(segment)

    for stripe in stripes:
        start = target.tell()
        while True:
            if not (found := await load_stripes(connection, [stripe.id], settings, clock())):
                raise MusterdError(f"{name} has just been deleted")
            _refuse_if_lost(name, stripe := found[0])
            if not stripe.state.is_wanted:  # also if another command has just finished with the file
                await _want(connection, file["id"], clock() + WANTED_FOR)
            if not stripe.state.is_whole_on_server:
                await pause(stripe)
                continue
            attempt = sha256.copy()
            try:
                await asyncio.to_thread(write, stripe)
                break
            except DamagedStripe:
                damaged = await asyncio.to_thread(
                    find_damaged, files, stripe.on_server, stripe.state.chunk_bytes
                )
                if not damaged:
                    raise MusterdError(
                        f"the key or the chunk map of {name} is damaged; restore a backup"
                    ) from None
                await mark_on_server(connection, stripe.id, damaged, clock(), is_there=False)
                await review_file(connection, file["id"])
                target.seek(start)
        sha256 = attempt
        progress(stripe.nbytes)
    if sha256.hexdigest() != file["sha256"]:
        raise MusterdError(f"the chunk map of {name} is damaged; restore a backup")
    await _want(connection, file["id"], 0)
