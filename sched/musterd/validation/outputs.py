"""Checks a reported task's stored outputs against its report. These functions block."""

import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from musterd.files.outputs import OutputRecord, ValidatedOutput, by_number, validated_outputs
from musterd.files.store import FileStore, OutputKey
from musterd.model.jobs import task_name, upload_name
from musterd.model.launcher import STATUS_FILE, read_status
from musterd.model.tasks import Verdict
from musterd.results.work_items import WorkItem

_LONGEST_STATUS = 64
_CHUNK_BYTES = 2**16


class Inspection(Struct, gc=False):
    paths: dict[str, str] = {}
    """By open name. An optional output may be absent."""
    fault: str | None = None
    exit_status: int | None = None
    """The status of a program that failed, according to the launcher."""


class _TooLarge(Exception):
    pass


def _validated(item: WorkItem, replica: int) -> dict[str, ValidatedOutput]:
    """By open name."""
    files = item.job.spec.outputs
    outputs = validated_outputs(item.job.id, replica, item.reported.get(replica, ()), len(files))
    return {files[output.key.number].open_name: output for output in outputs}


def _validated_paths(files: FileStore, item: WorkItem, replica: int) -> dict[str, str]:
    paths = {name: files.location(output.key) for name, output in _validated(item, replica).items()}
    return {name: path for name, path in paths.items() if name != STATUS_FILE and os.path.exists(path)}


def canonical_paths(files: FileStore, item: WorkItem, replica: int) -> dict[str, str]:
    """Raises unless every file is just as it was validated."""
    for name, output in _validated(item, replica).items():
        if not output.is_intact(files):
            raise OSError(f"the output {name} is missing or damaged in storage")
    return _validated_paths(files, item, replica)


def inspect_job(files: FileStore, item: WorkItem, largest: float = math.inf) -> dict[int, Inspection]:
    """By replica, for the tasks that a validator must see."""
    return {
        task.replica: _inspect_task(files, item, task.replica, largest)
        if task.verdict == Verdict.PENDING
        else Inspection(_validated_paths(files, item, task.replica))
        for task in item.job.to_examine()
    }


def inspect_small_jobs(files: FileStore, items: Iterable[WorkItem]) -> dict[int, dict[int, Inspection]]:
    """By job id. A thread for each job would cost more than reading it. Slow or failing ones are left out."""
    inspections = {}
    for item in items if files.is_local else ():
        with suppress(_TooLarge, OSError):
            inspections[item.job.id] = inspect_job(files, item, _CHUNK_BYTES)
    return inspections


def well_formed_jobs(files: FileStore, items: Iterable[WorkItem], until: float) -> set[int]:
    """The single-task jobs whose small outputs are just as reported. Stops at `until`."""
    well_formed = set()
    for item in items:
        if time.monotonic() >= until:
            break
        ((replica, reported),) = item.reported.items()
        with suppress(_TooLarge, OSError):
            fault = _inspect_task(files, item, replica, _CHUNK_BYTES).fault
            if not fault and sorted(item.stored[replica]) == sorted(reported):
                well_formed.add(item.job.id)
    return well_formed


def _inspect_task(files: FileStore, item: WorkItem, replica: int, largest: float) -> Inspection:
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
        for version, path, size in _uploads(files, key, first=bool(record.md5)):
            if size > largest:
                raise _TooLarge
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
    return _with_status(paths, fault) if STATUS_FILE in paths else Inspection(paths, fault)


def _uploads(files: FileStore, key: OutputKey, *, first: bool) -> Iterator[tuple[str, str, int]]:
    """Each upload's version, path and size, newest first. `first` tries `key` before listing the others."""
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
