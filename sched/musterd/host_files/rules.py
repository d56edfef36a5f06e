"""What a host's request means for its open transfers. No I/O.

Every request lists the host's sticky files. A transfer's state follows from that list and the host's tasks
alone, so a lost reply or a restart needs no handling of its own.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from musterd.boinc.request import SchedulerRequest
from musterd.boinc.transfers import is_task_name, task_name
from musterd.dispatch.catalog import ANONYMOUS
from musterd.model.transfers import CHUNK_PREFIX, MAX_GET_BYTES, Kind, Purpose, State, Transfer

MAX_ATTEMPTS = 3
MAX_AT_ONCE = 20
"""Puts and gets on one host. The others wait for a later request."""
MAX_LISTED = 10_000

NOT_THERE = "the host does not have this file"
NO_ROOM = "the host's disk preferences leave no room for it"
NO_ARCHIVE = "the host's preferences leave the archive no room"
OWN_PROGRAMS = "the host runs its own programs, and its client then takes no transfers"
GAVE_UP = f"the host failed {MAX_ATTEMPTS} times to transfer it"
TOO_LARGE = f"the file has more than {MAX_GET_BYTES:,} bytes"
SILENT = "the host did not call in time"
UNFINISHED = "the host did not finish it in time"

Listing = dict[str, tuple[int, bool]]
"""By name: a file's size, and whether the host has all of it."""


class Exchange(Struct):
    changed: list[tuple[Transfer, str]] = []
    """Each with the reason, if it has failed."""
    send: list[Transfer] = []
    delete: list[str] = []
    stale_tasks: list[str] = []
    """Of transfers that have ended. Acknowledging one makes the client drop it with no error."""


def listing_of(request: SchedulerRequest) -> Listing:
    files = [file for file in request.sticky_files if file.status >= 0 and file.name]
    if len(files) > MAX_LISTED:
        files = sorted(files, key=lambda file: not file.name.startswith(CHUNK_PREFIX))[:MAX_LISTED]
    return {file.name: (int(min(max(file.nbytes, 0), 2**62)), file.status == 1) for file in files}


def exchange(
    request: SchedulerRequest, listing: Listing, transfers: Sequence[Transfer], room: float, is_leaving: bool
) -> Exchange:
    """`transfers` are oldest first, and those of one file take turns. `room` is the host's, in bytes."""
    result, busy, in_progress = Exchange(), set(), set()
    held = {task.name for task in request.held or () if is_task_name(task.name)}
    reported = {report.name for report in request.reports}
    for before in transfers:
        if before.name in busy:
            continue
        after, reason = _advance(before, listing.get(before.name), task_name(before) in reported)
        if after.state == State.SENT and after.kind == Kind.DELETE:
            result.delete.append(after.name)
        elif after.state == State.SENT and task_name(after) in held:
            in_progress.add(task_name(after))
        elif after.state == State.SENT:
            if reason := _refusal(request, after, room, is_leaving):
                after.state = State.FAILED
            elif len(in_progress) < MAX_AT_ONCE:
                in_progress.add(task_name(after))
                result.send.append(after)
            else:
                after.state = before.state
        if after.state in (State.WAITING, State.SENT):
            busy.add(after.name)
        if after.state == State.SENT and after.kind == Kind.PUT:
            room -= after.nbytes
        if after != before:
            result.changed.append((after, reason))
    result.stale_tasks = sorted(held - in_progress)
    return result


def _advance(transfer: Transfer, listed: tuple[int, bool] | None, is_reported: bool) -> tuple[Transfer, str]:
    """A copy, whose state is SENT if the host has yet to do it."""
    if transfer.kind == Kind.DELETE:
        if listed:
            return replace(transfer, state=State.SENT), ""
        is_done = transfer.state == State.SENT
        return replace(transfer, state=State.DONE if is_done else State.FAILED), "" if is_done else NOT_THERE
    if transfer.kind == Kind.PUT:
        if listed == (transfer.nbytes, True):
            return replace(transfer, state=State.DONE), ""
    elif listed is None:  # a client that is asked for a file that it lacks never answers
        return replace(transfer, state=State.FAILED), NOT_THERE
    elif not listed[1]:
        return replace(transfer, state=State.WAITING), ""
    elif transfer.purpose == Purpose.OPERATOR:
        transfer = replace(transfer, nbytes=listed[0])
    # Its upload ends a get, so a task that is reported before that has failed.
    if transfer.attempt + is_reported >= MAX_ATTEMPTS:
        return replace(transfer, state=State.FAILED), GAVE_UP
    return replace(transfer, state=State.SENT, attempt=transfer.attempt + is_reported), ""


def _refusal(request: SchedulerRequest, transfer: Transfer, room: float, is_leaving: bool) -> str:
    if request.platform_name == ANONYMOUS:
        return OWN_PROGRAMS
    if transfer.kind == Kind.GET:
        return TOO_LARGE if transfer.nbytes > MAX_GET_BYTES else ""
    if is_leaving and transfer.purpose != Purpose.OPERATOR:
        return NO_ARCHIVE
    return NO_ROOM if transfer.nbytes > room else ""
