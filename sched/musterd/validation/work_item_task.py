"""Validates and assimilates. Each app has its own workers, so one app's broken code delays no other."""

import asyncio
import logging
import math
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
from musterd.validation.handlers import FinalValidation, Validation, assimilate
from musterd.validation.job_files import JobFiles
from musterd.validation.local_outputs import CopyGroup
from musterd.validation.project_code import LONGEST_ERROR, CodeFailed, CodeRunner, Postponed

WINDOW = 1000
"""The most items that one worker holds, and the same again of those that have stalled."""
MAX_BLOCKED = 10_000
"""The most that it holds besides, while their outcomes wait for a lock."""
IDLE_INTERVAL = 0.1
BUSY_INTERVAL = 0.05
LINGER_SECONDS = 30.0
"""How long an idle worker keeps its processes."""
RELEASE_SECONDS = 3.0

_CODE_NAMES = {WorkKind.VALIDATE: "the validator", WorkKind.ASSIMILATE: "the assimilator"}

_Outcome = ValidationResult | Postponed | str | None

log = logging.getLogger(__name__)


def _awaits_fetching(item: WorkItem) -> bool:
    """An assimilator is given none of a broadcast's outputs."""
    return item.job.handling.kept or (item.job.spec.broadcast and bool(item.job.spec.outputs))


class _DiskSync:
    """Syncs every file system, since an assimilator may write anywhere. Calls that end together share one."""

    def __init__(self) -> None:
        self._next: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        self._next = self._next or asyncio.create_task(self._sync())
        await asyncio.shield(self._next)

    async def _sync(self) -> None:
        async with self._lock:
            await asyncio.sleep(BUSY_INTERVAL)
            self._next = None
            await asyncio.to_thread(os.sync)


class _AppWorker:
    """Runs one app's work items of one kind, each in its own task, and writes their outcomes in batches."""

    def __init__(self, backend: BackendContext, kind: WorkKind, app_id: int) -> None:
        self._backend, self._kind, self._app_id = backend, kind, app_id
        project = backend.project
        self._runner = CodeRunner(project.folder, project.settings.lifecycle.project_code_processes)
        self.held: dict[int, tuple[WorkItem, asyncio.Task[_Outcome]]] = {}
        self._disk, self._copy_turn = _DiskSync(), asyncio.Lock()
        self._blocked: set[int] = set()
        """Held items whose outcome waits for somebody's lock. They take no place in the window."""
        self._locked_users: set[int] = set()
        self.used_at = self._renewed_at = backend.clock()

    @property
    def backlogged(self) -> bool:
        return sum(task.done() for _, task in self.held.values()) - len(self._blocked) > WINDOW / 2

    async def take_more(self, connection: Connection) -> None:
        now = self.used_at = self._backend.clock()
        stalled = sum(item.stalled_for > 0 for item, _ in self.held.values())
        usual = len(self.held) - stalled - min(len(self._blocked), MAX_BLOCKED)
        limits = max(0, WINDOW - usual), max(0, WINDOW - stalled)
        if any(limits):
            items = await work_items.lease_work_items(connection, self._kind, self._app_id, now, *limits)
            group = None
            for item in items:
                if item.job.id not in self.held:
                    if group is None or group.is_full:
                        group = CopyGroup(self._backend, self._kind, self._copy_turn)
                    group.add(item)
                    self.held[item.job.id] = item, asyncio.create_task(self._work_on(item, group))

    async def _work_on(self, item: WorkItem, group: CopyGroup) -> _Outcome:
        """Returns an error as a string, and None for a finished assimilation."""
        try:
            async with group.open(item) as outputs, JobFiles(self._backend, item) as job_files:
                if self._kind is WorkKind.VALIDATE:
                    attempts = self._backend.project.settings.lifecycle.validator_attempts
                    validation = FinalValidation if 0 < attempts <= item.failed_attempts + 1 else Validation
                    return await validation(item, outputs, job_files, self._runner).run()
                await assimilate(item, outputs, job_files, self._runner)
            if not item.job.handling.kept:
                await self._disk.wait()  # or a power cut could undo a call that is recorded as done
        except Postponed as postponed:
            return postponed
        except CodeFailed as failure:
            return printable(f"{_CODE_NAMES[self._kind]} {failure}"[:LONGEST_ERROR])
        except Exception as error:
            return printable(f"{_CODE_NAMES[self._kind]} could not run: {error}"[:LONGEST_ERROR])
        return None

    async def write_outcomes(self, connection: Connection) -> None:
        """An outcome is kept until it is written, so a database outage repeats no work."""
        backend, now = self._backend, self._backend.clock()
        self._blocked.clear()
        outcomes = {
            job_id: task.result()
            for job_id, (_, task) in self.held.items()
            if task.done() and not task.cancelled()
        }
        if validations := {
            job_id: found for job_id, found in outcomes.items() if isinstance(found, ValidationResult)
        }:
            for job_id in await work_items.correct_outputs(
                connection, [self.held[i][0] for i in validations]
            ):
                del validations[job_id]
            for job_id in await apply_validations(
                connection, backend.project.settings, backend.random, now, validations, self._locked_users
            ):
                del outcomes[job_id]  # it stays held, for the next step
                self._blocked.add(job_id)
        if assimilated := [job_id for job_id, outcome in outcomes.items() if outcome is None]:
            if kept := [job_id for job_id in assimilated if _awaits_fetching(self.held[job_id][0])]:
                await work_items.keep_for_fetching(connection, kept)
            await work_items.finish_work_items(connection, self._kind, assimilated)
        unfinished = (
            self.held[i][0] for i, outcome in outcomes.items() if isinstance(outcome, Postponed | str)
        )
        if stalls := {item.job.id: item.stalled_for for item in unfinished if item.stalled_for}:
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

    async def release_leases(self, connection: Connection) -> None:
        await self.write_outcomes(connection)
        await work_items.set_leases(connection, self._kind, self.held, self._backend.clock())


class WorkItemTask(BackgroundTask):
    def __init__(self, backend: BackendContext) -> None:
        super().__init__(backend)
        self._workers: dict[tuple[WorkKind, int], _AppWorker] = {}

    @property
    def busy(self) -> bool:
        return any(worker.held for worker in self._workers.values())

    def next_due(self) -> str:
        used = (worker.used_at for worker in self._workers.values())
        closing = f"'{min(used, default=math.inf) + LINGER_SECONDS}'::float8"
        return f"SELECT least(({work_items.next_due_query(_CODE_NAMES)}), {closing})"

    async def step(self) -> float:
        now = self.backend.clock()
        async with self.backend.connection() as connection:
            for worker in self._workers.values():
                await worker.write_outcomes(connection)
                if not worker.held and now - worker.used_at > LINGER_SECONDS:
                    await worker.close()
                    worker.used_at = math.inf  # nothing to close until it is used again
            for key in await work_items.due_work_items(connection, list(_CODE_NAMES), now):
                if key not in self._workers:
                    self._workers[key] = _AppWorker(self.backend, *key)
                await self._workers[key].take_more(connection)
        await asyncio.sleep(0)  # most items need no more than this
        if any(worker.backlogged for worker in self._workers.values()):
            return 0
        return BUSY_INTERVAL if self.busy else IDLE_INTERVAL

    async def close(self) -> None:
        for worker in self._workers.values():
            await worker.close()
        if self.busy:
            with suppress(Exception):  # the leases then run out
                async with asyncio.timeout(RELEASE_SECONDS), self.backend.connection() as connection:
                    for worker in self._workers.values():
                        await worker.release_leases(connection)
