"""Validates and assimilates one job, as its app's `Handling` says."""

import asyncio
from collections.abc import Callable, Mapping
from itertools import combinations

from msgspec.structs import asdict, replace

from musterd.apps.version_names import VersionName
from musterd.exit_status import how_it_ended
from musterd.lifecycle.model import ValidationResult
from musterd.model.task_result import TaskResult
from musterd.model.tasks import Verdict
from musterd.printable import printable
from musterd.results.work_items import WorkItem
from musterd.validation import scripts
from musterd.validation.code_process import Call, CallFunction, CompareOutputs, Reply
from musterd.validation.comparisons import same_outputs
from musterd.validation.job_files import InputsGone, JobFiles
from musterd.validation.local_outputs import LocalOutputs
from musterd.validation.outputs import Inspection, canonical_paths, inspect_job
from musterd.validation.project_code import LONGEST_ERROR, CodeFailed, CodeRunner
from musterd.validation.script_calls import script_arguments, script_call, with_job_files
from musterd.validation.unpacking import unpacked


def _result(item: WorkItem, state: str, replica: int | None, paths: dict[str, str]) -> TaskResult:
    job = item.job
    task = None if replica is None else job.tasks[replica]
    version, stderr = (task and item.made_with.get(task.replica)) or (VersionName(), "")
    return TaskResult(
        job_id=job.id,
        job_name=item.name,
        batch_id=job.batch_id,
        args=item.args,
        state=state,
        replica=replica,
        elapsed=task.elapsed if task else 0.0,
        files=paths,
        stderr=stderr,
        host=task.host_id if task else None,
        user=task.user_id if task else None,
        **asdict(version),
    )


def _script_failure(reply: Reply) -> str:
    how = how_it_ended(reply.exit_status)
    return f"{how}: {reply.output}" if reply.output else how


class Validation:
    def __init__(self, item: WorkItem, local: LocalOutputs, job_files: JobFiles, runner: CodeRunner) -> None:
        self._item, self._local, self._job_files, self._runner = item, local, job_files, runner
        self._handling = item.job.handling

    async def run(self) -> ValidationResult:
        try:
            return await self._run()
        except InputsGone:
            if self._item.job.canonical is None:
                raise
        # The job has its answer, so a late result can still earn credit by being the same.
        self._handling = replace(self._handling, validator="bytewise")
        return await self._run()

    async def _run(self) -> ValidationResult:
        item = self._item
        inspections = await asyncio.to_thread(inspect_job, self._local, item)
        paths = {replica: each.paths for replica, each in inspections.items() if not each.fault}
        if self._handling.validator != "numeric" and ":" not in self._handling.validator:
            return await self._judge(inspections, paths)
        async with unpacked(self._local.files, item.job.spec, paths) as files:
            return await self._judge(inspections, files)

    async def _judge(
        self, inspections: Mapping[int, Inspection], files: Mapping[int, dict[str, str]]
    ) -> ValidationResult:
        item = self._item
        faults = {replica: inspection.fault for replica, inspection in inspections.items()}
        ignored = {output.open_name for output in item.job.spec.outputs if output.no_validate}
        if self._handling.validator == "script" and self._handling.boinc_scripts:
            ignored.clear()  # BOINC's scripts get every output
        well_formed = {}
        for replica, found in files.items():
            paths = {name: path for name, path in found.items() if name not in ignored}
            result = _result(item, "running", replica, paths)
            if item.job.tasks[replica].verdict == Verdict.PENDING:
                faults[replica] = await self._fault(result)
            if not faults[replica]:
                well_formed[replica] = result
        pairs = [] if item.job.spec.broadcast else combinations(sorted(well_formed), 2)
        return ValidationResult(
            faults,
            {
                (a, b)
                for a, b in pairs
                if item.job.canonical in (None, a, b)
                and not await self._agree(well_formed[a], well_formed[b])
            },
            {replica: i.exit_status for replica, i in inspections.items() if i.exit_status is not None},
        )

    async def _fault(self, result: TaskResult) -> str | None:
        handling = self._handling
        if ":" in handling.validator:
            return None if await self._ask_function(result, None) else "the validator rejected it"
        if handling.validator == "script" and handling.init_script:
            reply = await self._ask_script(scripts.init_command, handling.init_script, result)
            if reply.exit_status:
                return f"the validator {_script_failure(reply)}".replace("\0", "")
        return None

    async def _agree(self, one: TaskResult, other: TaskResult) -> bool:
        handling = self._handling
        packed = [output.open_name for output in self._item.job.spec.outputs if output.gzip_when_done]
        if handling.validator == "bytewise" and not packed:  # a small packed file may take long to unpack
            return await asyncio.to_thread(same_outputs, one, other, packed)
        if handling.validator in ("bytewise", "numeric"):
            tolerances = handling.tolerance, handling.absolute_tolerance
            call = CompareOutputs(
                (one, other), packed, tolerances if handling.validator == "numeric" else None
            )
            return bool((await self._call(call)).truth)
        if ":" in handling.validator:
            return await self._ask_function(one, other)
        if handling.validator == "script" and handling.compare_script:
            reply = await self._ask_script(scripts.compare_command, handling.compare_script, one, other)
            return reply.exit_status == 0
        return True

    async def _call(self, call: Call) -> Reply:
        return await self._runner.call(
            call, self._handling.time_limit, self._item, stoppable=True, files=self._job_files
        )

    async def _ask_function(self, one: TaskResult, other: TaskResult | None) -> bool:
        call = CallFunction(self._handling.validator, (one, other))
        truth = (await self._call(call)).truth
        if truth is None:
            raise CodeFailed("returned None; it must return True or False")
        return truth

    async def _ask_script(
        self, command: Callable[..., list[str]], script: str, *results: TaskResult
    ) -> Reply:
        async with script_arguments(self._item, self._local.files, *results) as given:
            given = await with_job_files(given, script, self._job_files)
            reply = await self._call(script_call(self._item, command(self._runner.folder, script, *given)))
        if reply.exit_status < 0 or reply.exit_status == scripts.TRY_LATER:
            raise CodeFailed(_script_failure(reply))
        return reply


class FinalValidation(Validation):
    """The last attempt. A validator failure rejects the result, so that none blocks its job for ever."""

    async def _fault(self, result: TaskResult) -> str | None:
        try:
            return await super()._fault(result)
        except CodeFailed as failure:
            return printable(f"on its last attempt the validator {failure}"[:LONGEST_ERROR])

    async def _agree(self, one: TaskResult, other: TaskResult) -> bool:
        try:
            return await super()._agree(one, other)
        except CodeFailed:
            return False


async def assimilate(item: WorkItem, local: LocalOutputs, job_files: JobFiles, runner: CodeRunner) -> None:
    if item.job.handling.kept:  # the app no longer has an assimilator
        return
    job, handling = item.job, item.job.handling
    assert job.ending
    paths = (
        {} if job.canonical is None else await asyncio.to_thread(canonical_paths, local, item, job.canonical)
    )
    result = _result(item, job.ending.state, job.canonical, paths)
    if ":" in handling.assimilator:
        async with unpacked(local.files, job.spec, {0: paths}) as files:
            result = _result(item, job.ending.state, job.canonical, files[0])
            await runner.call(
                CallFunction(handling.assimilator, (result,)), handling.time_limit, item, files=job_files
            )
    elif handling.assimilator == "script":
        async with script_arguments(item, local.files, result) as arguments:
            [given] = await with_job_files(arguments, handling.assimilate_script, job_files)
            command = scripts.assimilate_command(runner.folder, handling.assimilate_script, given, job.ending)
            reply = await runner.call(script_call(item, command), handling.time_limit, item)
        if reply.exit_status:
            raise CodeFailed(_script_failure(reply))
