"""Copies results into a folder, from a project on this machine or from a server."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO, Generic, Protocol, TypeVar

from msgspec import Struct

from musterd.errors import MusterdError
from musterd.fsync import make_folder
from musterd.model import routes
from musterd.model.views import JobDetail
from musterd.saving import Conflict, Damaged, Saver

K = TypeVar("K")

PAGE = 1000
THREADS = 16  # files whose syncs overlap share the disk's work

Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]
"""Takes the total, and gives a function that is told of each step."""


class Absent(Damaged):
    """Retention may have deleted it since it was listed."""


_Outcome = int | Conflict | Damaged
"""How many files were copied for an output, or why they could not be."""


class Wanted(Struct, Generic[K], gc=False):
    name: str
    """Its path in the destination."""
    nbytes: int
    md5: str
    key: K


class Delivery(Struct, Generic[K], gc=False):
    position: int
    is_done: bool
    outputs: list[Wanted[K]]


class Source(Protocol[K]):
    """Where outputs come from. Only `write` is called from other threads."""

    def results(self, batch_id: int, after: int) -> list[Delivery[K]]: ...

    def of_broadcast(self, broadcast: routes.OpenBroadcast) -> list[Wanted[K]]: ...

    def of_replicas(self, job: JobDetail) -> list[Wanted[K]]: ...

    def contents(self, keys: Sequence[K]) -> list[bytes | None]:
        """Of those that are small."""

    def write(self, key: K, file: BinaryIO) -> None:
        """For one that has no content. Raises `Absent` or `Damaged`."""

    def mark_fetched(self, batch_id: int, position: int) -> None: ...


class Fetched(Struct):
    jobs: int = 0
    """That are done."""
    copied: int = 0
    missing: list[str] = []
    conflicts: list[str] = []

    def check(self) -> None:
        problems = []
        if self.conflicts:
            problems.append(
                f"other files are in the way of {len(self.conflicts):,} of the outputs, such as"
                f" {self.conflicts[0]}: move them, fetch to another folder, or give --overwrite"
            )
        if self.missing:
            problems.append(
                f"{len(self.missing):,} of the outputs are missing or damaged in the project's storage,"
                f" such as {self.missing[0]}"
            )
        if problems:
            raise MusterdError("; ".join(problems))


def replica_path(job: JobDetail, replica: int, output: str) -> str:
    return f"{job.name}/replica_{replica}/{output}"


def _no_progress(total: int) -> AbstractContextManager[Callable[[int], object]]:
    return nullcontext(lambda count: None)


class Fetcher(Generic[K]):
    """For one run."""

    def __init__(self, access: routes.Access, source: Source[K], folder: Path, *, overwrite: bool) -> None:
        self._access, self._source, self._folder = access, source, folder
        self._saver = Saver(folder, overwrite=overwrite)
        self._copier = ThreadPoolExecutor(1)
        self._fetched = Fetched()

    def fetch(self, request: routes.FetchRequest, progress: Progress = _no_progress) -> Fetched:
        plan = self._access.ask(routes.FETCH_PLAN, request)
        make_folder(self._folder)
        with self._copier:
            with progress(sum(one.ended - request.new * one.fetched for one in plan.batches)) as advance:
                for batch in plan.batches:
                    for count in self._fetch_batch(batch, request.new * batch.fetched):
                        advance(count)
            for broadcast in plan.broadcasts:
                self._fetch_outputs(self._source.of_broadcast(broadcast))
        return self._fetched

    def fetch_replicas(self, request: routes.JobRequest) -> Fetched:
        """It marks nothing as fetched."""
        job = self._access.ask(routes.JOB, request)
        if not (outputs := self._source.of_replicas(job)):
            raise MusterdError(f"no task of {job.name} has outputs that the project has checked and keeps")
        make_folder(self._folder)
        with self._copier:
            self._fetch_outputs(outputs)
        self._fetched.jobs = int(job.state == "done")
        return self._fetched

    def _fetch_outputs(self, outputs: list[Wanted[K]]) -> None:
        for output, outcome in zip(outputs, self._start_copying(outputs).result(), strict=True):
            self._count(output.name, outcome)

    def _fetch_batch(self, batch: routes.BatchResults, after: int) -> Iterator[int]:
        """Marks the batch as fetched up to the first job that could not be delivered whole."""
        source, delivered, gap = self._source, batch.fetched, False
        following = source.results(batch.id, after) if after < batch.ended else []
        while results := following:
            copying = self._start_copying([output for result in results for output in result.outputs])
            last = results[-1].position
            following = source.results(batch.id, last) if last < batch.ended else []
            outcomes = iter(copying.result())
            for result in results:
                self._fetched.jobs += result.is_done
                awaited = result.position > batch.fetched
                for output, outcome in zip(result.outputs, outcomes, strict=False):
                    if awaited or not isinstance(outcome, Absent):
                        gap |= not self._count(output.name, outcome) and awaited
                if not gap:
                    delivered = result.position
            source.mark_fetched(batch.id, delivered)
            yield last - after
            after = last

    def _start_copying(self, outputs: list[Wanted[K]]) -> Future[list[_Outcome]]:
        """The source is free on return, and the copies end synced."""
        outcomes: list[_Outcome] = []

        def copy(group: list[Wanted[K]], contents: list[bytes | None]) -> list[_Outcome]:
            outcomes.extend(self._copy_group(group, contents))
            self._saver.sync()
            return outcomes

        copying = None
        for start in range(0, len(outputs) or 1, PAGE):
            group = outputs[start : start + PAGE]
            contents = self._source.contents([output.key for output in group])
            if copying:
                copying.result()
            copying = self._copier.submit(copy, group, contents)
        assert copying
        return copying

    def _copy_group(self, group: list[Wanted[K]], contents: list[bytes | None]) -> list[_Outcome]:
        small = {
            position: (output.name, content)
            for position, (output, content) in enumerate(zip(group, contents, strict=True))
            if content is not None and hashlib.md5(content).hexdigest() == output.md5
        }
        outcomes: dict[int, _Outcome] = dict.fromkeys(self._saver.save_new(small), 1)
        if others := [position for position in range(len(group)) if position not in outcomes]:
            with ThreadPoolExecutor(THREADS) as threads:
                copied = threads.map(lambda position: self._copy(group[position], contents[position]), others)
                outcomes.update(zip(others, copied, strict=True))
        return [outcomes[position] for position in range(len(group))]

    def _copy(self, output: Wanted[K], content: bytes | None) -> _Outcome:
        def write(file: BinaryIO) -> None:
            if content is None:
                self._source.write(output.key, file)
            else:
                file.write(content)

        try:
            return self._saver.save(output.name, output.nbytes, output.md5, write)
        except (Conflict, Damaged) as problem:
            return problem

    def _count(self, name: str, outcome: _Outcome) -> bool:
        """Whether the file is in the destination."""
        if isinstance(outcome, Conflict):
            self._fetched.conflicts.append(str(outcome.path))
        elif isinstance(outcome, Damaged):
            self._fetched.missing.append(name)
        else:
            self._fetched.copied += outcome
        return isinstance(outcome, int)
