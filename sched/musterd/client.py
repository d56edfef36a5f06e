"""A client for the HTTP API: submit a batch, then iterate over its results as they finish."""

import hashlib
import io
import itertools
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, Self, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import tenacity
import urllib3
from urllib3.exceptions import HTTPError

from musterd.client_inputs import InputSender
from musterd.errors import MusterdError
from musterd.model import api
from musterd.model.submission import JobEntry, JobOptions, JobOutput, given_options
from musterd.model.views import BatchStatus, Counts, EndedJob, Output, State
from musterd.saving import Saver, check_content

T = TypeVar("T")

_SILENCE_SECONDS = 900  # a large submission is answered only once it is stored
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_CHUNK_BYTES = 2**16
_PASSING_FAILURES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Job(JobOptions, frozen=True, kw_only=True):
    """One job, or what the jobs of a batch share."""

    name: str = ""
    args: str = ""
    inputs: Mapping[str, str | os.PathLike[str] | bytes | JobOutput] = {}
    """The name by which the program opens each file, and its path, its content or another job's output."""


class _UnreadableFile(Exception):
    """Carries an OSError past urllib3, which would take it for the network's."""


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    try:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")
    except OSError as error:
        raise _UnreadableFile(error) from None


class _Connection:
    """A connection to the server. Every call is safe to repeat, so a failed one is tried again."""

    def __init__(self, url: str, token: str, patience: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise MusterdError(f"{url!r} is not a project's address, such as http://127.0.0.1:8000/")
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise MusterdError("that is not a token; `musterd token add` makes one")
        self.pool = urllib3.PoolManager(timeout=_SILENCE_SECONDS, retries=False)
        self._url, self._base = url, f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}{api.PREFIX}"
        self._headers = {"Authorization": f"Bearer {token.strip()}"}
        self._reached = False  # until then, a failure is taken for a wrong address
        # urllib3's own retries do not cover a download that breaks off, and count tries, not seconds.
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(HTTPError),
            wait=tenacity.wait_exponential(_FIRST_PAUSE, _LONGEST_PAUSE),
            stop=lambda tries: not self._reached or tries.idle_for >= patience,
            reraise=True,
        )

    def call(
        self,
        method: str,
        path: str,
        kind: type[T],
        body: BinaryIO | None = None,
        headers: Mapping[str, str] = {},
    ) -> T:
        reply = io.BytesIO()
        self.transfer(method, path, reply, body, headers)
        try:
            return msgspec.json.decode(reply.getvalue(), type=kind)
        except msgspec.MsgspecError as error:
            raise MusterdError(f"{self._url} does not answer as musterd does: {error}") from None

    def transfer(
        self,
        method: str,
        path: str,
        reply: BinaryIO,
        body: BinaryIO | None = None,
        headers: Mapping[str, str] = {},
    ) -> None:
        try:
            self._retrying(self._attempt, method, path, reply, body, headers)
        except _UnreadableFile as failure:
            raise failure.args[0] from None
        except HTTPError as error:
            raise MusterdError(f"no answer from {self._url}: {error.__cause__ or error}") from error

    def _attempt(
        self, method: str, path: str, reply: BinaryIO, body: BinaryIO | None, headers: Mapping[str, str]
    ) -> None:
        length = 0
        if body is not None:
            length = body.seek(0, os.SEEK_END)
            body.seek(0)
        headers = {**self._headers, **headers, "Content-Length": str(length)}
        with self.pool.request(
            method, self._base + path, body=body and _chunks(body), headers=headers, preload_content=False
        ) as response:
            self._reached = True
            if response.status != HTTPStatus.OK:
                try:
                    problem = msgspec.json.decode(response.read(), type=api.Problem).error
                except msgspec.MsgspecError:
                    problem = f"{self._url} answered {response.status} {response.reason}"
                raise (HTTPError if response.status in _PASSING_FAILURES else MusterdError)(problem)
            reply.seek(0)
            reply.truncate()
            shutil.copyfileobj(response, reply, _CHUNK_BYTES)


def _copy_output(connection: _Connection, job_id: int, output: Output, file: BinaryIO) -> None:
    if output.content is None:
        connection.transfer("GET", f"/jobs/{job_id}/outputs/{quote(output.name)}", file)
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


def _save_others(connection: _Connection, jobs: list[EndedJob], saver: Saver, saved: set[int]) -> None:
    for position, (name, job_id, output) in _listed_outputs(jobs):
        if position not in saved:
            saver.save(name, output.nbytes, output.md5, partial(_copy_output, connection, job_id, output))
    saver.sync()


class Result:
    """A job that has ended. Only one that is "done", or a broadcast, has outputs."""

    def __init__(self, connection: _Connection, job: EndedJob) -> None:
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

    def __repr__(self) -> str:
        return f"<Result of {self.name}: {self.state}>"

    def output(self, name: str) -> JobOutput:
        """Stands for that output among the inputs of a later job, so that it need not be downloaded."""
        return JobOutput(self.id, name)

    def read(self, name: str) -> bytes:
        if (output := self._outputs.get(name)) is None:
            raise MusterdError(
                f"{self.name} is {self.state}, and its outputs are {self.outputs}, not {name!r}"
            )
        content = io.BytesIO()
        _copy_output(self._connection, self.id, output, content)
        check_content(content, output.nbytes, output.md5, f"{self.name}/{name}")
        self._unread.discard(name)
        return content.getvalue()

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes and syncs every output, as `folder/<job>/<file>`. A differing file needs `overwrite`."""
        _save_others(self._connection, [self._job], Saver(Path(folder), overwrite=overwrite), set())
        self._unread.clear()
        self._is_saved = True


class _Streak:
    """The results from `after` to `position`, which have all been collected."""

    def __init__(self, after: int) -> None:
        self.after = self.position = self.marked = after

    def extend(self, previous: int, position: int) -> None:
        if previous <= self.position:
            self.position = max(self.position, position)


class Batch:
    def __init__(self, connection: _Connection, status: BatchStatus) -> None:
        self._connection, self._path = connection, f"/batches/{status.id}"
        self.id: int = status.id
        self.name: str = status.name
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
        self._connection.call(
            "POST", f"{self._path}/fetched", api.Fetched, io.BytesIO(msgspec.json.encode(fetched))
        )


Batches = Batch | int | Iterable[Batch | int]


def _batch_ids(batches: Batches) -> list[int]:
    listed = [batches] if isinstance(batches, Batch | int | str) else list(batches)
    for batch in listed:
        if not isinstance(batch, Batch | int):
            raise MusterdError(f"{batch!r:.100} is neither a Batch nor a batch's id")
    return [batch.id if isinstance(batch, Batch) else batch for batch in listed]


class Client:
    """Talks to the project at `url`. Use each client from one thread.

    Once the server has answered, an outage is waited out for up to `patience` seconds.
    """

    def __init__(self, url: str, token: str, *, patience: float = 300) -> None:
        self._connection = _Connection(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.pool.clear()

    def batch(self, batch_id: int) -> Batch:
        return Batch(self._connection, self._connection.call("GET", f"/batches/{batch_id:d}", BatchStatus))

    def submit(
        self,
        app: str,
        jobs: Iterable[Job] | int | None = None,
        *,
        shared: Job | None = None,
        name: str = "",
        owner: str | None = None,
        key: str | None = None,
        after: Batches = (),
        each: Batches = (),
        gather: Batches = (),
        even_if_failed: bool = False,
    ) -> Batch:
        """Submits all the jobs or none; a number stands for that many alike.

        A job's arguments and inputs follow the `shared` ones, and its options override them.
        Submitting the same jobs again under the same `key` returns the first batch.

        The jobs wait until the batches in `after` and `gather` are done, and get every output of the latter
        as `<job>/<file>`. Without `jobs` there is one, or one for each job of `each`, with its outputs.
        """
        headers = {"Content-Type": api.JSON_LINES, api.KEY_HEADER: key or secrets.token_hex(16)}
        # An empty page. It shows a wrong address or token at once, and lets a lost submission be repeated.
        self._connection.call("GET", "/batches?before=0", api.BatchPage)
        inputs = InputSender(self._upload)

        def entry(job: Job) -> JobEntry:
            files, outputs = inputs.send(job.inputs)
            return JobEntry(
                name=job.name, args=job.args, inputs=files, inputs_from=outputs, **given_options(job)
            )

        after, each, gather = map(_batch_ids, (after, each, gather))
        if jobs is None:
            jobs = () if each else 1
        count, listed = (jobs, ()) if isinstance(jobs, int) else (None, jobs)
        first = api.Submission(
            app=app,
            name=name,
            owner=owner,
            shared=entry(shared or Job()),
            count=count,
            after=after,
            each=each,
            gather=gather,
            even_if_failed=even_if_failed,
        )
        with tempfile.TemporaryFile() as body:
            for line in itertools.chain([first], map(entry, listed)):
                body.write(msgspec.json.encode(line) + b"\n")
            status = self._connection.call("POST", "/batches", BatchStatus, body, headers)
        return Batch(self._connection, status)

    def _upload(self, content: BinaryIO) -> str:
        return self._connection.call("POST", "/inputs", api.Upload, content).id
