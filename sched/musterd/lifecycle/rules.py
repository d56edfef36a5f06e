"""What becomes of a job as its tasks end."""

from collections import defaultdict
from itertools import permutations
from random import Random

from musterd.lifecycle import reputation
from musterd.lifecycle.credit import job_credit
from musterd.lifecycle.model import Fleet, JobState, Retry, Task, ValidationResult
from musterd.lifecycle.replication import consensus
from musterd.lifecycle.retries import plan_tasks
from musterd.lifecycle.trust import confirmed_result
from musterd.model.jobs import Target
from musterd.model.tasks import Ending, Outcome, Stage, TrackRecord, Verdict, VersionRecord
from musterd.settings import Settings

UNREPORTED = (Outcome.NO_REPLY, Outcome.LOST)
FleetKey = tuple[int, Target | None, int]
# Reading a member from its enum costs as much as a function call, and these are read for every task.
_SUCCESS, _PENDING, _VALID, _DONE = Outcome.SUCCESS, Verdict.PENDING, Verdict.VALID, Ending.DONE
_RETRIES = (Stage.RETRY, Stage.LAST_RESORT)


def fleet_key(job: JobState) -> FleetKey:
    return job.spec.app_id, job.spec.target, job.spec.target_id


class Lifecycle:
    """Changes jobs, tasks and records in place.

    For each task that ends, call `record`. While a job has pending tasks, give `judge` a
    `ValidationResult`. After either, call `replenish`.
    """

    def __init__(self, settings: Settings, random: Random) -> None:
        self._settings = settings.lifecycle
        self._dispatch = settings.dispatch
        self._full_quota = settings.dispatch.daily_result_quota
        self._random = random
        self.records: defaultdict[tuple[int, int], TrackRecord] = defaultdict(TrackRecord)
        """By host id and version id."""
        self.versions: defaultdict[int, VersionRecord] = defaultdict(VersionRecord)
        self.vouched: set[int] = set()
        """The users whom the operator trusts."""
        self.fleets: defaultdict[FleetKey, Fleet] = defaultdict(Fleet)
        """Read for a job that has several results or needs another task."""
        self.caught: set[int] = set()
        """The hosts that have returned a result which differs from the canonical one."""

    def record(self, job: JobState, task: Task) -> bool:
        """Add an ended task to its job. False if it was recorded already."""
        earlier = job.tasks.get(task.replica)
        if earlier and (earlier.outcome not in UNREPORTED or task.outcome in UNREPORTED):
            return False
        job.tasks[task.replica] = task
        record = self.records[task.host_id, task.version_id]
        if task.outcome == _SUCCESS:
            if job.ending is None or job.ending is _DONE:
                task.verdict = _PENDING
        elif not (
            earlier or task.outcome == Outcome.PROJECT_ABORT or (job.ending and task.outcome == Outcome.LOST)
        ):
            reputation.note_failure(record, self._full_quota)
            self._suspect(job, task)
            if task.outcome == Outcome.NO_REPLY:
                reputation.note_turnaround(record, task.ended_at - task.sent_at)
        return True

    def judge(self, job: JobState, validation: ValidationResult) -> list[Task]:
        """Mark tasks valid or invalid, and end the job once it has a canonical result.

        Returns the tasks that just earned credit.
        """
        faults = validation.faults
        well_formed = []
        for task in job.tasks.values():
            if task.verdict == _PENDING and task.replica in faults:
                if (fault := faults[task.replica]) is None:
                    well_formed.append(task)
                    continue
                if validation.exit_statuses and task.replica in validation.exit_statuses:
                    task.outcome, task.verdict, task.remark = Outcome.ERROR, Verdict.NONE, fault
                    task.exit_status = validation.exit_statuses[task.replica]
                else:
                    self._reject(task, fault)
                self._suspect(job, task)
        if not well_formed:
            return well_formed
        if job.spec.broadcast:
            for task in well_formed:
                self._accept(job, task, job_credit(job, [task], self.records), compared=False)
            return well_formed
        if job.canonical is None:
            return self._seek_canonical(job, well_formed, validation)
        if job.canonical not in faults:
            return []  # they were examined before there was a canonical result to compare with
        canonical = job.tasks[job.canonical]
        if job.trusted_host is not None and any(
            self._is_trusted(task) and not validation.agree(canonical, task) for task in well_formed
        ):
            self._catch(canonical.host_id)  # its result was never compared, so it may be the wrong one
        valid = self._matching(job, canonical, well_formed, validation)
        for task in valid:
            self._accept(job, task, canonical.credit, compared=task.user_id != canonical.user_id)
        return valid

    def _seek_canonical(
        self, job: JobState, well_formed: list[Task], validation: ValidationResult
    ) -> list[Task]:
        earlier = job.judged(Verdict.INCONCLUSIVE) if len(job.tasks) > 1 else []
        if earlier and any(task.replica not in validation.faults for task in earlier):
            return []  # they were not compared with every candidate
        candidates = earlier + well_formed
        if (canonical := self._choose_canonical(job, candidates, validation)) is None:
            for task in well_formed:
                task.verdict = Verdict.INCONCLUSIVE
                if job.needs_trust and not self._is_trusted(task):
                    self._strike(task, 1, task.ended_at)
            if job.needs_trust:
                self._note_disputes(well_formed, candidates, validation)
            return []

        job.ending, job.canonical, job.unsent = _DONE, canonical.replica, 0
        valid, compared = candidates, False
        if len(job.tasks) > 1:
            self._blame_failures(job, canonical.ended_at)
            valid = self._matching(job, canonical, candidates, validation)
            compared = any(task.user_id != canonical.user_id for task in valid)
        credit = job_credit(job, valid, self.records)
        for task in valid:
            self._accept(job, task, credit, compared=compared)
        return valid

    def _note_disputes(self, new: list[Task], candidates: list[Task], validation: ValidationResult) -> None:
        """Resets a host's trust when an equally proven host returns a different result.

        A wrong result takes longer to judge than a right one. If only verdicts counted, a host that is
        sometimes wrong would be trusted before its first wrong result was judged.
        """
        disputes = [(one, other) for one in new for other in candidates if not validation.agree(one, other)]
        doubted = [
            self._record_of(task)
            for pair in disputes
            for task, rival in permutations(pair)
            if self._is_trusted(rival) or (self._record_of(rival).succeeded_at and not self._is_trusted(task))
        ]
        for record in doubted:
            record.confirmed = min(record.confirmed, 0)

    def _choose_canonical(
        self, job: JobState, candidates: list[Task], validation: ValidationResult
    ) -> Task | None:
        quorum, first, is_alone = job.spec.quorum, candidates[0], len(candidates) == 1
        if job.needs_trust:
            for task in candidates:
                if task.user_id in self.vouched:
                    return task
            if not is_alone:
                fleet = self.fleets[fleet_key(job)]
                return confirmed_result(candidates, validation, fleet, self._voter, self._is_trusted)
            return self._on_trust(job, first, self._record_of(first).confirmed)
        if job.adaptive:
            if is_alone:
                record = self._record_of(first)
                return self._on_trust(job, first, min(record.streak, record.confirmed))
            quorum = job.handling.adaptive_quorum
        return first if is_alone and quorum == 1 else consensus(candidates, quorum, validation, self._voter)

    def _on_trust(self, job: JobState, task: Task, confirmed: int) -> Task | None:
        if self._random.random() >= reputation.chance_unchecked(confirmed):
            return None
        job.trusted_host = task.host_id
        return task

    def _matching(
        self, job: JobState, canonical: Task, tasks: list[Task], validation: ValidationResult
    ) -> list[Task]:
        """The tasks that match the canonical result. The rest are rejected, and their hosts lose trust."""
        for task in tasks:
            if not validation.agree(canonical, task):
                reputation.note_mismatch(self._record_of(task), self._full_quota)
                self._reject(task, f"it differs from the answer, task {canonical.replica}")
                self._strike(task, reputation.STRIKES_PER_FAILURE, max(task.ended_at, canonical.ended_at))
                self._catch(task.host_id)
                if job.needs_trust:
                    self._record_of(task).confirmed = reputation.CONFIRMED_AFTER_MISMATCH
        return [task for task in tasks if task.verdict != Verdict.INVALID]

    def _catch(self, host_id: int) -> None:
        self.caught.add(host_id)
        for version_id in self.versions:
            if record := self.records.get((host_id, version_id)):
                record.confirmed = min(record.confirmed, 0)

    def _accept(self, job: JobState, task: Task, credit: float, *, compared: bool) -> None:
        task.verdict, task.credit = _VALID, credit
        record = self.records[task.host_id, task.version_id]
        reputation.note_valid(record, self._full_quota, task.ended_at, compared=compared)
        reputation.note_turnaround(record, task.ended_at - task.sent_at)
        reputation.note_speed(
            record, self.versions[task.version_id], task.elapsed / job.spec.fpops, task.peak_flops
        )

    def _reject(self, task: Task, fault: str) -> None:
        task.verdict, task.remark = Verdict.INVALID, fault
        reputation.note_invalid(self._record_of(task), self._full_quota)

    def _suspect(self, job: JobState, task: Task) -> None:
        """A host that has succeeded before is not blamed until another shows that the job can be done.

        Otherwise a run of bad jobs would throttle every host.
        """
        if self._record_of(task).succeeded_at and job.ending is not _DONE:
            return
        if not any(t.host_id == task.host_id and t.failed and t is not task for t in job.tasks.values()):
            self._strike(task, reputation.STRIKES_PER_FAILURE, task.ended_at)

    def _blame_failures(self, job: JobState, now: float) -> None:
        for task in job.tasks.values():
            was_asked_to = task.outcome == Outcome.PROJECT_ABORT
            if task.failed and not was_asked_to and 0 < self._record_of(task).succeeded_at < task.ended_at:
                self._strike(task, reputation.STRIKES_PER_FAILURE, now)

    def _strike(self, task: Task, strikes: int, now: float) -> None:
        reputation.add_strikes(self._record_of(task), strikes, task.sent_at, now)

    def _record_of(self, task: Task) -> TrackRecord:
        return self.records[task.host_id, task.version_id]

    def _is_trusted(self, task: Task) -> bool:
        return task.user_id in self.vouched or reputation.is_trusted(self._record_of(task))

    def _bar(self, task: Task) -> int:
        """What excludes this user or host from a job's other tasks. See `dispatch.decide.bar_of`."""
        if self._dispatch.one_result_per_user_per_wu:
            return task.user_id
        return -task.host_id if self._dispatch.one_result_per_host_per_wu else 0

    def _voter(self, task: Task) -> int:
        """A late result and its own retry may come from one user, and then count as one vote."""
        return self._bar(task) or -task.replica

    def replenish(self, job: JobState, *, expired: bool = False) -> Retry | None:
        """Set `unsent` and `stage`, or fail the job. Returns what else changes if it needs another task.

        `expired`: the hosts for which its task was reserved have not come for it.
        """
        if job.ending or job.spec.broadcast:
            return None
        fleet = self.fleets[fleet_key(job)]
        if expired:
            fleet = Fleet(fleet.hosts) if job.stage == Stage.SECOND_OPINION else Fleet()
        plan = plan_tasks(job, fleet, self.records, self._bar)
        if isinstance(plan.unsent, Ending):
            job.give_up(plan.unsent)
            return None
        if job.stage == Stage.URGENT:
            if not plan.unsent:
                return None  # its extra task stays on offer
            job.unsent = 0
        before, job.unsent = job.unsent, plan.unsent
        if not job.unsent or (job.unsent <= before and job.stage <= Stage.STARTED):
            return None

        stage, undecided = plan.stage, job.judged(Verdict.INCONCLUSIVE)
        if stage is Stage.LAST_RESORT and job.outstanding:
            stage = Stage.RETRY  # the exclusions cannot be lifted yet
        elif stage is Stage.STARTED and len(undecided) > 1:
            stage = Stage.RETRY
        reserved_for = self._settings.retry_elsewhere_seconds if plan.stage is Stage.RETRY else None
        if any(user not in plan.barred for user in fleet.trusted_users):
            # Hosts that hoard call most often, so they would get the job again, for another deadline.
            if reserved_for is not None and any(t.outcome == Outcome.NO_REPLY for t in job.tasks.values()):
                stage, reserved_for = Stage.SECOND_OPINION, min(reserved_for, job.spec.deadline)
            elif job.needs_trust and undecided:
                stage, reserved_for = Stage.SECOND_OPINION, self._settings.second_opinion_seconds
        boost = self._boost(job) if stage in _RETRIES and job.stage not in _RETRIES else 0
        job.stage = stage
        from_scratch = not (job.outstanding or undecided or job.judged(Verdict.PENDING))
        return Retry(
            boost=boost,
            barred=plan.barred,
            keeps_bars=job.outstanding > 0,
            reserved_for=reserved_for,
            unpin=from_scratch and not self._settings.hr_class_static,
        )

    def _boost(self, job: JobState) -> int:
        if self._settings.reliable_priority_on_over or any(task.is_error for task in job.tasks.values()):
            return self._settings.reliable_priority_on_over
        return self._settings.reliable_priority_on_over_except_error
