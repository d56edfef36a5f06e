"""What becomes of a job as its tasks end."""

from collections import defaultdict
from random import Random

from musterd.lifecycle import reputation
from musterd.lifecycle.bars import bar_of
from musterd.lifecycle.copies import one_result_settles
from musterd.lifecycle.credit import job_credit
from musterd.lifecycle.host_records import HostRecords
from musterd.lifecycle.model import Fleet, JobState, Retry, Task, ValidationResult
from musterd.lifecycle.replication import consensus
from musterd.lifecycle.requeue import requeue
from musterd.lifecycle.trust import confirmed_result
from musterd.model.jobs import Target
from musterd.model.tasks import Ending, Outcome, Stage, Verdict
from musterd.settings import Settings

UNREPORTED = (Outcome.NO_REPLY, Outcome.LOST)
OUTVOTED = "it differs from the answer"
"""How the remark of such a task starts."""
FleetKey = tuple[int, Target | None, int]
# Reading a member from its enum costs as much as a function call, and these are read for every task.
_SUCCESS, _PENDING, _VALID, _DONE = Outcome.SUCCESS, Verdict.PENDING, Verdict.VALID, Ending.DONE


def fleet_key(job: JobState) -> FleetKey:
    return job.spec.app_id, job.spec.target, job.spec.target_id


def _confirms(task: Task, canonical: Task, validation: ValidationResult) -> bool:
    return task.user_id != canonical.user_id and validation.agree(canonical, task)


class Lifecycle:
    """Changes jobs, tasks and records in place.

    For each task that ends, call `record`. While a job has pending tasks, give `judge` a
    `ValidationResult`. After either, call `replenish`.
    """

    def __init__(self, settings: Settings, random: Random) -> None:
        self._settings = settings
        self._random = random
        self.hosts = HostRecords(settings.dispatch.daily_result_quota)
        self.fleets: defaultdict[FleetKey, Fleet] = defaultdict(Fleet)
        """Read for a job that has several results or needs another task."""

    def record(self, job: JobState, task: Task) -> bool:
        """Add an ended task to its job. False if it was recorded already."""
        earlier = job.tasks.get(task.replica)
        if earlier and (earlier.outcome not in UNREPORTED or task.outcome in UNREPORTED):
            return False
        job.tasks[task.replica] = task
        if task.outcome == _SUCCESS:
            if job.ending is None or job.ending is _DONE:
                task.verdict = _PENDING
        elif not (
            earlier or task.outcome == Outcome.PROJECT_ABORT or (job.ending and task.outcome == Outcome.LOST)
        ):
            self.hosts.note_failure(job, task)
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
                    task.verdict, task.remark = Verdict.INVALID, fault
                    self.hosts.note_invalid(task)
                self.hosts.suspect(job, task)
        if not well_formed:
            return well_formed
        if job.spec.broadcast:
            for task in well_formed:
                self._accept(job, task, job_credit(job, [task], self.hosts.records), compared=False)
            return well_formed
        if job.canonical is None:
            return self._seek_canonical(job, well_formed, validation)
        if job.canonical not in faults:
            return []  # they were examined before there was a canonical result to compare with
        canonical = job.tasks[job.canonical]
        if job.trusted_host is not None and any(
            self.hosts.is_trusted(task) and not validation.agree(canonical, task) for task in well_formed
        ):
            self.hosts.catch(canonical.host_id)  # its result was never compared, so it may be the wrong one
        valid = self._matching(job, canonical, well_formed, validation)
        for task in valid:
            self._accept(job, task, canonical.credit, compared=_confirms(task, canonical, validation))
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
            if job.needs_trust:
                self.hosts.note_unconfirmed(well_formed, candidates, validation)
            return []

        job.ending, job.canonical, job.unsent = _DONE, canonical.replica, 0
        valid, compared = candidates, False
        if len(job.tasks) > 1:
            self.hosts.blame_failures(job, canonical.ended_at)
            valid = self._matching(job, canonical, candidates, validation)
            compared = any(_confirms(task, canonical, validation) for task in valid)
        credit = job_credit(job, valid, self.hosts.records)
        for task in valid:
            self._accept(job, task, credit, compared=compared)
        return valid

    def _choose_canonical(
        self, job: JobState, candidates: list[Task], validation: ValidationResult
    ) -> Task | None:
        quorum, first, is_alone = job.spec.quorum, candidates[0], len(candidates) == 1
        if job.needs_trust:
            for task in candidates:
                if task.user_id in self.hosts.vouched:
                    return task
            if not is_alone:
                fleet = self.fleets[fleet_key(job)]
                return confirmed_result(candidates, validation, fleet, self._voter, self.hosts.is_trusted)
            return self._on_trust(job, first, self.hosts.of(first).confirmed)
        if job.adaptive:
            if is_alone:
                record = self.hosts.of(first)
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
            if not (validation.agree(canonical, task) or self._may_differ(job, canonical, task)):
                task.verdict = Verdict.INVALID
                task.remark = f"{OUTVOTED}, task {canonical.replica}"
                self.hosts.note_mismatch(job, task, canonical)
        return [task for task in tasks if task.verdict != Verdict.INVALID]

    def _may_differ(self, job: JobState, canonical: Task, task: Task) -> bool:
        """The slower of two copies, where either would have been accepted alone.

        Such a program need not give the same output twice, so a difference is nobody's fault.
        """
        are_vouched = {canonical.user_id, task.user_id} <= self.hosts.vouched
        is_in_time = task.ended_at - task.sent_at <= job.spec.deadline
        return job.spec.replicas == 1 and is_in_time and one_result_settles(job, are_vouched)

    def _accept(self, job: JobState, task: Task, credit: float, *, compared: bool) -> None:
        task.verdict, task.credit = _VALID, credit
        self.hosts.note_valid(job, task, compared=compared)

    def _voter(self, task: Task) -> int:
        """A late result and its own retry may come from one user, and then count as one vote."""
        return bar_of(self._settings.dispatch, task.user_id, task.host_id) or -task.replica

    def replenish(self, job: JobState, *, expired: bool = False) -> Retry | None:
        """Gives an open job the tasks that it needs, as `requeue` says.

        `expired`: the hosts for which its task was reserved have not come for it.
        """
        if job.ending or job.spec.broadcast:
            return None
        fleet = self.fleets[fleet_key(job)]
        if expired:
            fleet = Fleet(fleet.hosts) if job.stage == Stage.SECOND_OPINION else Fleet()
        return requeue(job, fleet, self.hosts.records, self._settings)
