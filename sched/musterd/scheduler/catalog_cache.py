"""Keeps a Catalog in step with the database and with plan_class_spec.xml."""

import logging
from math import inf
from pathlib import Path

from musterd.apps.catalog import load_apps, load_versions
from musterd.db.connections import Connection
from musterd.dispatch.catalog import Catalog, HostStats, summarise_hosts
from musterd.dispatch.plan_classes import PlanClasses
from musterd.dispatch.plan_classes.reading import MAX_FILE_BYTES
from musterd.dispatch.polls import longest_absence
from musterd.errors import MusterdError
from musterd.files.faults import list_faults
from musterd.jobs.plans import count_active_hosts, load_pacing
from musterd.jobs.queues import load_queues
from musterd.learning.model import MANY_HOSTS
from musterd.model.tasks import VersionRecord
from musterd.project.folder import Project
from musterd.project.policy_watch import PolicyWatch
from musterd.queues.model import Queue
from musterd.queues.ranking import keeps_turns

PLAN_CLASS_FILE = "plan_class_spec.xml"
HOST_STATS_SECONDS = 10.0
PACING_SECONDS = 2.0
FILE_SECONDS = 1.0
SKIP_SECONDS = 60.0

_NEWEST_HOSTS = """
SELECT fpops, coalesce((SELECT availability FROM host_state s WHERE s.host_id = d.host_id), 1)
FROM host_description d ORDER BY host_id DESC LIMIT 1000
"""
_BESIDE_THE_SLOTS = """
SELECT EXISTS (SELECT FROM open_job WHERE unsent > 0 AND NOT held AND target IS NOT NULL)
    OR EXISTS (SELECT FROM trickle_down) OR EXISTS (SELECT FROM host WHERE node)
    OR EXISTS (SELECT FROM host_storage)
"""

log = logging.getLogger(__name__)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise MusterdError(f"cannot read {path}: {error.strerror}") from None


def _parse(data: bytes | None, path: Path) -> PlanClasses:
    return PlanClasses.builtin() if data is None else PlanClasses.parse(data, str(path))


def read_plan_classes(project: Project) -> PlanClasses:
    path = project.folder / PLAN_CLASS_FILE
    return _parse(_read(path), path)


def plan_class_mistake(project: Project) -> str:
    """One for which a running server may be keeping an earlier file. Empty if there is none."""
    try:
        return next(iter(read_plan_classes(project).bad_values), "")
    except MusterdError as error:
        return str(error)


# After a restore, hosts that are not watched may hold an archived file.
_WATCHES_HOSTS = "SELECT EXISTS (TABLE host_storage) OR EXISTS (TABLE archive_file)"


class CatalogCache:
    """A broken plan-class file is logged once, and the last good one stays in force."""

    def __init__(self, project: Project, *, warns: bool = True) -> None:
        self._warns = warns
        self.catalog = Catalog((), (), PlanClasses.builtin())
        self.watches_hosts = False
        """Whether any host's list of files is kept."""
        self._size_classes = project.settings.dispatch.size_classes
        self._may_skip = project.settings.dispatch.nowork_skip or project.settings.dispatch.dont_send_jobs
        self._path = project.folder / PLAN_CLASS_FILE
        self._data: bytes | None = None
        self._revision: int | None = None
        self._policy = PolicyWatch(project)
        self._queues: list[Queue] = []
        self._learns, self._many_hosts = project.settings.dispatch.learn, False
        self._absence_if_few = longest_absence(project.settings.dispatch, MANY_HOSTS)
        self._host_stats_at = self._pacing_at = self._file_at = float("-inf")

    async def refresh(self, connection: Connection, now: float, revision: int | None = None) -> Catalog:
        """`revision` is the catalog's, if the caller has just read it."""
        if revision is None:
            revision = await connection.fetchval("SELECT revision FROM catalog")
        plan_classes = self.catalog.plan_classes
        if abs(now - self._file_at) >= FILE_SECONDS:
            self._file_at, plan_classes = now, self._changed_plan_classes() or plan_classes
            self._mark_queues(now)
        if revision != self._revision or plan_classes is not self.catalog.plan_classes:
            self.catalog.plan_classes, self._revision = plan_classes, None
            versions = await load_versions(connection)  # first, so that each one's app is among the apps
            self.catalog = Catalog(
                await load_apps(connection), versions, plan_classes, self.catalog.host_stats
            )
            self.catalog.takes_uploads = not await list_faults(connection)
            self.watches_hosts = await connection.fetchval(_WATCHES_HOSTS)
            self._queues = list((await load_queues(connection)).values())
            self._mark_queues(now)
            self._revision, self._pacing_at = revision, float("-inf")
        if abs(now - self._host_stats_at) >= HOST_STATS_SECONDS:
            self._host_stats_at = now
            self.catalog.host_stats = await self._read_host_stats(connection)
            if self._may_skip:
                is_needed = await connection.fetchval(_BESIDE_THE_SLOTS)
                self.catalog.only_slots_until = 0.0 if is_needed else now + SKIP_SECONDS
            if self._learns:
                self._many_hosts = await count_active_hosts(connection, now, MANY_HOSTS) == MANY_HOSTS
        if self._learns and abs(now - self._pacing_at) >= PACING_SECONDS:
            absence = inf if self._many_hosts else self._absence_if_few
            self.catalog.pacing = await load_pacing(connection, now, self._many_hosts, absence)
            self._pacing_at = now
        return self.catalog

    def _mark_queues(self, now: float) -> None:
        policy = self._policy.current()
        closed = {queue.name for queue in self._queues if policy.exclusion(queue, now)}
        in_turn = {queue.name for queue in self._queues if keeps_turns(policy, queue, now)}
        self.catalog.closed_queues, self.catalog.queues_in_turn = closed, closed | in_turn

    def _changed_plan_classes(self) -> PlanClasses | None:
        try:
            data = _read(self._path)
            if data == self._data:
                return None
            is_edit, self._data = self._data is not None, data
            plan_classes = _parse(data, self._path)
            if is_edit and len(plan_classes.bad_values) > len(self.catalog.plan_classes.bad_values):
                raise MusterdError(plan_classes.bad_values[-1])  # a typo must not close a working class
        except MusterdError as error:
            log.error("%s; the plan classes stay as they were", error)
            return None
        for warning in (*plan_classes.notes, *plan_classes.warnings) if self._warns else ():
            log.warning("%s", warning)
        return plan_classes

    async def _read_host_stats(self, connection: Connection) -> HostStats:
        hosts = [(row[0], row[1]) for row in await connection.fetch(_NEWEST_HOSTS)]
        rows = await connection.fetch("SELECT version_id, samples, peak_ratio FROM version_record")
        return summarise_hosts(
            hosts, self._size_classes, {row[0]: VersionRecord(row[1], row[2]) for row in rows}
        )
