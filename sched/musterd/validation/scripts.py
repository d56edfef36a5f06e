"""Command lines of scripts written for BOINC's script_validator and script_assimilator."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from musterd.model.limits import MAX_TASKS
from musterd.model.task_result import TaskResult
from musterd.model.tasks import Ending

TRY_LATER = 3
"""A validator script's exit status for a temporary failure."""

ERROR_MASKS = {
    Ending.REFUSED: 1,
    Ending.DEPENDENCY: 1,
    Ending.TOO_MANY_ERRORS: 2,
    Ending.NO_AGREEMENT: 4,
    Ending.TOO_MANY_TASKS: 8,
    Ending.CANCELLED: 16,
}


class ScriptArguments(Struct, frozen=True):
    """A result, with its ids and paths as a script gets them."""

    result: TaskResult
    result_id: int
    batch_id: int
    files: Mapping[str, str]
    inputs_folder: str = ""
    stderr_file: str = ""


def result_id(job_id: int, replica: int) -> int:
    return job_id * MAX_TASKS + replica


def find_program(folder: Path, name: str) -> str | None:
    """In the project's bin folder, in the project's own, or on PATH."""
    for candidate in (folder / "bin" / name, folder / name):
        if candidate.is_file() and os.access(candidate, os.X_OK):
            return str(candidate.absolute())
    return None if os.sep in name else shutil.which(name)


def _keywords(given: ScriptArguments, suffix: str = "") -> dict[str, list[str]]:
    return {
        f"files{suffix}": list(given.files.values()),
        f"result_id{suffix}": [str(given.result_id)],
        f"runtime{suffix}": [f"{given.result.elapsed:f}"],
        f"stderr_file{suffix}": [given.stderr_file],
        f"host_id{suffix}": [str(given.result.host)],
        f"user_id{suffix}": [str(given.result.user)],
        f"app_version{suffix}": [given.result.version],
        "inputs_folder": [given.inputs_folder],
    }


def _command(
    folder: Path, script: str, default: Sequence[str], keywords: Mapping[str, list[str]]
) -> list[str]:
    """Words that are no keywords stay, as in `python3 check.py`. With no keyword, the default ones follow."""
    program, *words = shlex.split(script)
    if not keywords.keys() & words:
        words += default
    arguments = [argument for word in words for argument in keywords.get(word, [word])]
    return [find_program(folder, program) or program, *arguments]


def init_command(folder: Path, script: str, given: ScriptArguments) -> list[str]:
    return _command(folder, script, ["files"], _keywords(given))


def compare_command(folder: Path, script: str, one: ScriptArguments, other: ScriptArguments) -> list[str]:
    return _command(folder, script, ["files", "files2"], _keywords(one) | _keywords(other, "2"))


def assimilate_command(folder: Path, script: str, given: ScriptArguments, ending: Ending) -> list[str]:
    result = given.result
    keywords = _keywords(given) | {
        "files2": [word for name, path in given.files.items() for word in (path, name)],
        "wu_id": [str(result.job_id)],
        "wu_name": [result.job_name],
        "batch_id": [str(given.batch_id)],
    }
    if ending is Ending.DONE:
        return _command(folder, script, ["wu_id", "files"], keywords)
    error = ["--error", str(ERROR_MASKS[ending]), result.job_name, str(result.job_id), str(given.batch_id)]
    return _command(folder, script, [], {keyword: [] for keyword in keywords}) + error
