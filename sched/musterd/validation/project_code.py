"""Runs project code in processes of its own, with a time limit."""

import asyncio
import os
import signal
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path

import msgspec

from musterd.exit_status import how_it_ended
from musterd.results.work_items import WorkItem
from musterd.validation import code_process
from musterd.validation.call_queue import CallQueue, QueuedCall
from musterd.validation.code_process import Call, CallFunction, FindFunction, Reply
from musterd.validation.job_files import JobFiles

LONGEST_ERROR = 500
_LONGEST_REPLY = 2**24


class CodeFailed(Exception):
    """It gave no usable answer. The text follows the code's name in a sentence."""


class Postponed(Exception):
    """The call was preempted to let others run. This does not count as a failed attempt."""


class CodeRunner:
    """A process is used again after each answer, so a module is imported once for many calls."""

    def __init__(self, folder: Path, processes: int) -> None:
        self.folder = folder
        self._queue = CallQueue(processes)
        self._idle: list[Process] = []

    async def call(
        self,
        call: Call,
        time_limit: float,
        item: WorkItem | None = None,
        *,
        stoppable: bool = False,
        files: JobFiles | None = None,
    ) -> Reply:
        """If it gives no answer in time, `item.stalled_for` says how long it ran."""
        queued = QueuedCall()
        if item:
            queued.stalled_for = item.stalled_for
            queued.users = {task.user_id for task in item.job.tasks.values()}
        async with self._queue.take(queued):
            is_new = not self._idle
            process = await self._start() if is_new else self._idle.pop()
            try:
                reply = await self._reply(process, is_new, call, time_limit, queued, stoppable, files)
            except BaseException:
                await _kill(process)
                raise
            finally:
                if item:
                    item.stalled_for = queued.stalled_for
            if len(self._idle) < self._queue.processes:
                self._idle.append(process)
            else:
                await _kill(process)
        return reply

    async def close(self) -> None:
        """Ends the idle processes. It may be used again, and still knows how long calls take."""
        self._queue.forget_stalls()
        while self._idle:
            await _kill(self._idle.pop())

    async def _start(self) -> Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", code_process.__name__),
            stdin=PIPE,
            stdout=PIPE,
            cwd=self.folder,
            start_new_session=True,
            limit=_LONGEST_REPLY,
        )

    async def _reply(
        self,
        process: Process,
        is_new: bool,
        call: Call,
        time_limit: float,
        queued: QueuedCall,
        stoppable: bool,
        files: JobFiles | None,
    ) -> Reply:
        limit, stopped = asyncio.timeout(time_limit), False

        def stop() -> None:
            nonlocal stopped
            if not limit.expired():
                stopped = True
                limit.reschedule(0)

        try:
            async with limit:
                if is_new:  # a slow start or import is not the result's fault; the call reports any error
                    function = call.function if isinstance(call, CallFunction) else "builtins:id"
                    await _exchange(process, FindFunction(function))
                queued.began, queued.stop = time.monotonic(), stop if stoppable else None
                reply = await _exchange(process, call)
                while reply.wants_inputs:
                    reply = await _exchange(process, await files.inputs() if files else {})
        except TimeoutError:
            queued.stalled_for = max(queued.stalled_for, queued.seconds if stopped else time_limit)
            self._queue.note_stall(queued)
            if stopped:
                raise Postponed from None
            raise CodeFailed(f"took more than its time limit of {time_limit:g} s") from None
        else:
            self._queue.note_reply(queued)
        finally:
            queued.began = None
        if reply.error:
            raise CodeFailed(f"failed with {reply.error}")  # the next process imports any fix
        return reply


async def _exchange(process: Process, call: Call | dict[str, str]) -> Reply:
    assert process.stdin and process.stdout
    if process.returncode is None:
        process.stdin.write(msgspec.json.encode(call) + b"\n")
    if not (line := await process.stdout.readline()):
        raise CodeFailed(how_it_ended(await process.wait()))
    return msgspec.json.decode(line, type=Reply)


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
