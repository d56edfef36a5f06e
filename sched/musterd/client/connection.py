"""Calls a server's API."""

import io
import os
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from http import HTTPStatus
from typing import BinaryIO, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import tenacity
import urllib3
from urllib3.exceptions import HTTPError

from musterd.errors import MusterdError
from musterd.model import api
from musterd.model.routes import Q, R, Route

T = TypeVar("T")

PATIENCE = 300

_SILENCE_SECONDS = 900  # a large submission is answered only once it is stored
_CONNECTIONS = 16  # fetching downloads that many files at once
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_CHUNK_BYTES = 2**16
_PASSING_FAILURES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Refused(MusterdError):
    status = 0


def output_path(job_id: int, name: str, replica: int | None = None) -> str:
    task = "" if replica is None else f"/tasks/{replica}"
    return f"/jobs/{job_id}{task}/outputs/{quote(name)}"


def _not_text(error: UnicodeEncodeError) -> MusterdError:
    return MusterdError(f"{error.object[:100]!r} is not UTF-8 text")


def encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError as error:
        raise _not_text(error) from None


class _UnreadableFile(Exception):
    """Carries an OSError past urllib3, which would take it for the network's."""


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    try:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")
    except OSError as error:
        raise _UnreadableFile(error) from None


class Connection:
    """A connection to the server. Every call is safe to repeat, so a failed one is tried again."""

    def __init__(self, url: str, token: str, patience: float) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise MusterdError(f"{url!r} is not a project's address, such as http://127.0.0.1:8000/")
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise MusterdError("that is not a token; `musterd token add` makes one")
        self._pool = urllib3.PoolManager(timeout=_SILENCE_SECONDS, retries=False, maxsize=_CONNECTIONS)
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

    def close(self) -> None:
        self._pool.clear()

    def ask(self, route: Route[Q, R], request: Q) -> R:
        if route.method == "POST":
            return self.post(route.path, request, route.reply)
        return self.get(route.path, request, route.reply)

    def get(self, path: str, query: msgspec.Struct, kind: type[T]) -> T:
        try:
            encoded = urlencode(msgspec.to_builtins(query))
        except UnicodeEncodeError as error:
            raise _not_text(error) from None
        return self.call("GET", f"{path}?{encoded}", kind)

    def post(self, path: str, body: msgspec.Struct, kind: type[T]) -> T:
        return self.call("POST", path, kind, io.BytesIO(encode(body)))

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
        with self._pool.request(
            method, self._base + path, body=body and _chunks(body), headers=headers, preload_content=False
        ) as response:
            self._reached = True
            if response.status != HTTPStatus.OK:
                try:
                    problem = msgspec.json.decode(response.read(), type=api.Problem).error
                except msgspec.MsgspecError:
                    problem = f"{self._url} answered {response.status} {response.reason}"
                if response.status in _PASSING_FAILURES:
                    raise HTTPError(problem)
                refusal = Refused(problem)
                refusal.status = response.status
                raise refusal
            reply.seek(0)
            reply.truncate()
            shutil.copyfileobj(response, reply, _CHUNK_BYTES)
