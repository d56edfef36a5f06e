"""The outputs of a project on this machine, for `client.fetching`."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

from musterd.cli.access import LocalAccess
from musterd.client.fetching import PAGE, Absent, Delivery, Wanted, replica_path
from musterd.files.store import OutputKey
from musterd.files.upload_rows import is_in_row, read_contents
from musterd.model.routes import OpenBroadcast
from musterd.model.views import JobDetail
from musterd.results import delivery
from musterd.steering.replicas import read_replicas


def _wanted(folder: str, outputs: Iterable[delivery.NamedOutput]) -> list[Wanted[OutputKey]]:
    return [Wanted(folder + one.name, one.output.nbytes, one.output.md5, one.output.key) for one in outputs]


class StoredOutputs:
    def __init__(self, access: LocalAccess) -> None:
        self._run, self._connection, self._files = access.run, access.caller.connection, access.caller.files()

    def results(self, batch_id: int, after: int) -> list[Delivery[OutputKey]]:
        return [
            Delivery(one.job.position, one.job.state == "done", _wanted(f"{one.job.name}/", one.outputs))
            for one in self._run(delivery.read_results(self._connection, batch_id, after, PAGE))
        ]

    def of_broadcast(self, broadcast: OpenBroadcast) -> list[Wanted[OutputKey]]:
        return _wanted(
            f"{broadcast.name}/", self._run(delivery.read_broadcast(self._connection, broadcast.id))
        )

    def of_replicas(self, job: JobDetail) -> list[Wanted[OutputKey]]:
        found = self._run(read_replicas(self._connection, job.id, [task.replica for task in job.history]))
        return [each for one in found for each in _wanted(replica_path(job, one.number, ""), one.outputs)]

    def contents(self, keys: Sequence[OutputKey]) -> list[bytes | None]:
        contents = self._run(read_contents(self._connection, keys))
        return [contents.get(key) for key in keys]

    def write(self, key: OutputKey, file: BinaryIO) -> None:
        if is_in_row(key) or not (stored := self._files.stat(key)):
            raise Absent
        file.writelines(self._files.chunks(key, stored.nbytes))

    def mark_fetched(self, batch_id: int, position: int) -> None:
        self._run(delivery.mark_fetched(self._connection, batch_id, position))
