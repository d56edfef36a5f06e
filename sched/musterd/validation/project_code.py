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
from musterd.validation.call_queue import CallQueue, Turn
from musterd.validation.code_process import Answer, Call, CallFunction, FindFunction

LONGEST_ERROR = 500
_LONGEST_ANSWER = 2**24


class CodeFailed(Exception):
    """It gave no usable answer. The text follows the code's name in a sentence."""


class Postponed(Exception):
    """It was stopped for other calls' sake, which is no failure."""


class CodeRunner:
    """A process is used again after each answer, so a module is imported once for many calls."""

    def __init__(self, folder: Path, processes: int) -> None:
        self.folder = folder
        self._queue = CallQueue(processes)
        self._idle: list[Process] = []

    async def call(
        self, call: Call, time_limit: float, case: WorkItem | None = None, *, stoppable: bool = False
    ) -> Answer:
        """If it gives no answer in time, `case.stalled_for` says how long it ran."""
        turn = Turn()
        if case:
            turn.stalled_for, turn.users = (
                case.stalled_for,
                {task.user_id for task in case.job.tasks.values()},
            )
        async with self._queue.take(turn):
            is_new = not self._idle
            process = await self._start() if is_new else self._idle.pop()
            try:
                answer = await self._answer(process, is_new, call, time_limit, turn, stoppable)
            except BaseException:
                await _kill(process)
                raise
            finally:
                if case:
                    case.stalled_for = turn.stalled_for
            if len(self._idle) < self._queue.processes:
                self._idle.append(process)
            else:
                await _kill(process)
        return answer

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
            limit=_LONGEST_ANSWER,
        )

    async def _answer(
        self, process: Process, is_new: bool, call: Call, time_limit: float, turn: Turn, stoppable: bool
    ) -> Answer:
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
                turn.began, turn.stop = time.monotonic(), stop if stoppable else None
                answer = await _exchange(process, call)
        except TimeoutError:
            turn.stalled_for = max(turn.stalled_for, turn.seconds if stopped else time_limit)
            self._queue.note_stall(turn)
            if stopped:
                raise Postponed from None
            raise CodeFailed(f"took more than its time limit of {time_limit:g} s") from None
        else:
            self._queue.note_answer(turn)
        finally:
            turn.began = None
        if answer.error:
            raise CodeFailed(f"failed with {answer.error}")  # the next process imports any fix
        return answer


async def _exchange(process: Process, call: Call) -> Answer:
    assert process.stdin and process.stdout
    if process.returncode is None:
        process.stdin.write(msgspec.json.encode(call) + b"\n")
    if not (line := await process.stdout.readline()):
        raise CodeFailed(how_it_ended(await process.wait()))
    return msgspec.json.decode(line, type=Answer)


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
