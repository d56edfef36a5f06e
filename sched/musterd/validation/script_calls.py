"""Sets up one call of a script: plainly, or in the surroundings that BOINC gives it."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from musterd.files.store import FileStore
from musterd.model.jobs import boinc_output_name
from musterd.model.launcher import STATUS_FILE
from musterd.model.task_result import TaskResult
from musterd.results.work_items import WorkItem
from musterd.validation.code_process import RunScript
from musterd.validation.job_files import JobFiles
from musterd.validation.scripts import ScriptArguments, result_id

BOINC_WORKING_FOLDER = "tmp_scripts"
"""BOINC's scripts reach the project's folder as `..`."""


def script_call(item: WorkItem, command: list[str]) -> RunScript:
    return RunScript(command, BOINC_WORKING_FOLDER if item.job.handling.boinc_scripts else "")


@asynccontextmanager
async def script_arguments(
    item: WorkItem, files: FileStore, *results: TaskResult
) -> AsyncIterator[list[ScriptArguments]]:
    if not item.job.handling.boinc_scripts:
        yield [
            ScriptArguments(one, result_id(one.job_id, one.replica or 0), one.batch_id, one.files)
            for one in results
        ]
        return
    with files.scratch_folder() as folder:
        yield await asyncio.to_thread(lambda: [_as_in_boinc(item, one, folder) for one in results])


async def with_job_files(given: list[ScriptArguments], script: str, files: JobFiles) -> list[ScriptArguments]:
    """Writes only the files whose keywords the script's command has."""
    folder = await files.inputs_folder() if "inputs_folder" in script else ""
    return [
        replace(
            one,
            inputs_folder=folder,
            stderr_file=files.stderr_file(one.result) if "stderr_file" in script else "",
        )
        for one in given
    ]


def _as_in_boinc(item: WorkItem, result: TaskResult, folder: str) -> ScriptArguments:
    """Every output has a path, even one that is absent. The files are copies, since scripts move them."""
    spec, replica = item.job.spec, result.replica or 0
    old_id, old_names = item.old_tasks.get(replica, (result_id(result.job_id, replica), ()))
    paths = {}
    for number, output in enumerate(spec.outputs):
        if output.open_name != STATUS_FILE:
            name = boinc_output_name(result.job_name, result.job_id, replica, number, output)
            path = os.path.join(
                folder, os.path.basename(old_names[number]) if number < len(old_names) else name
            )
            if output.open_name in result.files:
                shutil.copyfile(result.files[output.open_name], path)
            paths[output.open_name] = path
    return ScriptArguments(
        result, old_id, result.batch_id if spec.batch_number < 0 else spec.batch_number, paths
    )
