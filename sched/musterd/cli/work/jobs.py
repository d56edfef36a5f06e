"""musterd jobs"""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec.structs import asdict, replace
from typer import Argument, Option

from musterd.cli.access import ask, open_access
from musterd.cli.arguments import BatchOption, OwnerOption
from musterd.cli.common import JsonOption, print_json, print_listing, printable
from musterd.model import routes
from musterd.model.views import JobDetail, JobSummary, State, TaskDetail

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
    made_by = {"version": job.version or job.platform or None, "host": job.host, "user": job.user}
    return shown | {"exit": job.exit_status} | made_by | {"comment": job.comment or None, "stderr": stderr}


def _print_detail(job: JobDetail) -> None:
    reworded = {"quorum": "by trust" if job.default_quorum else job.quorum, "walltime": job.walltime or None}
    for field, value in (asdict(job) | reworded).items():
        if field not in ("stderr", "history", "default_quorum", "differences") and value not in (
            None,
            "",
            [],
        ):
            if isinstance(value, list):
                value = ", ".join(value)
            text = f"{value:.12g}" if isinstance(value, float) else value
            print(f"{field.replace('_', ' '):12} {printable(str(text))}")
    for task in job.history:
        _print_task(task)
    for difference in job.differences:
        one, other = difference.replicas
        print(
            f"\n{printable(difference.output)} differs between replicas {one} and {other}: {difference.where}"
        )
        for replica, excerpt in zip(difference.replicas, difference.excerpts or (), strict=False):
            print(f"  {replica}: {excerpt!r}")
    if job.differences:
        print(f"\n`musterd fetch DEST --replicas id:{job.id}` copies each task's outputs.")


def _print_task(task: TaskDetail) -> None:
    sent = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(task.sent_at))
    print(f"\ntask {task.name}, sent {sent} to host {task.host} of user {task.user}")
    if version := " ".join(filter(None, (task.version, task.platform, task.plan_class))):
        print(f"  replica {task.replica}, version {version}")
    facts = [task.shown_outcome.replace("_", " "), task.verdict, printable(task.remark)]
    if task.outcome in ("success", "error"):
        facts += [f"exit status {task.exit_status}", f"{task.elapsed:.1f} s", f"credit {task.credit:.2f}"]
    print("  " + ", ".join(filter(None, facts)))
    for line in _lines(task.stderr):
        print("  |", printable(line.expandtabs()))


def _pages(access: routes.Access, request: routes.JobsRequest, limit: int) -> Iterator[list[JobSummary]]:
    while limit > 0:
        page = access.ask(routes.JOBS, replace(request, limit=min(limit, _PAGE)))
        yield page.jobs
        if page.next is None:
            return
        request.after, limit = page.next, limit - len(page.jobs)
    print(f"There are more: add --after {request.after}, or --limit 0 for all.", file=sys.stderr)


def _print_pages(pages: Iterable[list[JobSummary]], as_json: bool) -> None:
    opening = "["
    for page in pages:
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
    if job is not None:
        (print_json if as_json else _print_detail)(ask(routes.JOB, routes.JobRequest(job=job, owner=owner)))
        return
    request = routes.JobsRequest(state=state, batch=batch, app=app, owner=owner, after=after)
    with open_access() as access:
        _print_pages(_pages(access, request, limit or sys.maxsize), as_json)
