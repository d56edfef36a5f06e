"""Says why a host gets no task of a version, with the numbers."""

from musterd.clock import HOUR
from musterd.dispatch.selection import Selection
from musterd.dispatch.versions import Choice, Rejection, source_label
from musterd.protocol.messages import Message
from musterd_ext.checks import Refusal

MAX_MESSAGES = 8
NOTHING_WAITS = Message("No tasks are waiting.")

_MB = 2**20
_NOTICES = (Refusal.MEMORY, Refusal.DISK, Refusal.BANDWIDTH)
_FIXED_REASONS = {
    Refusal.NONE: "has jobs waiting, but none is ready for this computer just now",
    Refusal.PINNED_VERSION: "cannot run the waiting jobs: they need another version",
    Refusal.HR_CLASS: "has only jobs that are committed to another kind of processor or system",
    Refusal.KEYWORD: "has only jobs with a keyword that you excluded",
    Refusal.NOT_RELIABLE: "has only jobs that are reserved for computers with a record of valid results",
    Refusal.HAS_REPLICA: "has only jobs of which you already had a task; their other tasks go to others",
    Refusal.FAILED_HERE: "has only jobs that just failed on this computer; others get a turn first",
    Refusal.JOB_RANGE: "is limited to other jobs than the waiting ones",
}


def _hours(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < HOUR else f"{seconds / HOUR:.1f} h"


def _reason(selection: Selection, choice: Choice, refusal: Refusal, needs: dict[str, float]) -> str:
    asker, bid = selection.asker, choice.bid
    if refusal == Refusal.MEMORY:
        return f"needs {needs['memory'] / _MB:.0f} MB of memory, and may use {bid.memory / _MB:.0f} MB here"
    if refusal == Refusal.DISK:
        return f"needs {needs['disk'] / _MB:.0f} MB of disk space, and may use {asker.disk / _MB:.0f} MB here"
    if refusal == Refusal.BANDWIDTH:
        needed, measured = needs["bandwidth"] / 1024, asker.bandwidth / 1024
        return f"needs a download bandwidth of {needed:.1f} KB/s, and this computer has {measured:.1f} KB/s"
    if refusal == Refusal.DEADLINE:
        return (
            f"would miss a deadline: a task takes {_hours(needs['fpops'] * bid.seconds_per_fpop)} here, "
            f"behind {_hours(bid.delay)} of other work, and is due in {_hours(needs['deadline'])}"
        )
    return _FIXED_REASONS[refusal]


def rejection_of(selection: Selection, choice: Choice) -> Rejection | None:
    """The binding reason: that of the waiting job that came closest. None if its app has none waiting."""
    if obstacle := selection.obstacle(choice):
        return Rejection(choice.app, choice.source, obstacle, notice="daily quota" in obstacle)
    refusals = selection.scan.refusals(choice.bid)
    if not refusals:
        return None
    refusal, needs = max(refusals, key=lambda found: (found[0] or len(Refusal), -sum(found[1].values())))
    reason = _reason(selection, choice, refusal, needs)
    return Rejection(choice.app, choice.source, reason, notice=refusal in _NOTICES)


def messages_for(selection: Selection) -> list[Message]:
    """For a host that asked and got nothing. Versions that it could run come first."""
    choices = selection.all_choices()
    current = {choice.app.id for choice in choices if not choice.bid.pinned_only}
    usable = (c for c in choices if not (c.bid.pinned_only and c.app.id in current))
    messages = [_message(found, found.notice) for c in usable if (found := rejection_of(selection, c))]
    # That a CPU-only host lacks a GPU is not worth a notice while it can run another version.
    messages += [_message(r, r.notice and r.app.id not in current) for r in selection.chooser.rejections]
    return messages[:MAX_MESSAGES] or [NOTHING_WAITS]


def _message(rejection: Rejection, notice: bool) -> Message:
    words = (rejection.app.title or rejection.app.name, source_label(rejection.source), rejection.reason)
    return Message(" ".join(filter(None, words)) + ".", notice)
