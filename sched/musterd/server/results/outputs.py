"""A reported task's stored outputs. These functions block."""

import hashlib
import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from musterd.protocol.jobs import task_name, upload_name
from musterd.protocol.launcher import STATUS_FILE, read_status
from musterd.protocol.tasks import Verdict
from musterd.store.chores import Case
from musterd.store.files import FileStore, OutputKey

_LONGEST_STATUS = 64
_CHUNK_BYTES = 2**16


class Inspection(Struct, gc=False):
    paths: dict[str, str] = {}
    """By open name. An optional output may be absent."""
    fault: str | None = None
    exit_status: int | None = None
    """Of a program that failed, according to the launcher."""


class _TooLarge(Exception):
    pass


def stored_outputs(files: FileStore, case: Case, replica: int) -> dict[str, str]:
    paths = {
        output.open_name: files.location(OutputKey(case.job.id, replica, number))
        for number, output in enumerate(case.job.spec.outputs)
    }
    return {name: path for name, path in paths.items() if os.path.exists(path)}


def inspect_job(files: FileStore, case: Case, largest: float = math.inf) -> dict[int, Inspection]:
    """By replica, for the tasks that a validator must see."""
    return {
        task.replica: _inspect_task(files, case, task.replica, largest)
        if task.verdict == Verdict.PENDING
        else Inspection(stored_outputs(files, case, task.replica))
        for task in case.job.to_examine()
    }


def inspect_small_jobs(files: FileStore, cases: Iterable[Case]) -> dict[int, dict[int, Inspection]]:
    """By job id. A thread for each job would cost more than reading it. Slow or failing ones are left out."""
    inspections = {}
    for case in cases if files.is_local else ():
        with suppress(_TooLarge, OSError):
            inspections[case.job.id] = inspect_job(files, case, _CHUNK_BYTES)
    return inspections


def sound_jobs(files: FileStore, cases: Iterable[Case], until: float) -> set[int]:
    """Of jobs with one task, those whose small outputs are just as reported. Stops at `until`."""
    sound = set()
    for case in cases:
        if time.monotonic() >= until:
            break
        ((replica, reported),) = case.reported.items()
        with suppress(_TooLarge, OSError):
            fault = _inspect_task(files, case, replica, _CHUNK_BYTES).fault
            if not fault and sorted(case.stored[replica]) == sorted(reported):
                sound.add(case.job.id)
    return sound


def _inspect_task(files: FileStore, case: Case, replica: int, largest: float) -> Inspection:
    """Whether the outputs are those that the host reported. Lists them in `case.stored`."""
    # An upload's name ends with the job's id and the output's number.
    reported = {tuple(name.split("_")[-2:]): (name, md5) for name, _, md5 in case.reported.get(replica, ())}
    stored = case.stored[replica] = []
    paths, fault = {}, None
    for number, output in enumerate(case.job.spec.outputs):
        unreported = upload_name(task_name(case.name, replica), case.job.id, number), ""
        name, md5 = reported.get((str(case.job.id), str(number)), unreported)
        path = files.location(OutputKey(case.job.id, replica, number))
        try:
            size = os.stat(path).st_size
        except FileNotFoundError:
            if not output.optional:
                fault = f"its output {output.open_name} was not uploaded"
            continue
        if size > largest:
            raise _TooLarge
        paths[output.open_name] = path
        stored.append((name, size, md5))
        if md5 and md5.lower() != _md5(path):
            fault = f"its output {output.open_name} does not have the MD5 that it reported"
    return _with_status(paths) if STATUS_FILE in paths and not fault else Inspection(paths, fault)


def _md5(path: str) -> str:
    digest = hashlib.md5()  # file_digest would clear a large buffer for every small file
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            digest.update(chunk)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def _with_status(paths: dict[str, str]) -> Inspection:
    with open(paths.pop(STATUS_FILE), "rb") as file:
        status = read_status(file.read(_LONGEST_STATUS))
    if status is None:
        return Inspection(paths, f"its output {STATUS_FILE} is not the launcher's")
    if status.timed_out:
        return Inspection(paths, "it ran past its walltime", status.exit_status)
    if status.exit_status:
        return Inspection(paths, f"its program exited with status {status.exit_status}", status.exit_status)
    return Inspection(paths)
