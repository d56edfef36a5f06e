"""musterd explain"""

import time
from pathlib import Path
from typing import Annotated

import typer

from musterd.boinc.request import SchedulerRequest
from musterd.boinc.request_parser import MalformedRequest, parse_request
from musterd.cli.common import JsonOption, SetOption, open_project, print_json, printable, with_connection
from musterd.cli.listing import MAX_ID
from musterd.clock import DAY
from musterd.dispatch.explanation import Explanation, Verdict
from musterd.errors import MusterdError
from musterd.project.served import as_served
from musterd.scheduler.explain import USUAL_SECONDS, explain_host, explain_request

_JOBS_NAMED = 3


def command(
    file: Annotated[
        Path | None, typer.Argument(help="A saved request, such as a client's sched_request_*.xml.")
    ] = None,
    host: Annotated[int | None, typer.Option(metavar="ID", min=1, max=MAX_ID, help="A known host.")] = None,
    seconds: Annotated[
        int, typer.Option(min=1, max=28 * int(DAY), help="With --host: the work asked for, per processor.")
    ] = USUAL_SECONDS,
    as_json: JsonOption = False,
    overrides: SetOption = None,
) -> None:
    """Show what a host would get of each app and version, or why not. Nothing is sent."""
    project = as_served(open_project(overrides), overrides or ())
    now = time.time()
    if host is not None and file is None:
        found = with_connection(project, lambda db: explain_host(project, db, host, now, seconds))
    elif file is not None and host is None:
        request = _read(file, project.settings.server.max_request_bytes)
        found = with_connection(project, lambda db: explain_request(project, db, request, now))
    else:
        raise MusterdError("give either --host ID or a saved request; `musterd host list` shows the ids")
    if as_json:
        print_json(found)
    else:
        _print(found)


def _read(file: Path, max_bytes: int) -> SchedulerRequest:
    with file.open("rb") as opened:
        body = opened.read(max_bytes + 1)
    if len(body) > max_bytes:
        raise MusterdError(f"{file} is larger than max_request_bytes ({max_bytes}), so it would be refused")
    try:
        return parse_request(body)
    except MalformedRequest as error:
        raise MusterdError(f"{file}: {error}") from None


def _print(found: Explanation) -> None:
    who = f"Host {found.host}" if found.host else "A new host"
    whose = f"user {found.user}" if found.user else "a new user (the request's key is not valid here)"
    count = f"{found.tasks} task{'' if found.tasks == 1 else 's'}"
    print(printable(f"{who} of {whose} would get {': '.join(filter(None, (count, found.reason)))}."))
    for verdict in found.versions:
        name = " ".join(filter(None, (verdict.app, verdict.version)))
        print(printable(f"  {name} {verdict.reason or _sends(verdict)}"))
    if found.messages:
        print("The volunteer would read:")
        print(*(printable(f"  {message}") for message in found.messages), sep="\n")


def _sends(verdict: Verdict) -> str:
    names = ", ".join(verdict.jobs[:_JOBS_NAMED]) + (", ..." if len(verdict.jobs) > _JOBS_NAMED else "")
    speed = f"{(verdict.flops or 0) / 1e9:.1f} GFLOPS"
    return f"would get {len(verdict.jobs)} on {verdict.resource} at {speed}: {names}"
