"""Runs a server as a child process, for the demo, the tests and the benchmarks."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from musterd.errors import MusterdError

MUSTERD = (sys.executable, "-m", "musterd")
_START_SECONDS, _STOP_SECONDS = 300, 60
_ADDRESS = re.compile(rb"^Serving .*at (http://\S+:(\d+)/)", re.MULTILINE)


def serve_command(folder: Path, *flags: object, **settings: object) -> list[object]:
    """On a free port, unless the flags name one."""
    sets = [f"--set={k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]
    return [*MUSTERD, "-C", folder, "serve", "--port", 0, *flags, *sets]


class ServerProcess:
    """Starts the command, which appends to `log`, and waits for its `url`. The options are Popen's."""

    def __init__(self, command: Sequence[object], log: Path, **options: Any) -> None:
        with log.open("ab") as output:
            start, deadline = output.tell(), time.monotonic() + _START_SECONDS
            self.process = subprocess.Popen([*map(str, command)], stdout=output, stderr=output, **options)
        try:
            while not (address := _ADDRESS.search(log.read_bytes(), start)):
                if self.process.poll() is not None or time.monotonic() > deadline:
                    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise MusterdError(f"the server did not start: {last_line}")
                time.sleep(0.05)
        except BaseException:
            self.stop()
            raise
        self.pid, self.url, self.port = self.process.pid, address[1].decode(), int(address[2])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> int:
        """Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(_STOP_SECONDS)
        finally:
            self.process.kill()
