"""A task's list of outputs. Its host reports it and validation corrects it. Only these are delivered."""

import hashlib
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import is_in_row


class OutputRecord(Struct, array_like=True, frozen=True, order=True, gc=False):
    name: str
    """The upload's name, which ends with the output's number."""
    nbytes: float
    md5: str
    version: str = ""


decode_outputs = msgspec.msgpack.Decoder(list[OutputRecord]).decode


class ValidatedOutput(Struct, frozen=True, gc=False):
    key: OutputKey
    nbytes: int
    md5: str
    """Empty if neither its host nor an earlier release or server recorded one."""

    def matches(self, chunks: Iterable[bytes]) -> bool:
        digest, nbytes = hashlib.md5(), 0
        for chunk in chunks:
            digest.update(chunk)
            nbytes += len(chunk)
        return nbytes == self.nbytes and self.md5 in ("", digest.hexdigest())

    def is_intact(self, files: FileStore, contents: Mapping[OutputKey, bytes]) -> bool:
        """Reads the whole file, unless it is in a row. `contents` is what `read_contents` gave."""
        if is_in_row(self.key):
            return self.key in contents and self.matches([contents[self.key]])
        stored = files.stat(self.key)
        try:
            return stored is not None and self.matches(files.chunks(self.key, stored.nbytes))
        except FileNotFoundError:
            return False


def by_number(records: Iterable[OutputRecord], count: int) -> list[OutputRecord | None]:
    """One entry for each of a job's `count` outputs."""
    listed = {record.name.rpartition("_")[2]: record for record in records}
    return [listed.get(str(number)) for number in range(count)]


def validated_outputs(
    job_id: int, replica: int, records: Iterable[OutputRecord], count: int
) -> list[ValidatedOutput]:
    """The outputs of a validated task. Files uploaded after its validation are not among them."""
    return [
        ValidatedOutput(
            OutputKey(job_id, replica, number, record.version), int(record.nbytes), record.md5.lower()
        )
        for number, record in enumerate(by_number(records, count))
        if record
    ]
