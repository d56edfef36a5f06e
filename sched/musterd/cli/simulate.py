"""`musterd simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from musterd.cli.common import JsonOption, SetOption
from musterd.cli.swf_replay import replay_trace


def command(
    swf: Annotated[
        Path, typer.Option(metavar="TRACE", help="Replay a Standard Workload Format trace, plain or gzipped.")
    ],
    cpus: Annotated[int, typer.Option(min=1, max=10**9, help="The CPUs of the node that runs the trace.")],
    starts: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write the start of each of the trace's jobs.")
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try settings in virtual time."""
    replay_trace(swf, cpus, starts, overrides or [], as_json)
