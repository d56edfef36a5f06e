"""Validates and assimilates. Each app has its own lanes, so one app's broken code delays no other."""

import asyncio
import logging
import os
from contextlib import suppress

from musterd.background import BackendContext, BackgroundTask
from musterd.db.connections import Connection
from musterd.lifecycle.model import ValidationResult
from musterd.model.tasks import WorkKind
from musterd.printable import printable
from musterd.results import work_items
from musterd.results.apply_reports import apply_validations
from musterd.results.work_items import WorkItem
from musterd.validation.handlers import LastValidation, Validation, assimilate
from musterd.validation.outputs import Inspection, inspect_small_jobs
from musterd.validation.project_code import LONGEST_ERROR, CodeFailed, CodeRunner, Postponed

WINDOW = 1000
"""The most chores that one lane holds, and the same again of those that have stalled."""
IDLE_REST = 0.1
BUSY_REST = 0.05
LINGER_SECONDS = 30.0
"""How long an idle lane keeps its processes."""
HAND_BACK_SECONDS = 3.0

_CODE_NAMES = {WorkKind.VALIDATE: "the validator", WorkKind.ASSIMILATE: "the assimilator"}

_Outcome = ValidationResult | Postponed | str | None

log = logging.getLogger(__name__)


def _awaits_fetching(case: WorkItem) -> bool:
    """An assimilator is given none of a broadcast's outputs."""
    return case.job.handling.kept or (case.job.spec.broadcast and bool(case.job.spec.outputs))


class _DiskSync:
    """Syncs every file system, since an assimilator may write anywhere. Calls that end together share one."""

    def __init__(self) -> None:
        self._next: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    async def wait(self) -> None:
        self._next = self._next or asyncio.create_task(self._sync())
        await asyncio.shield(self._next)

    async def _sync(self) -> None:
        async with self._turn:
            await asyncio.sleep(BUSY_REST)
            self._next = None
            await asyncio.to_thread(os.sync)


class _Lane:
    """One app's chores of one kind. Each job is worked on by itself, and outcomes are written in batches."""

    def __init__(self, backend: BackendContext, kind: WorkKind, app_id: int) -> None:
        self._place, self._kind, self._app_id = backend, kind, app_id
        project = backend.project
        self._runner = CodeRunner(project.folder, project.settings.lifecycle.project_code_processes)
        self.held: dict[int, tuple[WorkItem, asyncio.Task[_Outcome]]] = {}
        self._disk = _DiskSync()
        self.used_at = self._renewed_at = backend.clock()

    @property
    def backlogged(self) -> bool:
        return sum(task.done() for _, task in self.held.values()) > WINDOW / 2

    async def take_more(self, connection: Connection) -> None:
        now = self.used_at = self._place.clock()
        stalled = sum(case.stalled_for > 0 for case, _ in self.held.values())
        rooms = max(0, WINDOW - (len(self.held) - stalled)), max(0, WINDOW - stalled)
        if any(rooms):
            cases = await work_items.lease_work_items(connection, self._kind, self._app_id, now, *rooms)
            cases = [case for case in cases if case.job.id not in self.held]
            inspected = {}
            if self._kind is WorkKind.VALIDATE:
                inspected = await asyncio.to_thread(inspect_small_jobs, self._place.files, cases)
            for case in cases:
                work = self._work_on(case, inspected.get(case.job.id))
                self.held[case.job.id] = case, asyncio.create_task(work)

    async def _work_on(self, case: WorkItem, inspections: dict[int, Inspection] | None) -> _Outcome:
        """A string is an error."""
        try:
            if self._kind is WorkKind.VALIDATE:
                most = self._place.project.settings.lifecycle.validator_attempts
                validation = LastValidation if 0 < most <= case.failed_attempts + 1 else Validation
                return await validation(case, self._place.files, self._runner).findings(inspections)
            await assimilate(case, self._place.files, self._runner)
            if not case.job.handling.kept:
                await self._disk.wait()  # or a power cut could undo a call that is on record
        except Postponed as postponed:
            return postponed
        except CodeFailed as failure:
            return printable(f"{_CODE_NAMES[self._kind]} {failure}"[:LONGEST_ERROR])
        except Exception as error:
            return printable(f"{_CODE_NAMES[self._kind]} could not run: {error}"[:LONGEST_ERROR])
        return None

    async def write_outcomes(self, connection: Connection) -> None:
        """An outcome is kept until it is written, so a database outage repeats no work."""
        place, now = self._place, self._place.clock()
        outcomes = {
            job_id: task.result()
            for job_id, (_, task) in self.held.items()
            if task.done() and not task.cancelled()
        }
        if findings := {
            job_id: found for job_id, found in outcomes.items() if isinstance(found, ValidationResult)
        }:
            for job_id in await work_items.correct_outputs(connection, [self.held[i][0] for i in findings]):
                del findings[job_id]
            await apply_validations(connection, place.project.settings, place.random, now, findings)
        if assimilated := [job_id for job_id, outcome in outcomes.items() if outcome is None]:
            if kept := [job_id for job_id in assimilated if _awaits_fetching(self.held[job_id][0])]:
                await work_items.keep_for_fetching(connection, kept)
            await work_items.finish_work_items(connection, self._kind, assimilated)
        unfinished = (
            self.held[i][0] for i, outcome in outcomes.items() if isinstance(outcome, Postponed | str)
        )
        if stalls := {case.job.id: case.stalled_for for case in unfinished if case.stalled_for}:
            await work_items.record_stalls(connection, self._kind, stalls)
        if postponed := [job_id for job_id, outcome in outcomes.items() if isinstance(outcome, Postponed)]:
            await work_items.set_leases(connection, self._kind, postponed, now)
        if errors := {job_id: error for job_id, error in outcomes.items() if isinstance(error, str)}:
            await work_items.fail_work_items(connection, self._kind, errors, now)
            log.warning("job %d: %s", *next(iter(errors.items())))
        for job_id in outcomes:
            del self.held[job_id]
        if self.held and abs(now - self._renewed_at) > work_items.LEASE_SECONDS / 4:
            await work_items.set_leases(connection, self._kind, self.held, now + work_items.LEASE_SECONDS)
            self._renewed_at = now

    async def close(self) -> None:
        tasks = [task for _, task in self.held.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._runner.close()

    async def hand_back(self, connection: Connection) -> None:
        await self.write_outcomes(connection)
        await work_items.set_leases(connection, self._kind, self.held, self._place.clock())


class WorkItemTask(BackgroundTask):
    def __init__(self, backend: BackendContext) -> None:
        super().__init__(backend)
        self._lanes: dict[tuple[WorkKind, int], _Lane] = {}

    @property
    def busy(self) -> bool:
        return any(lane.held for lane in self._lanes.values())

    async def step(self) -> float:
        now = self.backend.clock()
        async with self.backend.connection() as connection:
            for lane in self._lanes.values():
                await lane.write_outcomes(connection)
                if not lane.held and now - lane.used_at > LINGER_SECONDS:
                    await lane.close()
            for key in await work_items.due_work_items(connection, list(_CODE_NAMES), now):
                if key not in self._lanes:
                    self._lanes[key] = _Lane(self.backend, *key)
                await self._lanes[key].take_more(connection)
        await asyncio.sleep(0)  # most chores need no more than this
        if any(lane.backlogged for lane in self._lanes.values()):
            return 0
        return BUSY_REST if self.busy else IDLE_REST

    async def close(self) -> None:
        for lane in self._lanes.values():
            await lane.close()
        if self.busy:
            with suppress(Exception):  # the leases then run out
                async with asyncio.timeout(HAND_BACK_SECONDS), self.backend.connection() as connection:
                    for lane in self._lanes.values():
                        await lane.hand_back(connection)
