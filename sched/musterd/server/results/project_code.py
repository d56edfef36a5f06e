"""Runs project code in processes of its own, with a time limit."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from pathlib import Path

import msgspec

from musterd.server.exits import how_it_ended
from musterd.server.results import code_process
from musterd.server.results.code_process import Answer, Call

LONGEST_ERROR = 500
_LONGEST_ANSWER = 2**24


class CodeFailed(Exception):
    """It gave no usable answer. The text follows the code's name in a sentence."""


class CodeRunner:
    """A process is used again after each answer, so a module is imported once for many calls."""

    def __init__(self, folder: Path, processes: int) -> None:
        self.folder = folder
        self._turns = asyncio.Semaphore(processes)
        self._idle: list[Process] = []

    async def call(self, call: Call, time_limit: float) -> Answer:
        async with self._turns:
            process = self._idle.pop() if self._idle else await self._start()
            try:
                answer = await self._exchange(process, call, time_limit)
            except BaseException:
                await _kill(process)
                raise
            self._idle.append(process)
        return answer

    async def close(self) -> None:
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

    async def _exchange(self, process: Process, call: Call, time_limit: float) -> Answer:
        assert process.stdin and process.stdout
        if process.returncode is None:
            process.stdin.write(msgspec.json.encode(call) + b"\n")
        try:
            async with asyncio.timeout(time_limit):
                line = await process.stdout.readline()
                if not line:
                    raise CodeFailed(how_it_ended(await process.wait()))
        except TimeoutError:
            raise CodeFailed(f"took more than its time limit of {time_limit:g} s") from None
        answer = msgspec.json.decode(line, type=Answer)
        if answer.error:
            raise CodeFailed(f"failed with {answer.error}")  # the next process imports any fix
        return answer


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
