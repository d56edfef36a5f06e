"""Checks a reported task's stored outputs against its report. These functions block."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter

from msgspec import Struct

from musterd.files.outputs import OutputRecord, ValidatedOutput, by_number, validated_outputs
from musterd.files.store import FileStore, OutputKey
from musterd.files.upload_rows import is_in_row
from musterd.model import archives
from musterd.model.jobs import OutputFile, task_name, upload_name
from musterd.model.launcher import STATUS_FILE, read_status
from musterd.model.tasks import Verdict
from musterd.results.work_items import WorkItem
from musterd.validation.local_outputs import LocalOutputs

_LONGEST_STATUS = 64
_CHUNK_BYTES = 2**16


class Inspection(Struct, gc=False):
    paths: dict[str, str] = {}
    """By open name. An optional output may be absent."""
    fault: str | None = None
    exit_status: int | None = None
    """The status of a program that failed, according to the launcher."""


def _validated(item: WorkItem, replica: int) -> dict[str, ValidatedOutput]:
    """By open name."""
    files = item.job.spec.outputs
    outputs = validated_outputs(item.job.id, replica, item.reported.get(replica, ()), len(files))
    return {files[output.key.number].open_name: output for output in outputs}


def _validated_paths(local: LocalOutputs, item: WorkItem, replica: int) -> dict[str, str]:
    paths = {name: local.location(output.key) for name, output in _validated(item, replica).items()}
    return {
        name: path for name, path in paths.items() if name != STATUS_FILE and path and os.path.exists(path)
    }


def canonical_paths(local: LocalOutputs, item: WorkItem, replica: int) -> dict[str, str]:
    """Raises unless every file is just as it was validated."""
    for name, output in _validated(item, replica).items():
        if not _is_intact(output, local.location(output.key)):
            raise OSError(f"the output {name} is missing or damaged in storage")
    return _validated_paths(local, item, replica)


def _is_intact(output: ValidatedOutput, path: str | None) -> bool:
    with suppress(FileNotFoundError):
        return path is not None and os.stat(path).st_size == output.nbytes and output.md5 in ("", _md5(path))
    return False


def inspect_job(local: LocalOutputs, item: WorkItem) -> dict[int, Inspection]:
    """By replica, for the tasks that a validator must see."""
    return {
        task.replica: _inspect_task(local, item, task.replica)
        if task.verdict == Verdict.PENDING
        else Inspection(_validated_paths(local, item, task.replica))
        for task in item.job.to_examine()
    }


def _inspect_task(local: LocalOutputs, item: WorkItem, replica: int) -> Inspection:
    """Whether the outputs are those that the host reported. Lists them in `item.stored`."""
    outputs = item.job.spec.outputs
    stored = item.stored[replica] = []
    paths, fault = {}, None
    for number, record in enumerate(by_number(item.reported.get(replica, ()), len(outputs))):
        output = outputs[number]
        if output.optional and record is None:  # only the report proves who made it
            continue
        record = record or OutputRecord(
            upload_name(task_name(item.name, replica), item.job.id, number), 0, ""
        )
        key, found, matches = OutputKey(item.job.id, replica, number, record.version), None, False
        for version, path, size in _uploads(local, key, record.md5):
            md5 = _md5(path)
            found = OutputRecord(record.name, size, record.md5 or md5, version)
            if matches := found.md5.lower() == md5:
                paths[output.open_name] = path
                break
        if found:
            stored.append(found)
            if not matches:
                fault = f"its output {output.open_name} does not have the MD5 that it reported"
        elif not output.optional:
            fault = f"its output {output.open_name} was not uploaded"
    if not fault and any(output.archive for output in outputs):
        fault = _archive_fault(outputs, paths)
    return _with_status(paths, fault) if STATUS_FILE in paths else Inspection(paths, fault)


def _archive_fault(outputs: Sequence[OutputFile], paths: dict[str, str]) -> str | None:
    delivery = archives.Delivery()
    for output in sorted(outputs, key=attrgetter("archive")):
        if path := paths.get(output.open_name):
            try:
                if output.archive:
                    delivery.add_archive(path, output.open_name)
                else:
                    delivery.add_file(path, archives.delivered_name(output))
            except archives.BadArchive as error:
                return f"its output {output.open_name} {error}"
    return None


def _uploads(local: LocalOutputs, key: OutputKey, md5: str) -> Iterator[tuple[str, str, int]]:
    """Each upload's version, path and size. The likeliest to be the reported one comes first."""
    if not local.is_small(key, md5):
        yield from _stored_files(local.files, key, first=bool(md5) and not is_in_row(key))
    for copy in local.small(key):
        yield copy.version, copy.path, copy.nbytes


def _stored_files(files: FileStore, key: OutputKey, *, first: bool) -> Iterator[tuple[str, str, int]]:
    """Newest first. `first` tries `key` before listing the others."""
    if first:
        path = files.location(key)
        with suppress(FileNotFoundError):
            yield key.version, path, os.stat(path).st_size
    for other, stored in reversed(files.versions(key).items()):
        if not (first and other == key):
            yield other.version, files.location(other), stored.nbytes


def _md5(path: str) -> str:
    digest = hashlib.md5()  # file_digest would clear a large buffer for every small file
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            digest.update(chunk)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def _with_status(paths: dict[str, str], fault: str | None) -> Inspection:
    """The program's own failure says more than the `fault` of its outputs."""
    with open(paths.pop(STATUS_FILE), "rb") as file:
        status = read_status(file.read(_LONGEST_STATUS))
    if status is None:
        return Inspection(paths, f"its output {STATUS_FILE} is not the launcher's")
    if status.timed_out:
        return Inspection(paths, "it ran past its walltime", status.exit_status)
    if status.exit_status:
        return Inspection(paths, f"its program exited with status {status.exit_status}", status.exit_status)
    return Inspection(paths, fault)
