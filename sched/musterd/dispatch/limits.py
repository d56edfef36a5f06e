"""How many more tasks a host may have: in this reply, in progress, and today."""

from collections.abc import Iterable

from musterd.boinc.host_state import RunningTask
from musterd.clock import DAY
from musterd.dispatch.capacity import Capacity
from musterd.dispatch.catalog import Catalog
from musterd.settings.dispatch import DispatchSettings, JobLimit

MAX_TASKS_PER_REPLY = 1000

_OFFSET_STEP = 53_399  # a day over the golden ratio, which spreads consecutive ids evenly


def quota_day(host_id: int, time: float) -> int:
    """Each host's day starts at a time of its own, so that quotas do not all renew at once."""
    return int((time + host_id * _OFFSET_STEP % DAY) // DAY)


def daily_limit(quota: int, processors: int) -> int:
    """A quota that has fallen to 1 means one task a day, however many processors the host has."""
    return quota if quota == 1 else quota * processors


def tasks_per_reply(settings: DispatchSettings, capacity: Capacity) -> int:
    limit = settings.max_wus_to_send * (capacity.cpus + settings.gpu_multiplier * capacity.gpus)
    return limit if 0 < limit < MAX_TASKS_PER_REPLY else MAX_TASKS_PER_REPLY


def configured_limits(settings: DispatchSettings) -> list[JobLimit]:
    limits = [
        JobLimit(jobs=settings.max_wus_in_progress, resource="cpu", per_proc=True),
        JobLimit(jobs=settings.max_wus_in_progress_gpu, resource="gpu", per_proc=True),
        *settings.max_jobs_in_progress,
    ]
    return [limit for limit in limits if limit.jobs]


class InProgress:
    """Counts a host's tasks against each limit, starting from the database and not from its request."""

    def __init__(
        self, limits: list[JobLimit], running: Iterable[RunningTask], capacity: Capacity, catalog: Catalog
    ) -> None:
        processors = {"cpu": capacity.cpus, "gpu": capacity.gpus, "total": capacity.cpus + capacity.gpus}
        self._limits = limits
        self._catalog = catalog
        self._allowed = [
            limit.jobs * (processors[limit.resource] if limit.per_proc else 1) for limit in limits
        ]
        self._counts = [0] * len(limits)
        self._applying: dict[int, list[int]] = {}
        for task in running:
            self.add(task.version_id)

    def add(self, version_id: int) -> None:
        for index in self._limits_on(version_id):
            self._counts[index] += 1

    def reached(self, version_id: int) -> int | None:
        """The number of a limit that allows no further task of the version."""
        for index in self._limits_on(version_id):
            if self._counts[index] >= self._allowed[index]:
                return index
        return None

    def describe(self, index: int) -> str:
        limit = self._limits[index]
        kind = "" if limit.resource == "total" else f"{limit.resource.upper()} "
        scope = f" of {limit.app}" if limit.app else ""
        count, allowed = self._counts[index], self._allowed[index]
        return f"this computer has {count} {kind}tasks{scope}, and may have {allowed}"

    def _limits_on(self, version_id: int) -> list[int]:
        if version_id not in self._applying:
            app_id, on_gpu = self._catalog.kind_of(version_id)
            app = self._catalog.apps.get(app_id)
            apps, resources = ("", app.name if app else ""), ("total", "gpu" if on_gpu else "cpu")
            self._applying[version_id] = [
                index
                for index, limit in enumerate(self._limits)
                if limit.app in apps and limit.resource in resources
            ]
        return self._applying[version_id]
