"""The simulated project's waiting jobs, and the feeding of the slot array from them."""

import math
from bisect import bisect_left, insort
from collections import deque

from msgspec import Struct, field

from musterd.boinc.host_state import RunningTask
from musterd.boinc.workunits import DispatchJob, JobTemplate
from musterd.dispatch.feeder_state import JobClass, Needs, Position, Subqueue, SubqueueKey, Subqueues
from musterd.learning.model import MOST_RESULTS, Result, Running
from musterd.lifecycle import model
from musterd.model.jobs import JobSpec
from musterd.model.tasks import Stage, Verdict
from musterd.queues.ranking import follows_priority
from musterd.settings import Settings
from musterd.synthetic.sim.accounts import Accounts
from musterd_ext.slots import SlotArray

FORECAST_SHARES = (0.1, 0.5, 0.9)


class Batch(Struct, eq=False):
    id: int
    stream: int
    job_class: JobClass
    template: JobTemplate
    submitted_at: float
    size: int
    ended_at: list[float] = []
    waiting: set[int] = set()
    retries: set[int] = set()
    copies: set[int] = set()
    running: dict[str, Running] = {}
    """By name, but for those that are overdue or whose job has ended."""
    results: deque[tuple[Result, model.Task]] = field(default_factory=lambda: deque(maxlen=2 * MOST_RESULTS))
    """The latest first."""
    forecasts: list[tuple[float, int, tuple[float, float] | None]] = []
    """When each was made, how many jobs had ended, and its range."""

    @property
    def not_invalid(self) -> list[Result]:
        return [result for result, task in self.results if task.verdict != Verdict.INVALID][:MOST_RESULTS]

    @property
    def wants_forecast(self) -> bool:
        """One as it passes each of `FORECAST_SHARES`."""
        return len(self.forecasts) < sum(len(self.ended_at) >= share * self.size for share in FORECAST_SHARES)


class OpenJob(model.JobState, kw_only=True, eq=False):
    """What the database keeps of a job, besides its life cycle."""

    id: int
    batch: Batch
    priority: int
    hr_class: int = 0
    version_id: int = 0
    barred: tuple[int, ...] = ()
    reserved_until: float | None = None
    running: tuple[RunningTask, ...] = ()
    answers: dict[int, str] = field(default_factory=dict)
    """By replica."""
    filed: tuple[SubqueueKey, Position] | None = None

    def for_dispatch(self) -> DispatchJob:
        traits = self.priority, self.stage, self.hr_class, self.version_id
        return self.batch.template.job(self.id, f"j{self.id}", *traits, self.barred)


def _negated(position: Position) -> Position:
    return -position[0], -position[1]


class Backlog:
    def __init__(self, slots: SlotArray, settings: Settings, accounts: Accounts) -> None:
        self.jobs: dict[int, OpenJob] = {}
        self.changed = False
        self._subqueues = Subqueues(slots)
        self._subqueues.slot_writer.reliable_priority = settings.dispatch.reliable_on_priority
        self._accounts = accounts
        self._by_priority = not all(map(follows_priority, (accounts.policy.prime, accounts.policy.non_prime)))
        self._classes: dict[int, JobClass] = {}
        self._waiting: dict[SubqueueKey, list[Position]] = {}
        """Negated and sorted, so that the first job is at the end, where it is cheap to remove."""

    def add_class(self, spec: JobSpec) -> JobClass:
        needs = Needs(spec.memory, spec.disk, spec.bandwidth, spec.fpops, spec.deadline)
        sizes = math.frexp(spec.memory)[1], math.frexp(spec.disk)[1]
        class_id = len(self._classes) + 1
        job_class = JobClass(class_id, spec.app_id, spec.queue, spec.owner, 0, -1, (), *sizes, needs)
        self._classes[job_class.id] = job_class
        return job_class

    def _key_of(self, job: OpenJob) -> SubqueueKey:
        band = (-job.priority, -job.priority) if self._by_priority else ()
        return SubqueueKey(job.batch.job_class.id, job.stage, job.hr_class, job.version_id, *band)

    def add(self, jobs: list[OpenJob]) -> None:
        """Takes the jobs of a new batch."""
        key = self._key_of(jobs[0])
        waiting = self._waiting.setdefault(key, [])
        for job in jobs:
            self.jobs[job.id], job.filed = job, (key, (-job.priority, job.id))
            waiting.append((job.priority, -job.id))
        waiting.sort()
        jobs[0].batch.waiting.update(job.id for job in jobs)
        self.changed = True

    def refile(self, job: OpenJob, *, claimed: bool = False) -> None:
        """Moves a job to its subqueue after any change to it. A claim has emptied its slot already."""
        key, position = self._key_of(job), (-job.priority, job.id)
        filed = (key, position) if job.unsent else None
        if job.unsent and job.stage != Stage.URGENT:
            job.batch.waiting.add(job.id)
        else:
            job.batch.waiting.discard(job.id)
        for jobs, stage in (job.batch.retries, Stage.RETRY), (job.batch.copies, Stage.URGENT):
            if job.unsent and job.stage == stage:
                jobs.add(job.id)
            else:
                jobs.discard(job.id)
        if filed == job.filed and not claimed:
            return
        if job.filed:
            old_key, old_position = job.filed
            waiting = self._waiting[old_key]
            del waiting[bisect_left(waiting, _negated(old_position))]
            subqueue = self._subqueues.by_key.get(old_key)
            if not claimed and subqueue and job.id in subqueue.cached:
                self._subqueues.evict(subqueue, {job.id})
        if filed:
            insort(self._waiting.setdefault(key, []), _negated(position))
            if (subqueue := self._subqueues.by_key.get(key)) and position <= subqueue.cursor:
                subqueue.has_gaps = True
        job.filed, self.changed = filed, True

    def feed(self, now: float) -> None:
        """One pass of the feeder."""
        subqueues, self.changed = self._subqueues, False
        subqueues.sweep()
        subqueues.turn += 1
        first_jobs = {key: _negated(waiting[-1]) for key, waiting in self._waiting.items() if waiting}
        subqueues.apply_scan(first_jobs, self._classes, self._accounts.conditions(now))
        subqueues.load(
            {sub: self._gaps(sub) for sub in subqueues.by_key.values() if sub.has_gaps or sub.has_urgent}
        )
        found = {}
        for subqueue, count in subqueues.shortfalls().items():
            waiting = self._waiting[subqueue.key]
            cursor = bisect_left(waiting, _negated(subqueue.cursor))
            found[subqueue] = self._read(waiting[max(0, cursor - count) : cursor])
            subqueues.advance(subqueue, found[subqueue], count)
        subqueues.load(found)
        if refills := subqueues.slot_writer.take_refills():
            subqueues.slot_writer.prefer_jobs_for(refills)
        if subqueues.slot_writer.ranking.stale:
            subqueues.slot_writer.rank_afresh()
        subqueues.slot_writer.end_pass(now)

    def _gaps(self, subqueue: Subqueue) -> list[DispatchJob]:
        waiting = self._waiting[subqueue.key]
        subqueue.has_gaps = subqueue.has_urgent = False
        behind = waiting[bisect_left(waiting, _negated(subqueue.cursor)) :]
        return self._read([entry for entry in behind if -entry[1] not in subqueue.cached])

    def _read(self, entries: list[Position]) -> list[DispatchJob]:
        return [self.jobs[-entry[1]].for_dispatch() for entry in reversed(entries)]
