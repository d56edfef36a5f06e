"""musterd fetch"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, BinaryIO

from typer import Argument, Option

from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, open_project, print_json, printable, progress, with_connection
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.files.open import open_files
from musterd.files.outputs import ValidatedOutput
from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import is_in_row, read_contents
from musterd.fsync import make_folder
from musterd.jobs.references import find_batches, refuse_shared_names
from musterd.results.delivery import (
    FetchProgress,
    NamedOutput,
    fetch_progress,
    mark_fetched,
    read_broadcasts,
    read_results,
)
from musterd.saving import Conflict, Damaged, Saver

_PAGE = 1000
_THREADS = 16  # files whose syncs overlap share the disk's work
_LISTED = 20


class _Absent(Damaged):
    """Retention may have deleted it since it was listed."""


_Outcome = int | Conflict | Damaged
"""How many files were copied for an output, or why they could not be."""


@dataclass
class _Fetcher:
    files: FileStore
    saver: Saver
    jobs: int = 0
    copied: int = 0
    missing: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    async def fetch(
        self, connection: Connection, batch: FetchProgress, after: int, advance: Callable[[int], None]
    ) -> None:
        """Marks the batch as fetched up to the first job that could not be delivered whole."""
        delivered, gap = batch.fetched, False
        following = (
            await read_results(connection, batch.batch_id, after, _PAGE) if after < batch.ended else []
        )
        while results := following:
            outputs = [(one.job.name, named) for one in results for named in one.outputs]
            copying, last = await self.start_copying(connection, outputs), results[-1].job.position
            following = (
                await read_results(connection, batch.batch_id, last, _PAGE) if last < batch.ended else []
            )
            outcomes = iter(await copying)
            for result in results:
                self.jobs += result.job.state == "done"
                awaited = result.job.position > batch.fetched
                for named, outcome in zip(result.outputs, outcomes, strict=False):
                    if awaited or not isinstance(outcome, _Absent):
                        gap |= not self.count(f"{result.job.name}/{named.name}", outcome) and awaited
                if not gap:
                    delivered = result.job.position
            await mark_fetched(connection, batch.batch_id, delivered)
            advance(last - after)
            after = last

    async def start_copying(
        self, connection: Connection, outputs: Sequence[tuple[str, NamedOutput]]
    ) -> Awaitable[list[_Outcome]]:
        """Takes each with its job's name. The connection is free on return, and the copies end synced."""
        outcomes: list[_Outcome] = []

        def copy(
            group: Sequence[tuple[str, ValidatedOutput]], contents: Mapping[OutputKey, bytes]
        ) -> list[_Outcome]:
            outcomes.extend(self._copy_group(group, contents))
            self.saver.sync()
            return outcomes

        copying = None
        for start in range(0, len(outputs) or 1, _PAGE):
            group = [(f"{job}/{named.name}", named.output) for job, named in outputs[start : start + _PAGE]]
            contents = await read_contents(connection, (output.key for _, output in group))
            if copying:
                await copying
            copying = asyncio.get_running_loop().run_in_executor(None, copy, group, contents)
        assert copying
        return copying

    def _copy_group(
        self, group: Sequence[tuple[str, ValidatedOutput]], contents: Mapping[OutputKey, bytes]
    ) -> list[_Outcome]:
        small = {
            position: (name, content)
            for position, (name, output) in enumerate(group)
            if (content := contents.get(output.key)) is not None and output.matches([content])
        }
        outcomes: dict[int, _Outcome] = dict.fromkeys(self.saver.save_new(small), True)
        if others := [position for position in range(len(group)) if position not in outcomes]:
            with ThreadPoolExecutor(_THREADS) as threads:
                copied = threads.map(lambda position: self._copy(*group[position], contents), others)
                outcomes.update(zip(others, copied, strict=True))
        return [outcomes[position] for position in range(len(group))]

    def _copy(self, name: str, output: ValidatedOutput, contents: Mapping[OutputKey, bytes]) -> _Outcome:
        def write(file: BinaryIO) -> None:
            if output.key in contents:
                file.write(contents[output.key])
            elif not is_in_row(output.key) and (stored := self.files.stat(output.key)):
                file.writelines(self.files.chunks(output.key, stored.nbytes))
            else:
                raise _Absent

        try:
            return self.saver.save(name, output.nbytes, output.md5, write)
        except (Conflict, Damaged) as problem:
            return problem

    def count(self, name: str, outcome: _Outcome) -> bool:
        """Whether the file is in the destination."""
        if isinstance(outcome, Conflict):
            self.conflicts.append(str(outcome.path))
        elif isinstance(outcome, Damaged):
            self.missing.append(name)
        else:
            self.copied += outcome
        return isinstance(outcome, int)

    def problems(self) -> list[str]:
        found = []
        if self.conflicts:
            found.append(
                f"other files are in the way of {len(self.conflicts):,} of the outputs, such as"
                f" {self.conflicts[0]}: move them, fetch to another folder, or give --overwrite"
            )
        if self.missing:
            found.append(
                f"{len(self.missing):,} of the outputs are missing or damaged in the project's storage,"
                f" such as {self.missing[0]}"
            )
        return found


def command(
    destination: Annotated[Path, Argument(metavar="DEST", help="Gets a folder for each job.")],
    batch: BatchOption = None,
    owner: OwnerOption = None,
    new: Annotated[bool, Option("--new", help="Only what has not been fetched before, to anywhere.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files in DEST that differ.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Copy the outputs of finished jobs to DEST/<job>/<file>. Run it as often as you like."""
    project = open_project()
    fetcher = _Fetcher(open_files(project), Saver(destination, overwrite=overwrite))

    async def fetch(connection: Connection) -> None:
        ids = None if batch is None else await find_batches(connection, batch, owner)
        batches = await fetch_progress(connection, ids, owner)
        await refuse_shared_names(connection, {one.batch_id: new * one.fetched for one in batches})
        make_folder(destination)
        with progress("Fetching", sum(one.ended - new * one.fetched for one in batches)) as advance:
            for one in batches:
                await fetcher.fetch(connection, one, new * one.fetched, advance)
        for broadcast in await read_broadcasts(connection, ids, owner):
            outputs = [(broadcast.job_name, named) for named in broadcast.outputs]
            outcomes = await (await fetcher.start_copying(connection, outputs))
            for named, outcome in zip(broadcast.outputs, outcomes, strict=True):
                fetcher.count(f"{broadcast.job_name}/{named.name}", outcome)

    with_connection(project, fetch)
    if as_json:
        counts = {"jobs": fetcher.jobs, "copied": fetcher.copied, "missing": len(fetcher.missing)}
        print_json(counts | {"conflicts": fetcher.conflicts})
    else:
        print(f"Finished jobs: {fetcher.jobs:,}. Files copied to {destination}: {fetcher.copied:,}.")
        for path in fetcher.conflicts[:_LISTED]:
            print(f"Differs, and was left as it is: {printable(path)}")
    if problems := fetcher.problems():
        raise MusterdError("; ".join(problems))
