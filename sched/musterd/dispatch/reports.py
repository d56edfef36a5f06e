"""Matches what a host reports and holds against the tasks that it was sent."""

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.host_state import HostState, RunningTask
from musterd.boinc.request import Report, SchedulerRequest
from musterd.model.launcher import FAILURE_MARK, read_failure
from musterd.model.tasks import Abort, Outcome

MAX_REPORTS = 10_000
"""In one request. The rest are not acknowledged, so they come again."""

_UPLOADED = 5
_SUCCESS = Outcome.SUCCESS  # looking up a member of an enum costs as much as a call
_ABORTS = {200: Outcome.USER_ABORT, 202: Outcome.PROJECT_ABORT, 203: Outcome.USER_ABORT}


class EndedTask(Struct, gc=False):
    task: RunningTask
    outcome: Outcome
    report: Report
    elapsed: float = 0.0
    cpu_time: float = 0.0


def ended_by_report(task: RunningTask, report: Report, ncpus: int, now: float) -> EndedTask:
    if report.state == _UPLOADED and report.exit_status == 0:
        outcome = _SUCCESS
        if FAILURE_MARK in report.stderr and (failure := read_failure(report.stderr)):
            outcome, report = Outcome.ERROR, replace(report, exit_status=failure.exit_status)
    else:
        outcome = _ABORTS.get(report.exit_status, Outcome.ERROR)
    cpu_time = max(report.final_cpu_time, 0.0)
    elapsed = report.final_elapsed_time if report.final_elapsed_time > 0 else cpu_time
    elapsed = max(0.0, min(max(elapsed, cpu_time / ncpus), now - task.sent_at))
    return EndedTask(task, outcome, report, elapsed, min(cpu_time, elapsed * ncpus))


def foreign_task_names(request: SchedulerRequest, host: HostState) -> list[str]:
    """The names of the tasks that the host reports or holds, but that were not sent to it."""
    names = [report.name for report in request.reports[:MAX_REPORTS]]
    names += [held.name for held in (request.held or ())[:MAX_REPORTS]]
    return [name for name in names if name not in host.running]


def lost_tasks(request: SchedulerRequest, host: HostState) -> list[RunningTask]:
    """Those that the host neither holds nor reports: a reply went astray, or the project was reset."""
    if request.held is None or not host.running:
        return []
    missing = host.running.copy()
    for report in request.reports:
        missing.pop(report.name, None)
    for held in request.held:
        missing.pop(held.name, None)
    return list(missing.values())


def needless_tasks(request: SchedulerRequest, host: HostState) -> tuple[list[str], list[str]]:
    """The held tasks to abort, and those to abort unless they have started."""
    always, if_not_started = [], []
    for held in (request.held or ())[:MAX_REPORTS]:
        task = host.running.get(held.name)
        if task is None or task.abort == Abort.ALWAYS:
            always.append(held.name)
        elif task.abort or task.overdue:
            if_not_started.append(held.name)
    return always, if_not_started
