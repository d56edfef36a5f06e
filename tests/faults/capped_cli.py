"""Runs commands one after another under a memory cap, which spares each a start of Python.

Reads a JSON list of arguments a line, and answers [exit status, stderr]. A traceback ends it.
"""

import io
import json
import resource
import sys
from contextlib import redirect_stderr, redirect_stdout

import psutil

from musterd import cli

SPARE_MEMORY = 256 * 2**20


def run(arguments):
    sys.argv[1:] = arguments
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        try:
            cli.main()
        except SystemExit as end:
            return (1, end.code) if isinstance(end.code, str) else (end.code, errors.getvalue())


if __name__ == "__main__":
    run(["--help"])  # imports every command
    cap = psutil.Process().memory_info().data + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line))), flush=True)
