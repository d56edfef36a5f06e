"""How much work a client wants, and from which of its projects."""

from collections.abc import Sequence
from heapq import heapreplace

from msgspec import Struct

from musterd.boinc.request import TimeStats
from musterd.clock import DAY, HOUR
from musterd.synthetic.attachment import GPU, Attachment
from musterd.synthetic.offers import Fate, VersionKey


class Task(Struct, eq=False, gc=False):
    name: str
    project: Attachment
    key: VersionKey
    width: int
    """How many instances of its resource it holds."""
    deadline: float
    remaining: float
    """The run time that the client expects: the server's estimate, until the task starts."""
    duration: float
    """The run time that it really takes."""
    fate: Fate = Fate.HONEST
    outputs: tuple[str, ...] = ()
    report_immediately: bool = False
    started: bool = False


class Outlook(Struct, gc=False):
    """How one resource stands if no more work comes."""

    free_in: list[float]
    """For each instance, the seconds until it has nothing to do. A heap."""
    late: bool

    @property
    def delay(self) -> float:
        return self.free_in[0]

    @property
    def idle(self) -> int:
        return self.free_in.count(0.0)

    def shortfall(self, buffer: float) -> float:
        return sum([buffer - free for free in self.free_in if free < buffer])


class Ask(Struct, gc=False):
    seconds: float = 0.0
    instances: float = 0.0
    delay: float = 0.0


NOTHING = Ask()


def availability(stats: TimeStats, resource: int) -> float:
    """The part of the time that a resource computes. A fraction of 0 was never measured, and counts as 1."""
    active = stats.gpu_active_frac if resource == GPU else stats.active_frac
    return (stats.on_frac or 1.0) * (active or 1.0)


def look_ahead(tasks: Sequence[Task], instances: int, available: float, now: float) -> Outlook:
    """Simulates the tasks in order, each on the instances that come free first."""
    free_in = [0.0] * instances
    late = False
    for task in tasks:
        if task.width == 1:
            end = free_in[0] + task.remaining / available
            heapreplace(free_in, end)
        else:
            end = sorted(free_in)[task.width - 1] + task.remaining / available
            for _ in range(task.width):
                heapreplace(free_in, end)
        if now + end > task.deadline:
            late = True
    return Outlook(free_in, late)


def settle_debts(projects: Sequence[Attachment], resource: int, now: float) -> None:
    """Adds to each project's debt its share of the time used, less its own use. The largest becomes 0.

    A project that has no work to give earns nothing meanwhile, or it would later shut the others out.
    """
    total_used = total_share = 0.0
    active = []
    for project in projects:
        if project.used[resource] or project.back_off_until[resource] <= now:
            active.append(project)
            total_used += project.used[resource]
            total_share += project.share
    if not total_used:
        return
    for project in active:
        earned = total_used * project.share / total_share if total_share else 0.0
        project.debt[resource] += earned - project.used[resource]
        project.used[resource] = 0.0
    largest = max([project.debt[resource] for project in active])
    for project in active:
        project.debt[resource] -= largest


def overworked(project: Attachment, resource: int, buffer: float) -> bool:
    return project.debt[resource] < -max(buffer + HOUR, DAY)


def size_request(
    project: Attachment,
    projects: Sequence[Attachment],
    resource: int,
    outlook: Outlook,
    buffer: float,
    now: float,
) -> Ask:
    if project.back_off_until[resource] > now:
        return NOTHING
    idle = float(outlook.idle)
    seconds = 0.0
    if not overworked(project, resource, buffer):
        fetchable = sum([other.share for other in projects if other.back_off_until[resource] <= now])
        share = project.share / fetchable if fetchable else 1.0
        seconds = min(share * len(outlook.free_in) * buffer, outlook.shortfall(buffer))
    return Ask(max(seconds, 1.0), idle, outlook.delay) if seconds or idle else NOTHING
