"""The process in which project code runs: one call a line on stdin, one reply a line on stdout."""

import asyncio
import errno
import inspect
import os
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from functools import cache, partial
from pathlib import Path

import msgspec
from msgspec import Struct

from musterd.model import task_result
from musterd.model.task_result import TaskResult
from musterd.validation.comparisons import same_outputs

_KEPT_OUTPUT = 400


class CallFunction(Struct, tag=True):
    function: str
    arguments: tuple[TaskResult | None, ...]


class FindFunction(Struct, tag=True):
    function: str


class RunScript(Struct, tag=True):
    command: list[str]
    folder: str = ""
    """If given, the script runs in this folder of the project, with the project's bin/ on its PATH."""


class CompareOutputs(Struct, tag=True):
    results: tuple[TaskResult, TaskResult]
    packed: list[str]
    tolerances: tuple[float, float] | None


Call = CallFunction | FindFunction | RunScript | CompareOutputs


class Reply(Struct):
    truth: bool | None = None
    """What a function returned, unless that was None."""
    exit_status: int = 0
    output: str = ""
    """The end of what a script printed."""
    error: str | None = None
    wants_inputs: bool = False
    """The call goes on once it has been sent the paths of its job's inputs."""


def _run_script(call: RunScript) -> Reply:
    environment = None
    if call.folder:
        os.makedirs(call.folder, exist_ok=True)
        environment = os.environ | {"PATH": os.pathsep.join([os.path.abspath("bin"), *os.get_exec_path()])}
    with tempfile.TemporaryFile() as output:
        run = partial(subprocess.call, stdout=output, stderr=output, cwd=call.folder or None, env=environment)
        try:
            status = run(call.command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            status = run(["/bin/sh", *call.command])  # as a shell runs a script without a #! line
        output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
        return Reply(exit_status=status, output=output.read().decode(errors="replace").strip())


def _reply(call: Call) -> Reply:
    try:
        if isinstance(call, RunScript):
            return _run_script(call)
        if isinstance(call, CompareOutputs):
            return Reply(same_outputs(*call.results, call.packed, call.tolerances))
        function = pkgutil.resolve_name(call.function)
        if isinstance(call, FindFunction):
            return Reply(callable(function))
        value = function(*call.arguments)
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return Reply(None if value is None else bool(value))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = (
            f" ({Path(frame.filename).name}, line {frame.lineno})" if isinstance(call, CallFunction) else ""
        )
        return Reply(error=f"{type(error).__name__}: {error}{where}".encode(errors="replace").decode())


def _read_calls(descriptor: int, calls: "queue.SimpleQueue[bytes]") -> None:
    """When the backend dies, so does everything that this process has started."""
    with open(descriptor, "rb") as lines:
        for line in lines:
            calls.put(line)
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_calls, args=(os.dup(0), calls), daemon=True).start()
    with open(os.dup(1), "wb") as replies:
        # Project code may read and print as it likes.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.path[:0] = [os.getcwd(), os.path.abspath("bin")]

        def send(reply: Reply) -> None:
            sys.stdout.flush()
            replies.write(msgspec.json.encode(reply) + b"\n")
            replies.flush()

        @cache
        def ask_for_inputs() -> dict[str, str]:
            send(Reply(wants_inputs=True))
            return msgspec.json.decode(calls.get(), type=dict[str, str])

        def find_inputs() -> dict[str, str]:
            with asking:
                return ask_for_inputs()

        asking, task_result.find_inputs = threading.Lock(), find_inputs
        while True:
            ask_for_inputs.cache_clear()
            send(_reply(msgspec.json.decode(calls.get(), type=Call)))


if __name__ == "__main__":
    main()
