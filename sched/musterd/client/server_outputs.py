"""A server's outputs, for `fetching`."""

from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import BinaryIO

from musterd.client.connection import Connection, Refused, output_path
from musterd.client.fetching import Absent, Delivery, Wanted, replica_path
from musterd.model import api
from musterd.model.routes import OpenBroadcast
from musterd.model.views import JobDetail, Output
from musterd.saving import Damaged

_Key = tuple[str, bytes | None]
"""The path to download it from, and its content if that came with the list."""


def _wanted(job_id: int, job_name: str, outputs: Iterable[Output]) -> list[Wanted[_Key]]:
    return [
        Wanted(f"{job_name}/{one.name}", one.nbytes, one.md5, (output_path(job_id, one.name), one.content))
        for one in outputs
    ]


class ServerOutputs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def results(self, batch_id: int, after: int) -> list[Delivery[_Key]]:
        page = self._connection.call("GET", f"/batches/{batch_id}/results?after={after}", api.ResultPage)
        return [
            Delivery(job.position, job.state == "done", _wanted(job.id, job.name, job.outputs))
            for job in page.results
        ]

    def of_broadcast(self, broadcast: OpenBroadcast) -> list[Wanted[_Key]]:
        return _wanted(broadcast.id, broadcast.name, broadcast.outputs)

    def of_replicas(self, job: JobDetail) -> list[Wanted[_Key]]:
        return [
            Wanted(
                replica_path(job, task.replica, one.name),
                one.nbytes,
                one.md5,
                (output_path(job.id, one.name, task.replica), None),
            )
            for task in job.history
            for one in task.outputs
        ]

    def contents(self, keys: Sequence[_Key]) -> list[bytes | None]:
        return [content for _, content in keys]

    def write(self, key: _Key, file: BinaryIO) -> None:
        try:
            self._connection.transfer("GET", key[0], file)
        except Refused as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                raise Absent from None
            if refusal.status == HTTPStatus.INTERNAL_SERVER_ERROR:
                raise Damaged from None
            raise

    def mark_fetched(self, batch_id: int, position: int) -> None:
        self._connection.post(f"/batches/{batch_id}/fetched", api.Fetched(position), api.Fetched)
