"""Says why a host gets no task of a version, with the numbers."""

from collections import Counter

from musterd.boinc.workunits import DispatchJob
from musterd.clock import HOUR
from musterd.dispatch.selection import Selection
from musterd.dispatch.versions import Choice, Rejection, source_label
from musterd.lifecycle.reputation import STRIKES_TO_THROTTLE
from musterd.model.messages import Cause, Message
from musterd_ext.checks import Refusal

MAX_MESSAGES = 8
NOTHING_WAITS = Message("No tasks are waiting.", cause=Cause.NO_JOBS)

_NOTHING_OFFERED = Message("No tasks are waiting, or their queues hold them back.", cause=Cause.NO_JOBS)
_LEAST_MERGED = 3
# Of versions that a host cannot use. A volunteer knows what they turned off, and cannot change a platform.
_RELEVANCE = {Cause.PLAN_CLASS: 1, Cause.VERSION: 2, Cause.PREFERENCES: 3, Cause.PLATFORM: 4}
_MB = 2**20
_NEEDS = ("memory", "disk", "bandwidth", "fpops", "deadline")
_NOTICES = {Refusal.MEMORY: "memory", Refusal.DISK: "disk", Refusal.BANDWIDTH: "bandwidth"}
_FIXED_REASONS = {
    Refusal.NONE: "has jobs waiting, but none is ready for this computer just now",
    Refusal.PINNED_VERSION: "cannot run the waiting jobs: they need another version",
    Refusal.HR_CLASS: "has only jobs that are committed to another kind of processor or system",
    Refusal.KEYWORD: "has only jobs with a keyword that you excluded",
    Refusal.NOT_RELIABLE: "has only jobs that are reserved for computers with a record of valid results",
    Refusal.HAS_REPLICA: "has only jobs of which you already had a task; their other tasks go to others",
    Refusal.FAILED_HERE: "has only jobs that failed on this computer; others get a turn first",
    Refusal.STORAGE: "has only jobs with output files, and the project cannot store files just now",
    Refusal.TOO_SLOW: "has only jobs that other computers will return sooner",
    Refusal.JOB_RANGE: "is limited to other jobs than the waiting ones",
}
_CAUSES = {
    Refusal.NONE: Cause.OTHER,
    Refusal.PINNED_VERSION: Cause.VERSION,
    Refusal.HR_CLASS: Cause.HR_CLASS,
    Refusal.KEYWORD: Cause.PREFERENCES,
    Refusal.NOT_RELIABLE: Cause.NOT_RELIABLE,
    Refusal.MEMORY: Cause.MEMORY,
    Refusal.DISK: Cause.DISK,
    Refusal.BANDWIDTH: Cause.BANDWIDTH,
    Refusal.DEADLINE: Cause.DEADLINE,
    Refusal.HAS_REPLICA: Cause.HAS_REPLICA,
    Refusal.FAILED_HERE: Cause.HAS_REPLICA,
    Refusal.JOB_RANGE: Cause.PLAN_CLASS,
    Refusal.THROTTLED: Cause.THROTTLED,
    Refusal.STORAGE: Cause.STORAGE,
    Refusal.TOO_SLOW: Cause.TOO_SLOW,
}


def _hours(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < HOUR else f"{seconds / HOUR:.1f} h"


def _reason(selection: Selection, choice: Choice, refusal: Refusal, needs: dict[str, float]) -> str:
    requester, candidate = selection.requester, choice.candidate
    if refusal == Refusal.MEMORY:
        needed, free = needs["memory"] / _MB, candidate.memory / _MB
        return f"needs {needed:.0f} MB of memory, and may use {free:.0f} MB here"
    if refusal == Refusal.DISK:
        needed, free = needs["disk"] / _MB, requester.disk / _MB
        return f"needs {needed:.0f} MB of disk space, and may use {free:.0f} MB here"
    if refusal == Refusal.BANDWIDTH:
        needed, measured = needs["bandwidth"] / 1024, requester.bandwidth / 1024
        return f"needs a download bandwidth of {needed:.1f} KB/s, and this computer has {measured:.1f} KB/s"
    if refusal == Refusal.DEADLINE:
        run, wait, due = needs["fpops"] * candidate.seconds_per_fpop, candidate.delay, needs["deadline"]
        if candidate.batches and wait + run <= due:
            return f"might miss a deadline of {_hours(due)}, judging by how long tasks have taken"
        return (
            f"would miss a deadline: a task takes {_hours(run)} here, behind {_hours(wait)} of other work, "
            f"and is due in {_hours(due)}"
        )
    pause = choice.record.resume_at - requester.now
    if refusal == Refusal.THROTTLED and choice.record.strikes < STRIKES_TO_THROTTLE:
        if pause > 0 and candidate.batches and not selection.chooser.host.account.vouched:
            return (
                f"sends nothing here for {_hours(pause)}, since results came sooner than they could have run"
            )
        return "has no more tasks for this computer until it reports some of those that it holds"
    if refusal == Refusal.THROTTLED:
        return (
            "runs one task at a time here until one is found valid, since this computer's last tasks failed "
            "or wait for another volunteer's result"
            + (f"; the next comes in {_hours(pause)}" if pause > 0 else "")
        )
    return _FIXED_REASONS[refusal]


def _limit_reason(selection: Selection, choice: Choice, obstacle: Cause) -> str:
    if obstacle == Cause.QUOTA:
        return f"has used up this computer's daily quota of {choice.daily_limit} tasks"
    if obstacle == Cause.IN_PROGRESS_LIMIT and (counts := selection.in_progress):
        limit = counts.reached(choice.candidate.version_id) or 0
        return f"is at a limit on tasks in progress: {counts.describe(limit)}"
    return f"runs on {choice.usage.coproc or 'CPU':.40}, for which no work was requested"


def targeted_jobs(selection: Selection, choice: Choice) -> list[DispatchJob]:
    """Those of the version's app that are for this host, and whose queues may start jobs."""
    closed, jobs = selection.chooser.catalog.closed_queues, selection.chooser.host.targeted_jobs
    return [job for job in jobs if job.app_id == choice.app.id and job.queue not in closed]


def rejection_of(selection: Selection, choice: Choice) -> Rejection | None:
    """The reason for refusing the waiting job that came closest to fitting. None if no job waits."""
    refusals = selection.scan.refusals(choice.candidate)  # one for each lane
    for job in targeted_jobs(selection, choice):
        needs = {name: getattr(job, name) for name in _NEEDS}
        refusals.append((selection.scan.judge(choice.candidate, job)[0], needs))
    if choice.candidate.pinned_only:
        refusals = [found for found in refusals if found[0] != Refusal.PINNED_VERSION]
    if not refusals:
        return None
    if obstacle := selection.obstacle(choice):
        reason = _limit_reason(selection, choice, obstacle)
        return Rejection(choice.app, choice.source, reason, obstacle, notice=obstacle == Cause.QUOTA)
    refusal, needs = max(refusals, key=_closeness)
    reason = _reason(selection, choice, refusal, needs)
    return Rejection(choice.app, choice.source, reason, _CAUSES[refusal], notice=refusal in _NOTICES)


def _closeness(found: tuple[Refusal, dict[str, float]]) -> tuple[int, float]:
    """A job is closer if it passed more checks, and then if it needs less of what is short."""
    refusal, needs = found
    need = needs[_NOTICES[refusal]] if refusal in _NOTICES else needs["fpops"] / max(needs["deadline"], 1.0)
    return refusal or len(Refusal), -need


def messages_for(selection: Selection) -> list[Message]:
    """For a host that asked and got nothing, the most relevant first."""
    choices = selection.all_choices()
    found = [(each, each.notice) for choice in choices if (each := rejection_of(selection, choice))]
    if unusable := selection.chooser.rejections:
        # That a CPU-only host lacks a GPU is not worth a notice while it can run another version.
        current = {choice.app.id for choice in choices if not choice.candidate.pinned_only}
        ranked = sorted(unusable, key=lambda each: _RELEVANCE.get(each.cause, 0))
        found += [(each, each.notice and each.app.id not in current) for each in ranked]
    if len(found) >= _LEAST_MERGED:
        return _condensed(found)
    catalog = selection.chooser.catalog
    may_be_held = catalog.closed_queues or catalog.queues_in_turn
    return [_message(*each) for each in found] or [_NOTHING_OFFERED if may_be_held else NOTHING_WAITS]


def _condensed(found: list[tuple[Rejection, bool]]) -> list[Message]:
    """Says once what holds for many apps. If there are still too many, each app's first reason is kept."""
    alike: dict[tuple[str, bool], list[Rejection]] = {}
    for rejection, notice in found:
        alike.setdefault((rejection.reason, notice), []).append(rejection)
    messages, said = list[tuple[int, int, Message]](), Counter[int]()
    for (_, notice), group in alike.items():
        others = len({each.app.id for each in group}) - 1
        is_merged = others + 1 >= _LEAST_MERGED
        for rejection in group[:1] if is_merged else group:
            said[rejection.app.id] += 1
            more = f"; the same goes for {others} other apps" if is_merged else ""
            messages.append((said[rejection.app.id], len(messages), _message(rejection, notice, more)))
    kept = sorted(messages)[:MAX_MESSAGES]
    return [message for _, _, message in sorted(kept, key=lambda each: each[1])]


def _message(rejection: Rejection, notice: bool, more: str = "") -> Message:
    words = (rejection.app.title or rejection.app.name, source_label(rejection.source), rejection.reason)
    return Message(" ".join(filter(None, words)) + more + ".", notice, rejection.cause)
