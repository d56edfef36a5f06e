"""Runs a client's tasks on one resource."""

from math import inf
from operator import attrgetter

from musterd.synthetic.work_fetch import Outlook, Task, look_ahead

_BY_DEADLINE = attrgetter("deadline")
_MOMENT = 1e-3


class Processor:
    """All instances of one resource. Tasks run as they came, or by deadline if one would be late."""

    __slots__ = ("available", "idle_seconds", "instances", "outlook", "resource", "running", "spare", "tasks")

    def __init__(self, resource: int, instances: int, available: float) -> None:
        self.resource = resource
        self.instances = self.spare = instances
        self.available = available
        self.tasks: list[Task] = []
        self.running: list[Task] = []
        self.outlook: Outlook = look_ahead((), instances, available, 0.0)
        self.idle_seconds = 0.0

    def schedule(self, now: float) -> float:
        """Picks the tasks to run, and returns the run time until the first of them ends."""
        tasks = self.tasks
        if not (tasks or self.running):
            return inf  # as idle as it was
        self.outlook = look_ahead(tasks, self.instances, self.available, now)
        if self.outlook.late:
            tasks.sort(key=_BY_DEADLINE)
            self.outlook = look_ahead(tasks, self.instances, self.available, now)
        spare, first_end = self.instances, inf
        self.running = running = []
        for task in tasks:
            if task.width > spare:
                break
            if not task.started:
                task.started, task.remaining = True, task.duration
            if task.remaining < first_end:
                first_end = task.remaining
            spare -= task.width
            running.append(task)
        self.spare = spare
        return first_end

    def run(self, seconds: float) -> list[Task]:
        """Returns the tasks that have ended."""
        resource, ended = self.resource, []
        self.idle_seconds += self.spare * seconds
        for task in self.running:
            task.project.used[resource] += seconds * task.width
            task.remaining -= seconds
            if task.remaining < _MOMENT:
                ended.append(task)
                self.tasks.remove(task)
        return ended
