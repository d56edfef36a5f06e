"""Sends a batch to a server."""

import itertools
import secrets
import tempfile
from collections.abc import Iterable
from typing import BinaryIO

from musterd.client.connection import Connection, T, encode
from musterd.client.inputs import InputSender
from musterd.model import api, routes
from musterd.model.submission import JobEntry
from musterd.model.views import BatchStatus


def find_batch_ids(connection: Connection, reference: str, owner: str | None) -> list[int]:
    """Oldest first."""
    found = connection.ask(routes.BATCH, routes.NamedBatchRequest(batch=reference, owner=owner)).batches
    return [batch.id for batch in reversed(found)]


class Submitter:
    """For one batch. `inputs` turns each job's files into what its entry holds."""

    def __init__(self, connection: Connection) -> None:
        # An empty page. It shows a wrong address or token at once, and lets a lost submission be repeated.
        connection.call("GET", "/batches?before=0", api.BatchPage)
        self._connection = connection
        self.inputs = InputSender(self._upload)

    def submit(self, first: api.Submission, jobs: Iterable[JobEntry], key: str | None = None) -> BatchStatus:
        return self.post("/batches", BatchStatus, first, jobs, key)

    def post(
        self, path: str, kind: type[T], first: object, rest: Iterable[object], key: str | None = None
    ) -> T:
        """As JSON Lines."""
        headers = {"Content-Type": api.JSON_LINES, api.KEY_HEADER: key or secrets.token_hex(16)}
        with tempfile.TemporaryFile() as body:
            for line in itertools.chain([first], rest):
                body.write(encode(line) + b"\n")
            return self._connection.call("POST", path, kind, body, headers)

    def _upload(self, content: BinaryIO) -> str:
        return self._connection.call("POST", "/inputs", api.Upload, content).id
