"""musterd fetch"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, open_project, print_json, progress, with_connection
from musterd.errors import MusterdError
from musterd.store.answers import (
    FetchProgress,
    OutputPlace,
    fetch_progress,
    mark_fetched,
    read_answers,
    read_broadcasts,
)
from musterd.store.database import Connection
from musterd.store.files import FileStore, OutputKey, Stored
from musterd.store.progress import find_batches
from musterd.store.storage import open_files

_PAGE = 1000


@dataclass
class _Fetcher:
    files: FileStore
    destination: Path
    jobs: int = 0
    copied: int = 0
    missing: int = 0
    first_missing: str = ""

    async def fetch(
        self, connection: Connection, batch: FetchProgress, after: int, advance: Callable[[int], None]
    ) -> int:
        """Returns the position up to which everything has been delivered."""
        delivered, gap = batch.fetched, False
        while after < batch.ended and (
            answers := await read_answers(connection, batch.batch_id, after, _PAGE)
        ):
            for answer in answers:
                self.jobs += answer.job.state == "done"
                gap |= not self.deliver(answer.job.name, answer.places, answer.job.position > batch.fetched)
                if not gap:
                    delivered = answer.job.position
            advance(answers[-1].job.position - after)
            after = answers[-1].job.position
        return delivered

    def deliver(self, folder: str, places: list[OutputPlace], awaited: bool) -> bool:
        """Whether nothing is missing. Retention may have deleted what is no longer `awaited`."""
        whole = True
        for place in places:
            target = self.destination / folder / place.name
            if stored := self.files.stat(place.key):
                self._copy(place.key, stored, target)
            elif awaited and not place.optional and not target.exists():
                whole = False
                self.missing += 1
                self.first_missing = self.first_missing or f"{folder}/{place.name}"
        return whole

    def _copy(self, key: OutputKey, stored: Stored, target: Path) -> None:
        if target.exists():
            held = target.stat()
            if (held.st_size, int(held.st_mtime)) == (stored.nbytes, int(stored.written_at)):
                return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = self.destination / f".partial-{os.getpid()}"
        try:
            self.files.copy(key, stored.nbytes, partial)
            os.utime(partial, (stored.written_at, stored.written_at))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        self.copied += 1


def command(
    destination: Annotated[Path, Argument(metavar="DEST", help="Gets a folder for each job.")],
    batch: BatchOption = None,
    owner: OwnerOption = None,
    new: Annotated[bool, Option("--new", help="Only what has not been fetched before, to anywhere.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Copy the outputs of finished jobs to DEST/<job>/<file>. Run it as often as you like."""
    project = open_project()
    fetcher = _Fetcher(open_files(project), destination)

    async def fetch(connection: Connection) -> None:
        ids = None if batch is None else await find_batches(connection, batch)
        destination.mkdir(parents=True, exist_ok=True)
        batches = await fetch_progress(connection, ids, owner)
        with progress("Fetching", sum(one.ended - new * one.fetched for one in batches)) as advance:
            delivered = [await fetcher.fetch(connection, one, new * one.fetched, advance) for one in batches]
        for reply in await read_broadcasts(connection, ids, owner):
            fetcher.deliver(f"{reply.job_name}/host_{reply.host_id}", reply.places, awaited=False)
        further = [(one, end) for one, end in zip(batches, delivered, strict=True) if end > one.fetched]
        if further:
            os.sync()  # the copies must be safe before retention may delete the originals
        for one, end in further:
            await mark_fetched(connection, one.batch_id, end)

    with_connection(project, fetch)
    if as_json:
        print_json({"jobs": fetcher.jobs, "copied": fetcher.copied, "missing": fetcher.missing})
    else:
        print(f"Finished jobs: {fetcher.jobs:,}. Files copied to {destination}: {fetcher.copied:,}.")
    if fetcher.missing:
        raise MusterdError(
            f"the project's storage lacks {fetcher.missing} of the outputs, such as {fetcher.first_missing}"
        )
