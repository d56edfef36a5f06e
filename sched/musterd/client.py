"""A client for the HTTP API: submit a batch, then iterate over its results as they finish."""

import http.client
import io
import itertools
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, Self, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from musterd.errors import MusterdError
from musterd.protocol import api
from musterd.protocol.submission import JobEntry, JobOptions, given_options
from musterd.protocol.views import BatchStatus, Counts, EndedJob, State

T = TypeVar("T")

_SILENCE_SECONDS = 900  # a large submission is answered only once it is stored
_LONGEST_PAUSE = 5.0
_PASSING_FAILURES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Job(JobOptions, frozen=True, kw_only=True):
    """One job, or what the jobs of a batch share."""

    name: str = ""
    args: str = ""
    inputs: Mapping[str, str | os.PathLike[str] | bytes] = {}
    """The name by which the program opens each file, and its path or content."""


def _pauses() -> Iterator[float]:
    pause = 0.05
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


class _Line:
    """A connection to the server. Every call is safe to repeat, so a failed one is tried again."""

    def __init__(self, url: str, token: str, patience: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise MusterdError(f"{url!r} is not a project's address, such as http://127.0.0.1:8000/")
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise MusterdError("that is not a token; `musterd token add` makes one")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self.connection = kind(parts.hostname, parts.port, timeout=_SILENCE_SECONDS, blocksize=2**16)
        self._url, self._base = url, parts.path.rstrip("/") + api.PREFIX
        self._headers = {"Authorization": f"Bearer {token.strip()}"}
        self._patience = patience
        self._reached = False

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
        waited, pauses = 0.0, _pauses()
        while True:
            try:
                return self._attempt(method, path, reply, body, headers)
            except (OSError, http.client.HTTPException) as error:
                self.connection.close()
                if not self._reached or waited >= self._patience:  # a wrong address should fail at once
                    raise MusterdError(f"no answer from {self._url}: {error}") from error
            time.sleep(pause := next(pauses))
            waited += pause

    def _attempt(
        self, method: str, path: str, reply: BinaryIO, body: BinaryIO | None, headers: Mapping[str, str]
    ) -> None:
        length = 0
        if body is not None:
            length = body.seek(0, os.SEEK_END)
            body.seek(0)
        all_headers = {**self._headers, **headers, "Content-Length": str(length)}
        self.connection.request(method, self._base + path, body, all_headers)
        response = self.connection.getresponse()
        self._reached = True
        if response.status != HTTPStatus.OK:
            try:
                problem = msgspec.json.decode(response.read(), type=api.Problem).error
            except msgspec.MsgspecError:
                problem = f"{self._url} answered {response.status} {response.reason}"
            raise (ConnectionError if response.status in _PASSING_FAILURES else MusterdError)(problem)
        reply.seek(0)
        reply.truncate()
        shutil.copyfileobj(response, reply)
        if response.length:
            raise ConnectionError("the answer was cut short")


class Result:
    """A job that has ended. Only one that is "done" has outputs."""

    def __init__(self, line: _Line, job: EndedJob) -> None:
        self._line = line
        self._contents = {output.name: output.content for output in job.outputs}
        self._collected = not job.outputs
        self.id: int = job.id
        self.name: str = job.name
        self.args: str = job.args
        self.state: State = job.state
        self.reason: str = job.reason
        self.position: int = job.position
        self.outputs: list[str] = list(self._contents)

    def __repr__(self) -> str:
        return f"<Result of {self.name}: {self.state}>"

    def read(self, name: str) -> bytes:
        content = io.BytesIO()
        self._copy(name, content)
        self._collected = True
        return content.getvalue()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes every output, as `folder/<job>/<file>`."""
        root = Path(folder).resolve()
        for name in self.outputs:
            path = (root / self.name / name).resolve()
            if not path.is_relative_to(root):
                raise MusterdError(f"{self.name}/{name} would lie outside {root}")
            with _replacing(path) as file:
                self._copy(name, file)
        self._collected = True

    def _copy(self, name: str, file: BinaryIO) -> None:
        if name not in self._contents:
            raise MusterdError(
                f"{self.name} is {self.state}, and its outputs are {self.outputs}, not {name!r}"
            )
        if (content := self._contents[name]) is None:
            self._line.transfer("GET", f"/jobs/{self.id}/outputs/{quote(name)}", file)
        else:
            file.write(content)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Batch:
    def __init__(self, line: _Line, status: BatchStatus) -> None:
        self._line, self._path = line, f"/batches/{status.id}"
        self.id: int = status.id
        self.name: str = status.name
        self.total: int = status.total

    def __repr__(self) -> str:
        return f"<Batch {self.id}, {self.name}: {self.total} jobs>"

    def status(self) -> Counts:
        """How many jobs are `waiting`, `running`, `done`, `failed` and `cancelled`."""
        return self._line.call("GET", self._path, BatchStatus).jobs

    def cancel(self) -> int:
        """Returns how many jobs this has ended."""
        return self._line.call("POST", f"{self._path}/cancel", api.Cancelled).cancelled

    def results(self, *, after: int = 0, timeout: float | None = None) -> Iterator[Result]:
        """Yields each job once, as it ends, until all have.

        To resume, give the `position` of the last result as `after`. TimeoutError is raised if no job ends
        for `timeout` seconds. A result counts as fetched if it and all before it were read or saved in turn.
        """
        cursor: int | None = after
        fetched, pauses, since = after, _pauses(), time.monotonic()
        while cursor is not None:
            page = self._line.call("GET", f"{self._path}/results?after={cursor}", api.ResultPage)
            marked, unbroken = fetched, fetched == cursor
            for job in page.results:
                yield (result := Result(self._line, job))
                if unbroken := unbroken and result._collected:
                    fetched = job.position
            if fetched > marked:
                body = io.BytesIO(msgspec.json.encode(api.Fetched(fetched)))
                self._line.call("POST", f"{self._path}/fetched", api.Fetched, body)
            cursor = page.next
            if page.results:
                pauses, since = _pauses(), time.monotonic()
            elif cursor is not None:
                if timeout is not None and time.monotonic() - since >= timeout:
                    raise TimeoutError(f"no job of batch {self.id} has ended for {timeout:g} s")
                time.sleep(next(pauses))


class Client:
    """Talks to the project at `url`. Use each client from one thread.

    Once the server has answered, an outage is waited out for up to `patience` seconds.
    """

    def __init__(self, url: str, token: str, *, patience: float = 300) -> None:
        self._line = _Line(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._line.connection.close()

    def batch(self, batch_id: int) -> Batch:
        return Batch(self._line, self._line.call("GET", f"/batches/{batch_id:d}", BatchStatus))

    def submit(
        self,
        app: str,
        jobs: Iterable[Job] | int,
        *,
        shared: Job | None = None,
        name: str = "",
        owner: str | None = None,
        key: str | None = None,
    ) -> Batch:
        """Submits all the jobs or none; a number stands for that many alike.

        A job's arguments and inputs follow the `shared` ones, and its options override them.
        Submitting the same jobs again under the same `key` returns the first batch.
        """
        upload = lru_cache(maxsize=10_000)(self._upload_path)

        def entry(job: Job) -> JobEntry:
            inputs = {
                open_name: self._upload(io.BytesIO(source))
                if isinstance(source, bytes)
                else upload(Path(source))
                for open_name, source in job.inputs.items()
            }
            return JobEntry(name=job.name, args=job.args, inputs=inputs, **given_options(job))

        count, listed = (jobs, ()) if isinstance(jobs, int) else (None, jobs)
        first = api.Submission(app=app, name=name, owner=owner, shared=entry(shared or Job()), count=count)
        headers = {"Content-Type": api.JSON_LINES, api.KEY_HEADER: key or secrets.token_hex(16)}
        with tempfile.TemporaryFile() as body:
            for line in itertools.chain([first], map(entry, listed)):
                body.write(msgspec.json.encode(line) + b"\n")
            return Batch(self._line, self._line.call("POST", "/batches", BatchStatus, body, headers))

    def _upload_path(self, path: Path) -> str:
        with path.open("rb") as file:
            return self._upload(file)

    def _upload(self, content: BinaryIO) -> str:
        return self._line.call("POST", "/inputs", api.Upload, content).id
