"""musterd jobs"""

import sys
import time
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from msgspec.structs import asdict
from typer import Argument, Option

from musterd.apps.catalog import find_app
from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import (
    JsonOption,
    open_project,
    print_json,
    print_listing,
    printable,
    with_connection,
)
from musterd.db.connections import Connection
from musterd.diagnostics.job_reasons import job_explainer
from musterd.errors import MusterdError
from musterd.jobs.listing import JobFilter, describe_job, select_jobs, summarise_jobs
from musterd.jobs.references import batches_to_show, find_jobs
from musterd.model.views import JobDetail, JobSummary, State
from musterd.project.folder import Project

_PAGE = 1000
_STDERR_IN_TABLE = 200


def _lines(stderr: str) -> list[str]:
    """Without the tags around the client's own remark."""
    return stderr.replace("<message>", "", 1).replace("</message>", "", 1).strip().splitlines()


def _row(job: JobSummary) -> dict[str, object]:
    stderr = " | ".join(filter(None, map(str.strip, _lines(job.stderr)))) if job.state != "done" else ""
    if len(stderr) > _STDERR_IN_TABLE:
        stderr = "..." + stderr[-_STDERR_IN_TABLE:]
    shown = {field: getattr(job, field) for field in ("id", "name", "app", "state", "tasks")}
    return shown | {"exit": job.exit_status, "comment": job.comment or None, "stderr": stderr}


def _print_detail(job: JobDetail) -> None:
    reworded = {"quorum": "by trust" if job.default_quorum else job.quorum, "walltime": job.walltime or None}
    for field, value in (asdict(job) | reworded).items():
        if field not in ("stderr", "history", "default_quorum") and value not in (None, "", []):
            if isinstance(value, list):
                value = ", ".join(value)
            text = f"{value:.12g}" if isinstance(value, float) else value
            print(f"{field.replace('_', ' '):12} {printable(str(text))}")
    for task in job.history:
        sent = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(task.sent_at))
        print(f"\ntask {task.name}, sent {sent} to host {task.host} of user {task.user}")
        facts = [task.outcome.replace("_", " "), task.verdict, printable(task.remark)]
        if task.outcome in ("success", "error"):
            facts += [f"exit status {task.exit_status}", f"{task.elapsed:.1f} s", f"credit {task.credit:.2f}"]
        print("  " + ", ".join(filter(None, facts)))
        for line in _lines(task.stderr):
            print("  |", printable(line.expandtabs()))


async def _pages(
    connection: Connection, project: Project, chosen: JobFilter, after: int, limit: int
) -> AsyncIterator[list[JobSummary]]:
    while limit > 0:
        ids = await select_jobs(connection, chosen, after, min(limit, _PAGE) + 1)
        page = ids[: min(limit, _PAGE)]
        yield await summarise_jobs(connection, page, job_explainer(project, time.time()))
        if page == ids:
            return
        after, limit = page[-1], limit - len(page)
    print(f"There are more: add --after {after}, or --limit 0 for all.", file=sys.stderr)


async def _print_pages(pages: AsyncIterator[list[JobSummary]], as_json: bool) -> None:
    opening = "["
    async for page in pages:
        if not as_json:
            print_listing([_row(job) for job in page], False, empty="No such jobs.")
        elif page:
            print(opening, msgspec.json.encode(page).decode()[1:-1], sep="", end="")
            opening = ","
    if as_json:
        print("[]" if opening == "[" else "]")


def command(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="A job to show in detail: name or id.")] = None,
    state: Annotated[State | None, Option(help="Only jobs in this state.")] = None,
    batch: BatchOption = None,
    app: Annotated[str | None, Option(metavar="NAME", help="Only this app's.")] = None,
    owner: OwnerOption = None,
    after: Annotated[int, Option(metavar="ID", min=0, max=2**62, help="Start after this job.")] = 0,
    limit: Annotated[int, Option(metavar="N", min=0, help="Jobs to list; 0 for all.")] = _PAGE,
    as_json: JsonOption = False,
) -> None:
    """List jobs, oldest first, or show one with its tasks."""
    project = open_project()

    async def show(connection: Connection) -> None:
        if job is None:
            batches = None if batch is None else await batches_to_show(connection, batch, owner)
            if app is not None:
                await find_app(connection, app)
            chosen = JobFilter(state=state, batches=batches, app=app, owner=owner)
            await _print_pages(_pages(connection, project, chosen, after, limit or sys.maxsize), as_json)
            return
        [job_id] = await find_jobs(connection, [job], owner)
        detail = await describe_job(connection, job_id, job_explainer(project, time.time()))
        if detail is None:
            raise MusterdError(f"the job {job} has just been purged")
        (print_json if as_json else _print_detail)(detail)

    with_connection(project, show)
