"""What becomes of hosts' track records as their tasks are judged."""

from collections import defaultdict
from itertools import permutations

from musterd.lifecycle import reputation
from musterd.lifecycle.model import JobState, Task, ValidationResult
from musterd.model.tasks import Ending, Outcome, TrackRecord, VersionRecord


class HostRecords:
    """The records of the hosts whose tasks are being judged. It changes no job or task."""

    def __init__(self, full_quota: int) -> None:
        self._full_quota = full_quota
        self.records: defaultdict[tuple[int, int], TrackRecord] = defaultdict(TrackRecord)
        """By host id and version id."""
        self.versions: defaultdict[int, VersionRecord] = defaultdict(VersionRecord)
        self.vouched: set[int] = set()
        """The users whom the operator trusts."""
        self.caught: set[int] = set()
        """The hosts that have returned a result which differs from the canonical one."""

    def of(self, task: Task) -> TrackRecord:
        return self.records[task.host_id, task.version_id]

    def is_trusted(self, task: Task) -> bool:
        return task.user_id in self.vouched or reputation.is_trusted(self.of(task))

    def note_valid(self, job: JobState, task: Task, *, compared: bool) -> None:
        record = self.records[task.host_id, task.version_id]
        reputation.note_valid(record, self._full_quota, task.ended_at, compared=compared)
        reputation.note_turnaround(record, task.ended_at - task.sent_at)
        reputation.note_speed(
            record, self.versions[task.version_id], task.elapsed / job.spec.fpops, task.peak_flops
        )

    def note_failure(self, job: JobState, task: Task) -> None:
        reputation.note_failure(self.of(task), self._full_quota)
        self.suspect(job, task)
        if task.outcome == Outcome.NO_REPLY:
            reputation.note_turnaround(self.of(task), task.ended_at - task.sent_at)

    def note_invalid(self, task: Task) -> None:
        reputation.note_invalid(self.of(task), self._full_quota)

    def note_mismatch(self, job: JobState, task: Task, canonical: Task) -> None:
        reputation.note_mismatch(self.of(task), self._full_quota)
        self.note_invalid(task)
        self._strike(task, reputation.STRIKES_PER_FAILURE, max(task.ended_at, canonical.ended_at))
        self.catch(task.host_id)
        if job.needs_trust:
            self.of(task).confirmed = reputation.CONFIRMED_AFTER_MISMATCH

    def note_unconfirmed(self, new: list[Task], candidates: list[Task], validation: ValidationResult) -> None:
        """For results that wait for trust to decide. One that an equally proven host disputes loses trust.

        A wrong result takes longer to judge than a right one. If only verdicts counted, a host that is
        sometimes wrong would be trusted before its first wrong result was judged.
        """
        for task in new:
            if not self.is_trusted(task):
                self._strike(task, 1, task.ended_at)
        disputes = [(one, other) for one in new for other in candidates if not validation.agree(one, other)]
        doubted = [
            self.of(task)
            for pair in disputes
            for task, rival in permutations(pair)
            if self.is_trusted(rival) or (self.of(rival).succeeded_at and not self.is_trusted(task))
        ]
        for record in doubted:
            reputation.withdraw_trust(record)

    def catch(self, host_id: int) -> None:
        self.caught.add(host_id)
        for version_id in self.versions:
            if record := self.records.get((host_id, version_id)):
                reputation.withdraw_trust(record)

    def suspect(self, job: JobState, task: Task) -> None:
        """A host that has succeeded before is not blamed until another shows that the job can be done.

        Otherwise a run of bad jobs would throttle every host.
        """
        if self.of(task).succeeded_at and job.ending is not Ending.DONE:
            return
        if not any(t.host_id == task.host_id and t.failed and t is not task for t in job.tasks.values()):
            self._strike(task, reputation.STRIKES_PER_FAILURE, task.ended_at)

    def blame_failures(self, job: JobState, now: float) -> None:
        """For a job that has just been done."""
        for task in job.tasks.values():
            was_asked_to = task.outcome == Outcome.PROJECT_ABORT
            if task.failed and not was_asked_to and 0 < self.of(task).succeeded_at < task.ended_at:
                self._strike(task, reputation.STRIKES_PER_FAILURE, now)

    def _strike(self, task: Task, strikes: int, now: float) -> None:
        reputation.add_strikes(self.of(task), strikes, task.sent_at, now)
