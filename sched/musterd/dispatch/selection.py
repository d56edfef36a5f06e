"""Fills one request with tasks: lost ones, targeted ones, and then the best that the scan finds."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from musterd.boinc.host_state import RunningTask
from musterd.boinc.reply import Task
from musterd.boinc.workunits import DispatchJob, decode_job, renamed
from musterd.clock import DAY
from musterd.dispatch.capacity import CPU
from musterd.dispatch.launcher_flags import for_launcher
from musterd.dispatch.limits import InProgress
from musterd.dispatch.policies import Policy
from musterd.dispatch.time_limits import with_time_limits
from musterd.dispatch.versions import Choice, Rejection, VersionChooser
from musterd.lifecycle.reputation import STRIKES_TO_THROTTLE
from musterd.model.apps import App
from musterd.model.launcher import MIN_CLIENT_LIMIT
from musterd.model.messages import Cause
from musterd.model.tasks import Stage
from musterd_ext.checks import Candidate, Refusal, Requester
from musterd_ext.edf import Workload
from musterd_ext.scan import Scan
from musterd_ext.slots import SlotArray

MAX_REPLY_BYTES = 8 * 2**20
"""Counts job descriptions. The task that crosses the limit is the reply's last."""

_NO_FLOOR = float("-inf")
_MOMENT = 1e-3  # as a delay: not 0, at which a task may miss its deadline
# Looking up a member of an enum costs as much as a call, and these are needed for every task.
_NONE, _NOT_REQUESTED = Cause.NONE, Cause.NOT_REQUESTED


def _duration(choice: Choice, job: DispatchJob) -> float:
    scale = choice.uneven.scale(job) if choice.uneven else 1.0
    return job.fpops * scale * choice.candidate.seconds_per_fpop


class Selection:
    def __init__(
        self,
        chooser: VersionChooser,
        policy: Policy,
        slots: SlotArray,
        requester: Requester,
        claim: bool,
        in_progress: InProgress | None,
        sent_today: dict[int, int],
        room: int,
        work_buffer_days: float,
    ) -> None:
        self.chooser = chooser
        self.requester = requester
        self.scan = Scan(slots, requester, policy.weights, claim, chooser.rng.getrandbits(16))
        self.tasks: list[Task] = []
        self.handles: dict[int, int] = {}
        """By job id, for the tasks that came from slots."""
        self._claim = claim
        self._policy = policy
        self._slots = slots
        self.in_progress = in_progress
        self._sent_today = sent_today
        self._room = room
        self._bytes = 0
        self._by_app: dict[int, list[Choice]] = {}
        self._by_candidate: dict[Candidate, Choice] = {}
        self._queued: list[Choice] = []
        """Those whose tasks must meet their deadlines after the wait for the resource."""
        self._workload: Workload | None = None
        request, settings = chooser.request, chooser.settings
        if settings.workload_sim and request.workload is not None:
            queued = [
                (task.report_deadline - requester.now, task.time_remaining)
                for task in request.workload
                if not (task.ncudas or task.natis or task.nintel_gpus)
            ]
            self._workload = Workload(chooser.capacity.cpus, work_buffer_days * DAY, queued)

    def choices(self, app_id: int) -> list[Choice]:
        if (choices := self._by_app.get(app_id)) is None:
            app = self.chooser.catalog.apps.get(app_id)
            choices = self._by_app[app_id] = self.chooser.choose(app) if app and self._allows(app) else []
            for choice in choices:
                self._prepare(choice)
        return choices

    def all_choices(self) -> list[Choice]:
        return list(self._by_candidate.values())

    def _is_selected(self, app: App) -> bool:
        selected = self.chooser.preferences.app_ids
        return (
            not selected or app.id in selected or (app.beta and not self.chooser.settings.distinct_beta_apps)
        )

    def _allows(self, app: App) -> bool:
        preferences = self.chooser.preferences
        if self.chooser.host.node:
            return True
        if app.beta and not preferences.allow_beta_work:
            reason = "is a test app, which your preferences do not allow"
        elif not (preferences.allow_non_preferred_apps or self._is_selected(app)):
            reason = "is not selected in your preferences"
        else:
            return True
        self.chooser.rejections.append(Rejection(app, None, reason, Cause.PREFERENCES))
        return False

    def _prepare(self, choice: Choice) -> None:
        candidate, policy = choice.candidate, self._policy
        self._by_candidate[candidate] = choice
        candidate.score = policy.per_gflops * choice.flops / 1e9 + (policy.beta if choice.app.beta else 0.0)
        if policy.unselected and not self._is_selected(choice.app):
            candidate.score += policy.unselected
        if not choice.usage.coproc:
            candidate.workload = self._workload
        if not (self.chooser.settings.ignore_delay_bound or choice.app.non_cpu_intensive):
            candidate.delay = choice.demand.delay
            self._queued.append(choice)

    def obstacle(self, choice: Choice) -> Cause:
        """Why a version that the host can run gets no further task, or `Cause.NONE`."""
        demand = choice.demand
        if demand.seconds <= 0.0 and demand.idle <= 0.0 and not choice.app.non_cpu_intensive:
            return _NOT_REQUESTED
        if 0 < choice.daily_limit <= self._sent_today.get(choice.version_id, 0):
            return Cause.QUOTA
        if self.in_progress and self.in_progress.reached(choice.version_id) is not None:
            return Cause.IN_PROGRESS_LIMIT
        return _NONE

    def open_candidates(self, choices: Iterable[Choice]) -> list[Candidate]:
        candidates = []
        if len(self.tasks) < self._room and self._bytes <= MAX_REPLY_BYTES:
            for choice in choices:
                if self.obstacle(choice) is _NONE:
                    candidates.append(choice.candidate)
        return candidates

    def resend(self, lost: RunningTask, job: DispatchJob) -> bool:
        """Sends a task again, with the version that it had if that still fits. It counts against no limit."""
        workunit, _, replica = lost.name.rpartition("_")
        if replica != str(lost.replica):  # an imported name, which its outputs' names could not follow
            return False
        left = lost.deadline - self.chooser.settings.report_grace_period - self.requester.now
        job = replace(renamed(job, workunit.encode()), barred=(), stage=Stage.LAST_RESORT, priority=0)
        # All extensions together are at most the job's deadline, or a host could hold the job for ever.
        fresh = (job.deadline,) if lost.extension <= left else ()
        choices = sorted(self.choices(job.app_id), key=lambda choice: choice.version_id != lost.version_id)
        for choice in choices:
            can_keep_deadline = _duration(choice, job) < left
            for bound in (left, *fresh) if can_keep_deadline else fresh:
                if self._may_resend(choice, lost, replace(job, deadline=bound, outputs=())):
                    self._add(choice, job, bound).replica = lost.replica
                    return True
        return False

    def _may_resend(self, choice: Choice, lost: RunningTask, job: DispatchJob) -> bool:
        catalog = self.chooser.catalog
        same_resource = catalog.kind_of(choice.version_id) == catalog.kind_of(lost.version_id)
        return (same_resource or not self.in_progress) and not self.scan.judge(choice.candidate, job)[0]

    def add_placements(self, jobs: Sequence[DispatchJob]) -> None:
        """A cluster node gets what was placed on it, whatever it asked for."""
        for job in jobs:
            if job.outputs and not self.requester.may_upload:
                continue
            for choice in self.choices(job.app_id):
                if self.scan.judge(choice.candidate, job)[0] != Refusal.PINNED_VERSION:
                    self._add(choice, job, job.deadline).report_immediately = True
                    break

    def add_targeted(self, jobs: Sequence[DispatchJob]) -> None:
        for job in jobs:
            if candidate := self.candidate_for_targeted(job):
                self._add_new(self._by_candidate[candidate], job)

    def candidate_for_targeted(self, job: DispatchJob) -> Candidate | None:
        if job.queue in self.chooser.catalog.closed_queues:
            return None
        candidates = self.open_candidates(self.choices(job.app_id))
        return next((candidate for candidate in candidates if not self.scan.judge(candidate, job)[0]), None)

    def fill(self, running: Iterable[RunningTask]) -> None:
        ordinary: list[Choice] = []
        last_resort: list[Choice] = []
        for app_id in self._slots.waiting_apps():
            if not (choices := self.choices(app_id)):
                continue
            app = choices[0].app
            if app.non_cpu_intensive:
                self._add_non_cpu_intensive(choices, running)
            elif self._policy.unselected is None and not self._is_selected(app):
                last_resort += choices
            else:
                ordinary += choices
        demands = self.chooser.capacity.demands
        if self._policy.resource_by_resource and len(demands) > 1:
            for coproc in sorted(demands, key=lambda coproc: coproc == CPU):
                self._fill_from([choice for choice in ordinary if choice.usage.coproc == coproc])
        else:
            self._fill_from(ordinary)
        if last_resort and not self.tasks:
            self._fill_from(last_resort)
        if self._policy.second_look and not self.tasks:
            self.scan = Scan(self._slots, self.requester, self._policy.second_look, self._claim)
            self._fill_from(ordinary)

    def has_unselected_tasks(self) -> bool:
        apps = self.chooser.catalog.apps
        return not all(self._is_selected(apps[task.job.app_id]) for task in self.tasks)

    def _add_non_cpu_intensive(self, choices: list[Choice], running: Iterable[RunningTask]) -> None:
        app, catalog = choices[0].app, self.chooser.catalog
        if any(catalog.kind_of(task.version_id)[0] == app.id for task in running):
            reason = "runs one task at a time, and has one here"
            self.chooser.rejections.append(Rejection(app, None, reason, Cause.IN_PROGRESS_LIMIT))
            self._by_candidate = {
                candidate: choice for candidate, choice in self._by_candidate.items() if choice.app is not app
            }
        elif candidates := self.open_candidates(choices):
            self._add_best(candidates)

    def _fill_from(self, choices: list[Choice]) -> None:
        while (candidates := self.open_candidates(choices)) and self._add_best(candidates):
            pass

    def _add_best(self, candidates: list[Candidate]) -> bool:
        local = self._best_local(candidates) if self.chooser.host.local_jobs else None
        while found := self.scan.take(candidates, local[0] if local else _NO_FLOOR):
            candidate, handle, payload = found
            job = decode_job(payload)
            if not (job.barred and self._is_barred(job)):
                self.handles[job.id] = handle
                self._add_new(self._by_candidate[candidate], job)
                return True
            self._slots.release((handle,))
            self.requester.passed_over.add(job.id)
        if local:
            self._add_new(self._by_candidate[local[1]], local[2])
        return local is not None

    def _is_barred(self, job: DispatchJob) -> bool:
        """Checks the job's whole list of excluded users and hosts, since a slot holds only the first few."""
        return self.requester.bar in job.barred or -self.requester.host_id in job.barred

    def _best_local(self, candidates: list[Candidate]) -> tuple[float, Candidate, DispatchJob] | None:
        best = None
        for job in self.chooser.host.local_jobs:
            for candidate in candidates:
                if candidate.app_id == job.app_id and job.queue not in self.chooser.catalog.queues_in_turn:
                    refusal, score = self.scan.judge(candidate, job)
                    score += self._policy.locality
                    if not refusal and (best is None or score > best[0]):
                        best = score, candidate, job
        return best

    def _add_new(self, choice: Choice, job: DispatchJob) -> None:
        bound, version_id = job.deadline, choice.version_id
        if choice.candidate.reliable and job.priority >= self.requester.reliable_priority:
            bound = self._reduced_bound(choice, job)
        self._add(choice, job, bound)
        self._sent_today[version_id] = self._sent_today.get(version_id, 0) + 1
        if self.in_progress:
            self.in_progress.add(version_id)
        if choice.record.strikes >= STRIKES_TO_THROTTLE:
            choice.candidate.throttled = True
        if self.chooser.trial_room is not None and not choice.app.non_cpu_intensive:
            self.chooser.trial_room -= 1
            for other in self._by_candidate.values() if self.chooser.trial_room <= 0 else ():
                other.candidate.throttled |= not other.app.non_cpu_intensive

    def _reduced_bound(self, choice: Choice, job: DispatchJob) -> float:
        """A shorter deadline for a job that needs a reliable host, if this host can still meet it."""
        fraction = self.chooser.settings.reliable_reduced_delay_bound
        if fraction <= 0.01:
            return job.deadline
        bound, comfortable = job.deadline * fraction, 2 * _duration(choice, job)
        if bound < comfortable < min(job.deadline, 2 * bound):
            bound = comfortable
        too_tight = (
            comfortable / 2 > bound or self.scan.judge(choice.candidate, replace(job, deadline=bound))[0]
        )
        return job.deadline if too_tight else bound

    def _add(self, choice: Choice, job: DispatchJob, bound: float) -> Task:
        candidate, usage, demand, requester = choice.candidate, choice.usage, choice.demand, self.requester
        is_plain = choice.flops == usage.flops and not usage.memory and not job.walltime
        if choice.uneven and (scale := choice.uneven.scale(job)) != 1.0:
            job = replace(job, fpops=job.fpops * scale, fpops_bound=job.fpops_bound * max(scale, 1.0))
            is_plain = False
        if not is_plain or job.fpops_bound < MIN_CLIENT_LIMIT * usage.flops:
            job = with_time_limits(choice, job)
        if choice.launched:
            job = for_launcher(job)
        instances = usage.ngpus or usage.ncpus
        task = Task(
            job,
            choice.program,
            choice.version_id,
            0 if job.broadcast else candidate.hr_class,
            choice.app.homogeneous_app_version and not job.broadcast,
            requester.now + bound,
            job.fpops / choice.flops,
            usage.peak_flops,
            job.bounds,
            job.report_immediately,
            0.0 if demand.idle >= instances else min(demand.delay, bound),
        )
        self.tasks.append(task)
        self._bytes += len(job.description)
        requester.passed_over.add(job.id)
        requester.disk -= job.disk
        if not choice.app.non_cpu_intensive:
            duration = job.fpops * candidate.seconds_per_fpop
            work = duration * instances
            demand.seconds -= work
            demand.idle -= instances
            demand.delay += work / demand.processors
            if candidate.workload is not None:
                candidate.workload.add(duration, bound)
            for other in self._queued:  # BOINC's rules take the mean delay even while a processor is free
                starts_now = other.candidate.batches is not None and other.demand.idle >= 1
                other.candidate.delay = min(other.demand.delay, _MOMENT) if starts_now else other.demand.delay
        return task
