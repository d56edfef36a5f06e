"""Runs the real command line."""

import json
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from musterd.errors import MusterdError
from musterd.synthetic.server_process import MUSTERD, ServerProcess, serve_command


def wait_for(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} stayed false for {seconds} s"
        time.sleep(0.05)
    return value


class Cli:
    """Runs `musterd -C FOLDER ...`."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, check=True, **options):
        command = [*MUSTERD, "-C", str(self.folder), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
        assert "Traceback (most recent call last)" not in result.stderr, result.stderr
        assert not check or result.returncode == 0, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def refused(self, *arguments, **options):
        """The one line with which the command fails."""
        result = self(*arguments, check=False, **options)
        assert result.returncode != 0, result.stdout
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr.strip()


class Server(ServerProcess):
    """A running `musterd serve`, on a free port unless the flags name one. `url` ends with a slash."""

    def __init__(self, folder, *flags, **settings):
        with tempfile.NamedTemporaryFile(dir=folder, prefix="serve-", suffix=".log", delete=False) as output:
            self._log = Path(output.name)
        try:
            super().__init__(
                serve_command(folder, "--workers", 1, *flags, **settings), self._log, process_group=0
            )
        except MusterdError:
            print(self.log)
            raise
        try:
            wait_for(self._is_ready)
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *exception):
        self.stop()
        print(self.log)  # pytest shows it if the test has failed

    @property
    def log(self):
        return self._log.read_text()

    def pids(self, role):
        """Every process that has been started as "worker", "feeder" or "backend", oldest first."""
        return [int(pid) for pid in re.findall(rf"started {role} (\d+)", self.log)]

    def _is_ready(self):
        """On a slow machine, a call before the feeder's first pass would get no work."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(urllib.error.HTTPError), opener.open(f"{self.url}readyz", timeout=60):
            return True
