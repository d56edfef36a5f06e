"""Asks the dispatcher whether any of the hosts that have called lately would take a job, and if not, why."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from musterd.accounts.admin import load_descriptions
from musterd.boinc.host_state import HostState
from musterd.boinc.request import SchedulerRequest
from musterd.boinc.workunits import DispatchJob
from musterd.db.connections import Connection
from musterd.dispatch.catalog import Catalog
from musterd.dispatch.decide import Dispatcher
from musterd.dispatch.selection import Selection
from musterd.dispatch.versions import Choice
from musterd.jobs.wait_reasons import Wait
from musterd.lifecycle.model import ACTIVE_HOST_SECONDS
from musterd.model.jobs import Target
from musterd.model.messages import Cause
from musterd.scheduler.explain import ask_as_if_idle
from musterd.scheduler.reads import read_hosts
from musterd.settings.dispatch import DispatchSettings
from musterd_ext.checks import Refusal
from musterd_ext.slots import SlotArray

MAX_HOSTS = 500
MAX_CHECKS = 25_000
"""Of one kind of job against one host. With many kinds, fewer hosts are asked."""

_PAGE = 25
_REASONS_GIVEN = 3
_MB = 2**20

_ACTIVE = """
(SELECT h.id FROM host h JOIN host_state ON host_id = h.id
 WHERE {whose} AND merged_into IS NULL AND rpc_at > $1 LIMIT $2)
UNION
(SELECT h.id FROM host h
 WHERE {whose} AND h.id IN (SELECT host_id FROM running_task WHERE NOT overdue) LIMIT $2)
ORDER BY id LIMIT $2
"""
_WHOSE = {
    None: "NOT node",
    Target.HOST: "h.id = $3",
    Target.USER: "user_id = $3 AND NOT node",
    Target.TEAM: "user_id IN (SELECT id FROM account WHERE team_id = $3) AND NOT node",
}
_REFUSALS = {
    Refusal.PINNED_VERSION: "it needs another version of the app",
    Refusal.HR_CLASS: "it is committed to another kind of processor or system",
    Refusal.KEYWORD: "the user has excluded one of its keywords",
    Refusal.NOT_RELIABLE: "it is reserved for hosts with a record of valid results",
    Refusal.DEADLINE: "it would miss its deadline",
    Refusal.HAS_REPLICA: "the user has had a task of it, and the others must go to other users",
    Refusal.FAILED_HERE: "the host has had a task of it",
    Refusal.JOB_RANGE: "the plan class is limited to other jobs",
    Refusal.TOO_SLOW: "it is kept for a quicker or more dependable host",
    Refusal.STORAGE: "the project cannot store uploads",
}
_THROTTLED = "the host gets no more tasks until those that it has are found valid"
_LIMITS = {
    Cause.QUOTA: "the host has used up its daily quota",
    Cause.IN_PROGRESS_LIMIT: "the host is at its limit of tasks in progress",
}
_PASSING = {_THROTTLED, _REFUSALS[Refusal.TOO_SLOW], *_LIMITS.values()}


@dataclass(eq=False)
class Question:
    job: DispatchJob
    failed_for: Collection[int]
    """The users for whom a task of it has failed."""
    reasons: Counter[str] = field(default_factory=Counter)
    """How many of the hosts asked so far gave each."""
    is_taken: bool = False


async def ask_hosts(
    connection: Connection,
    settings: DispatchSettings,
    catalog: Catalog,
    questions: Sequence[Question],
    target: tuple[Target, int] | None,
    now: float,
) -> dict[Question, Wait]:
    """Why no host would take it, for each job that none would. They all have this `target`."""
    most = max(_PAGE, min(MAX_HOSTS, MAX_CHECKS // len(questions)))
    query = _ACTIVE.format(whose=_WHOSE[target and target[0]])
    # A host that has just called is asked as it will be a little later.
    settings = replace(settings, min_sendwork_interval=0.0)
    dispatcher = Dispatcher(settings, catalog, SlotArray.private(1), random.Random(0))
    known, asked, left = set[int](), set[int](), list(questions)
    for limit in _PAGE, most + 1:  # active hosts may be slow to find, and the first few usually do
        rows = await connection.fetch(query, now - ACTIVE_HOST_SECONDS, limit, *(target or ())[1:])
        known.update(row[0] for row in rows)
        while page := sorted(known - asked)[: min(_PAGE, most - len(asked))]:
            asked.update(page)
            requests = await load_descriptions(connection, page)
            for host in (await read_hosts(connection, page)).hosts.values():
                _ask(dispatcher, requests.get(host.id), host, left, now)
                if not (left := [question for question in left if not question.is_taken]):
                    return {}
        if len(rows) < limit:
            break
    if not known:
        text = f"{'its target has not' if target else 'no host has'} called in the last 24 hours"
        return dict.fromkeys(questions, Wait(text, "no host"))
    if known != asked:
        return {
            each: Wait(_summary(each.reasons, f"none of a sample of {most} hosts can").text) for each in left
        }
    return {
        each: _summary(each.reasons, "its target cannot" if target else "no known host can") for each in left
    }


def _summary(reasons: Counter[str], start: str) -> Wait:
    """Hosts that are only busy matter most, since they will take it."""
    ranked = sorted(reasons.items(), key=lambda each: (each[0] not in _PASSING, -each[1]))
    parts = [f"{reason} ({count:,} host{'s' * (count != 1)})" for reason, count in ranked[:_REASONS_GIVEN]]
    if rest := sum(count for _, count in ranked[_REASONS_GIVEN:]):
        parts.append(f"other reasons ({rest:,})")
    if _PASSING.isdisjoint(reasons):
        return Wait(f"{start} take it: {'; '.join(parts)}", "no host")
    return Wait(f"{start} take it just now: {'; '.join(parts)}")


def _ask(
    dispatcher: Dispatcher,
    request: SchedulerRequest | None,
    host: HostState,
    questions: Sequence[Question],
    now: float,
) -> None:
    selection, obstacle = None, "the host is banned" if request else "the user has been erased"
    if request and not host.banned:
        ask_as_if_idle(request, host)
        decision = dispatcher.decide(request, host, now, claim=False)
        if (selection := decision.selection) is None:
            obstacle = f'the host is told "{decision.reply.messages[-1].text}"'
    for question in questions:
        if reason := _refusal(selection, question) if selection else obstacle:
            question.reasons[reason] += 1
        else:
            question.is_taken = True


def _refusal(selection: Selection, question: Question) -> str:
    """That of the version which comes closest to running the job. Empty if one would run it."""
    job, chooser = question.job, selection.chooser
    if not (choices := selection.choices(job.app_id)):
        own = (each for each in chooser.rejections if each.app.id == job.app_id)
        return next((f"its app {_of_a_stranger(each.reason)}" for each in own), "its app has no version")
    refusal, choice = max(
        ((_judge(selection, choice, job), choice) for choice in choices),
        key=lambda each: (each[0] or len(Refusal), not selection.obstacle(each[1])),
    )
    if chooser.host.node:  # it is sent whatever is targeted at it
        return _REFUSALS[refusal] if refusal == Refusal.PINNED_VERSION else ""
    if (
        refusal in (Refusal.HAS_REPLICA, Refusal.FAILED_HERE)
        and chooser.host.account.id in question.failed_for
    ):
        return f"it has failed for the {'user' if refusal == Refusal.HAS_REPLICA else 'host'}"
    if refusal == Refusal.MEMORY:
        return f"it needs {job.memory / _MB:.0f} MB of memory, more than the host may use"
    if refusal == Refusal.DISK:
        return f"it needs {job.disk / _MB:.0f} MB of disk space, more than the host may use"
    if refusal == Refusal.BANDWIDTH:
        return f"it needs a bandwidth of {job.bandwidth / 1024:.1f} KB/s, more than the host has"
    if refusal:
        return _THROTTLED if refusal == Refusal.THROTTLED else _REFUSALS[refusal]
    kind_of, running = chooser.catalog.kind_of, chooser.host.running.values()
    if choice.app.non_cpu_intensive and any(kind_of(task.version_id)[0] == job.app_id for task in running):
        return _LIMITS[Cause.IN_PROGRESS_LIMIT]
    return _LIMITS.get(selection.obstacle(choice), "")


def _judge(selection: Selection, choice: Choice, job: DispatchJob) -> Refusal:
    """The most lasting reason comes first: a bar is for good, and throttling ends soon."""
    candidate, requester = choice.candidate, selection.requester
    if requester.bar in job.barred:
        return Refusal.HAS_REPLICA
    if -requester.host_id in job.barred:
        return Refusal.FAILED_HERE
    is_throttled, candidate.throttled = candidate.throttled, False
    refusal = selection.scan.judge(candidate, job)[0]
    candidate.throttled = is_throttled
    return refusal or selection.scan.judge(candidate, job)[0]


def _of_a_stranger(reason: str) -> str:
    """The dispatcher's reasons address the volunteer."""
    for theirs, ours in ("your ", "the user's "), ("you have", "the user has"), ("this computer", "the host"):
        reason = reason.replace(theirs, ours)
    return reason
