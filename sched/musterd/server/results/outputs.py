"""A reported task's stored outputs. These functions block."""

import hashlib
from pathlib import Path

from msgspec import Struct

from musterd.protocol.jobs import task_name, upload_name
from musterd.protocol.launcher import STATUS_FILE, read_status
from musterd.store.chores import Case
from musterd.store.files import FileStore, OutputKey

_LONGEST_STATUS = 64


class Inspection(Struct):
    paths: dict[str, Path] = {}
    """By open name. An optional output may be absent."""
    fault: str | None = None
    exit_status: int | None = None
    """Of a program that failed, according to the launcher."""


def stored_outputs(files: FileStore, case: Case, replica: int) -> dict[str, Path]:
    paths = {
        output.open_name: files.output_path(OutputKey(case.job.id, replica, number))
        for number, output in enumerate(case.job.spec.outputs)
    }
    return {name: path for name, path in paths.items() if path.exists()}


def inspect_outputs(files: FileStore, case: Case, replica: int) -> Inspection:
    """Whether the outputs are those that the host reported. Lists them in `case.stored`."""
    paths = stored_outputs(files, case, replica)
    reported = {name: md5 for name, _, md5 in case.reported.get(replica, ())}
    stored = case.stored[replica] = []
    fault = None
    for number, output in enumerate(case.job.spec.outputs):
        name = upload_name(task_name(case.name, replica), case.job.id, number)
        if path := paths.get(output.open_name):
            md5 = reported.get(name, "")
            stored.append((name, path.stat().st_size, md5))
            if md5 and md5.lower() != _md5(path):
                fault = f"its output {output.open_name} does not have the MD5 that it reported"
        elif not output.optional:
            fault = f"its output {output.open_name} was not uploaded"
    return _with_status(paths) if STATUS_FILE in paths and not fault else Inspection(paths, fault)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def _with_status(paths: dict[str, Path]) -> Inspection:
    with paths.pop(STATUS_FILE).open("rb") as file:
        status = read_status(file.read(_LONGEST_STATUS))
    if status is None:
        return Inspection(paths, f"its output {STATUS_FILE} is not the launcher's")
    if status.timed_out:
        return Inspection(paths, "it ran past its walltime", status.exit_status)
    if status.exit_status:
        return Inspection(paths, f"its program exited with status {status.exit_status}", status.exit_status)
    return Inspection(paths)
