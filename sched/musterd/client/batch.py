"""A submitted batch and its results."""

import hashlib
import io
import os
import posixpath
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from musterd.client.connection import Connection, output_path
from musterd.client.waiting import watch_counts
from musterd.errors import MusterdError
from musterd.model import api, archives, routes
from musterd.model.jobs import ARCHIVE_SUFFIX
from musterd.model.submission import JobOutput
from musterd.model.views import BatchStatus, Counts, EndedJob, JobDetail, JobSummary, Output, State
from musterd.saving import Saver, check_content

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


def list_jobs(connection: Connection, request: routes.JobsRequest) -> Iterator[JobSummary]:
    after: int | None = 0
    while after is not None:
        page = connection.ask(routes.JOBS, replace(request, after=after))
        yield from page.jobs
        after = page.next


def _copy_output(connection: Connection, job_id: int, output: Output, file: BinaryIO) -> None:
    if output.content is None:
        connection.transfer("GET", output_path(job_id, output.name), file)
    else:
        file.write(output.content)


def _listed_outputs(jobs: list[EndedJob]) -> Iterator[tuple[int, tuple[str, int, Output]]]:
    """Numbers each output, and gives its name in the folder and its job's id."""
    return enumerate((f"{job.name}/{output.name}", job.id, output) for job in jobs for output in job.outputs)


def _small_outputs(jobs: list[EndedJob]) -> dict[int, tuple[str, bytes]]:
    return {
        position: (name, output.content)
        for position, (name, _, output) in _listed_outputs(jobs)
        if output.content is not None and hashlib.md5(output.content).hexdigest() == output.md5
    }


def _save_others(connection: Connection, jobs: list[EndedJob], saver: Saver, saved: set[int]) -> None:
    for position, (name, job_id, output) in _listed_outputs(jobs):
        if position not in saved:
            saver.save(name, output.nbytes, output.md5, partial(_copy_output, connection, job_id, output))
    saver.sync()


class Result:
    """A job that has ended. Only one that is "done", or a broadcast, has outputs."""

    def __init__(self, connection: Connection, job: EndedJob) -> None:
        self._connection, self._job = connection, job
        self._outputs = {output.name: output for output in job.outputs}
        self._unread = set(self._outputs)
        self._is_saved = not job.outputs
        self.id: int = job.id
        self.name: str = job.name
        self.args: str = job.args
        self.state: State = job.state
        self.reason: str = job.reason
        self.position: int = job.position
        self.outputs: list[str] = list(self._outputs)
        self.version: str = job.version
        self.platform: str = job.platform
        self.plan_class: str = job.plan_class
        self.host: int | None = job.host
        self.user: int | None = job.user
        self._on_collected: Callable[[int], object] = lambda job_id: None

    def __repr__(self) -> str:
        return f"<Result of {self.name}: {self.state}>"

    def stderr(self) -> str:
        """Of the task that gave the answer, or else of the latest that failed."""
        history = self._connection.call("GET", f"/jobs/{self.id}", JobDetail).history
        if self.state == "done":
            tasks = [task for task in history if task.is_answer]
        else:
            tasks = [task for task in history if task.outcome == "error" or task.verdict == "invalid"]
        return max(tasks, key=lambda task: task.ended_at or 0).stderr if tasks else ""

    def output(self, name: str) -> JobOutput:
        """Stands for that output among the inputs of a later job, so that it need not be downloaded."""
        return JobOutput(self.id, name)

    def read(self, name: str) -> bytes:
        if (output := self._outputs.get(name)) is None:
            reason = f" ({self.reason})" if self.reason else ""
            raise MusterdError(
                f"{self.name} is {self.state}{reason}, and its outputs are {self.outputs}, not {name!r}"
            )
        content = io.BytesIO()
        _copy_output(self._connection, self.id, output, content)
        check_content(content, output.nbytes, output.md5, f"{self.name}/{name}")
        self._unread.discard(name)
        if not self._unread:
            self._on_collected(self.id)
        return content.getvalue()

    def read_files(self) -> dict[str, bytes]:
        """Every file that `save` would write, by its name: those of folders and patterns too."""
        files = {}
        for name in self.outputs:
            if name.endswith(ARCHIVE_SUFFIX):
                archive = io.BytesIO(self.read(name))
                for member in archives.members(archive):
                    path = posixpath.join(posixpath.dirname(name), member.name)
                    files[path] = b"".join(member.chunks(archive))
            else:
                files[name] = self.read(name)
        return files

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes and syncs every output, as `folder/<job>/<file>`. A differing file needs `overwrite`."""
        _save_others(self._connection, [self._job], Saver(Path(folder), overwrite=overwrite), set())
        self._unread.clear()
        self._is_saved = True
        self._on_collected(self.id)


class _Streak:
    """The results from `after` to `position`, which have all been collected."""

    def __init__(self, after: int) -> None:
        self.after = self.position = self.marked = after

    def extend(self, previous: int, position: int) -> None:
        if previous <= self.position:
            self.position = max(self.position, position)


class Batch:
    def __init__(self, connection: Connection, status: BatchStatus) -> None:
        self._connection, self._path = connection, f"/batches/{status.id}"
        self.id: int = status.id
        self.name: str = status.name
        self.app: str = status.app
        self.owner: str = status.owner
        self._reference = f"id:{status.id}"
        self.total: int = status.total
        self._saved, self._read = _Streak(0), _Streak(0)

    def __repr__(self) -> str:
        return f"<Batch {self.id}, {self.name}: {self.total} jobs>"

    def status(self) -> Counts:
        """How many jobs are `waiting`, `running`, `done`, `failed` and `cancelled`."""
        return self._connection.call("GET", self._path, BatchStatus).jobs

    def cancel(self) -> int:
        """Returns how many jobs this has ended."""
        return self._connection.call("POST", f"{self._path}/cancel", api.Cancelled).cancelled

    def hold(self) -> int:
        return self._connection.ask(routes.HOLD, routes.Selection(batch=self._reference)).changed

    def release(self) -> int:
        return self._connection.ask(routes.RELEASE, routes.Selection(batch=self._reference)).changed

    def retry(self) -> int:
        """Runs the failed jobs again. `results` yields each once more when it has ended."""
        return self._connection.ask(routes.RETRY, routes.Selection(batch=self._reference)).retried

    def set_priority(self, priority: int) -> int:
        request = routes.PriorityRequest(priority=priority, batch=self._reference)
        return self._connection.ask(routes.PRIORITY, request).changed

    def delete(self, *, force: bool = False) -> int:
        """Without `force`, it refuses while jobs have not ended or are not fetched."""
        request = routes.DeleteRequest(batch=self._reference, force=force)
        return self._connection.ask(routes.DELETE, request).deleted

    def jobs(self, state: State | None = None) -> Iterator[JobSummary]:
        return list_jobs(self._connection, routes.JobsRequest(batch=self._reference, state=state))

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether every job is done, once all have ended. TimeoutError is raised after `timeout`."""
        for counts in watch_counts(self._connection, routes.BatchRequest(batch=self._reference), timeout):
            if not (counts.waiting or counts.running):
                return not (counts.failed or counts.cancelled)
        raise TimeoutError(f"batch {self.id} has not ended after {timeout:g} s")

    def results_in_order(self, timeout: float | None = None) -> list[Result]:
        """Waits for all, and gives them in the order of submission.

        They count as fetched once every output of every one has been read or saved.
        """
        # A retried job comes twice.
        latest = {job.id: job for page in self._pages(0, timeout) for job in page}
        results = [Result(self._connection, latest[job_id]) for job_id in sorted(latest)]
        last = max((job.position for job in latest.values()), default=0)
        uncollected, streak = {result.id for result in results if result.outputs}, _Streak(0)

        def collect(job_id: int) -> None:
            uncollected.discard(job_id)
            if not uncollected:
                streak.extend(0, last)
                self._mark(streak)

        for result in results:
            result._on_collected = collect
        collect(0)
        return results

    def results(self, *, after: int = 0, timeout: float | None = None) -> Iterator[Result]:
        """Yields each job once, as it ends, until all have.

        To resume, give the `position` of the last result as `after`. TimeoutError is raised if no job ends
        for `timeout` seconds. A result counts as fetched once it and all before it have been saved. If its
        outputs were only read, all of them, it counts once the iteration has run to its end.
        """
        if not self._read.after <= after <= self._read.position:
            self._read = _Streak(after)
        saved, read, previous = self._saved_from(after), self._read, after
        for page in self._pages(after, timeout):
            for job in page:
                result = Result(self._connection, job)
                try:
                    yield result
                finally:  # also after a `break`, since the caller may resume from here
                    if result._is_saved:
                        saved.extend(previous, job.position)
                    if not result._unread:
                        read.extend(previous, job.position)
                previous = job.position
            self._mark(saved)
        self._mark(read)

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        after: int = 0,
        timeout: float | None = None,
    ) -> list[Result]:
        """Saves every result as it ends, and returns those of the jobs that failed or were cancelled.

        It is like `Result.save` on each of `results`, but far quicker, since a page of them shares its syncs.
        """
        saver, saved, not_done = Saver(Path(folder), overwrite=overwrite), self._saved_from(after), []
        pages = self._pages(after, timeout)
        following = next(pages, None)
        with ThreadPoolExecutor(1) as thread:
            while (page := following) is not None:
                saving = thread.submit(saver.save_new, _small_outputs(page))
                following = next(pages, None)  # while the files are being written
                if page:
                    _save_others(self._connection, page, saver, saving.result())
                    saved.extend(after, page[-1].position)
                    self._mark(saved)
                    not_done += [Result(self._connection, job) for job in page if job.state != "done"]
        return not_done

    def _saved_from(self, after: int) -> _Streak:
        if not self._saved.after <= after <= self._saved.position:
            self._saved = _Streak(after)
        return self._saved

    def _pages(self, after: int, timeout: float | None) -> Iterator[list[EndedJob]]:
        cursor: int | None = after
        pause, since = _FIRST_PAUSE, time.monotonic()
        while cursor is not None:
            page = self._connection.call("GET", f"{self._path}/results?after={cursor}", api.ResultPage)
            yield page.results
            cursor = page.next
            if page.results:
                pause, since = _FIRST_PAUSE, time.monotonic()
            elif cursor is not None:
                if timeout is not None and time.monotonic() - since >= timeout:
                    raise TimeoutError(f"no job of batch {self.id} has ended for {timeout:g} s")
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def mark_fetched(self, position: int) -> None:
        """Says that every output of every result up to `position` is safe, so retention may delete them."""
        self._post_fetched(api.Fetched(position))

    def _mark(self, streak: _Streak) -> None:
        if streak.position > streak.marked:
            self._post_fetched(api.Fetched(streak.position, streak.after))
            streak.marked = streak.position

    def _post_fetched(self, fetched: api.Fetched) -> None:
        self._connection.post(f"{self._path}/fetched", fetched, api.Fetched)
