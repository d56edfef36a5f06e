"""What becomes of a job as its tasks end."""

from collections import defaultdict
from random import Random

from musterd.lifecycle import reputation
from musterd.lifecycle.credit import job_credit
from musterd.lifecycle.model import Findings, Job, Retry, Task
from musterd.lifecycle.replication import consensus, errors, tasks_to_send
from musterd.protocol.jobs import Target
from musterd.protocol.tasks import Ending, Outcome, Stage, TrackRecord, Verdict, VersionRecord
from musterd.settings import Settings

UNREPORTED = (Outcome.NO_REPLY, Outcome.LOST)
# Reading a member from its enum costs as much as a function call, and these are read for every task.
_SUCCESS, _PENDING, _VALID, _DONE = Outcome.SUCCESS, Verdict.PENDING, Verdict.VALID, Ending.DONE


class Lifecycle:
    """Changes jobs, tasks and records in place.

    For each task that ends, call `record`. While a job has pending tasks, give `judge` a validator's
    findings. After either, call `replenish`.
    """

    def __init__(self, settings: Settings, random: Random) -> None:
        self._settings = settings.lifecycle
        self._full_quota = settings.dispatch.daily_result_quota
        self._random = random
        self.records: defaultdict[tuple[int, int], TrackRecord] = defaultdict(TrackRecord)
        """By host id and version id."""
        self.versions: defaultdict[int, VersionRecord] = defaultdict(VersionRecord)

    def record(self, job: Job, task: Task) -> bool:
        """Add an ended task to its job. False if that is old news."""
        earlier = job.tasks.get(task.replica)
        if earlier and (earlier.outcome not in UNREPORTED or task.outcome in UNREPORTED):
            return False
        job.tasks[task.replica] = task
        record = self.records[task.host_id, task.version_id]
        if task.outcome == _SUCCESS:
            reputation.note_success(record, self._full_quota)
            if job.ending is None or job.ending is _DONE:
                task.verdict = _PENDING
        elif not (
            earlier or task.outcome == Outcome.PROJECT_ABORT or (job.ending and task.outcome == Outcome.LOST)
        ):
            reputation.note_failure(record, self._full_quota)
            if task.outcome == Outcome.NO_REPLY:
                reputation.note_turnaround(record, task.ended_at - task.sent_at)
        return True

    def judge(self, job: Job, findings: Findings) -> list[Task]:
        """Give verdicts, and end the job if it has its answer. Returns the tasks that just earned credit."""
        faults = findings.faults
        sound = []
        for task in job.tasks.values():
            if task.verdict == _PENDING and task.replica in faults:
                if (fault := faults[task.replica]) is None:
                    sound.append(task)
                elif findings.exit_statuses and task.replica in findings.exit_statuses:
                    task.outcome, task.verdict, task.remark = Outcome.ERROR, Verdict.NONE, fault
                    task.exit_status = findings.exit_statuses[task.replica]
                else:
                    self._reject(task, fault)
        if not sound:
            return sound
        if job.spec.broadcast:
            for task in sound:
                self._accept(job, task, job_credit(job, [task], self.records))
            return sound
        if job.canonical is None:
            return self._seek_answer(job, sound, findings)
        if job.canonical not in faults:
            return []  # they were examined before there was an answer to compare them with
        answer = job.tasks[job.canonical]
        valid = self._matching(answer, sound, findings)
        for task in valid:
            self._accept(job, task, answer.credit)
        return valid

    def _seek_answer(self, job: Job, sound: list[Task], findings: Findings) -> list[Task]:
        quorum = job.spec.quorum
        on_trust = False
        earlier = job.judged(Verdict.INCONCLUSIVE) if len(job.tasks) > 1 else []
        if earlier and any(task.replica not in findings.faults for task in earlier):
            return []  # they were not compared with every candidate
        candidates = earlier + sound
        if job.adaptive:
            trust = reputation.trust(self.records[sound[0].host_id, sound[0].version_id])
            on_trust = len(candidates) == 1 and self._random.random() < trust
            quorum = 1 if on_trust else job.handling.adaptive_quorum

        if quorum == len(candidates) == 1:
            answer, valid = sound[0], sound
        elif agreed := consensus(candidates, quorum, findings):
            answer, valid = agreed, self._matching(agreed, candidates, findings)
        else:
            for task in sound:
                task.verdict = Verdict.INCONCLUSIVE
            return []
        job.ending, job.canonical, job.unsent = _DONE, answer.replica, 0
        credit = job_credit(job, valid, self.records)
        for task in valid:
            self._accept(job, task, credit, on_trust)
        return valid

    def _matching(self, answer: Task, tasks: list[Task], findings: Findings) -> list[Task]:
        """The tasks that agree with the answer. The others are rejected."""
        for task in tasks:
            if not findings.agree(answer, task):
                self._reject(task, f"it differs from the answer, task {answer.replica}")
        return [task for task in tasks if task.verdict != Verdict.INVALID]

    def _accept(self, job: Job, task: Task, credit: float, on_trust: bool = False) -> None:
        task.verdict, task.credit = _VALID, credit
        record = self.records[task.host_id, task.version_id]
        reputation.note_valid(record, self._full_quota, on_trust=on_trust)
        reputation.note_turnaround(record, task.ended_at - task.sent_at)
        reputation.note_speed(
            record, self.versions[task.version_id], task.elapsed / job.spec.fpops, task.peak_flops
        )

    def _reject(self, task: Task, fault: str) -> None:
        task.verdict, task.remark = Verdict.INVALID, fault
        reputation.note_invalid(self.records[task.host_id, task.version_id], self._full_quota)

    def replenish(self, job: Job) -> Retry | None:
        """Set `unsent` and `stage`, or fail the job. Returns what else changes if it needs a retry."""
        if job.ending or job.spec.broadcast:
            return None
        wanted = tasks_to_send(job)
        if isinstance(wanted, Ending):
            job.give_up(wanted)
            return None
        if job.stage == Stage.URGENT:
            if not wanted:
                return None  # its extra task stays on offer
            job.unsent = 0
        before, job.unsent = job.unsent, wanted
        if wanted <= before:
            return None
        if job.adaptive and job.sent == 1 and job.judged(Verdict.INCONCLUSIVE):
            job.stage = Stage.STARTED  # a second opinion: nothing has gone wrong
            return None
        return self._retry(job)

    def _retry(self, job: Job) -> Retry:
        settings = self._settings
        boost = settings.reliable_priority_on_over
        if not boost and not errors(job):
            boost = settings.reliable_priority_on_over_except_error
        if job.stage == Stage.RETRY:
            boost = 0
        job.stage = Stage.RETRY
        last = max(job.tasks.values(), key=lambda task: (task.ended_at, task.replica))
        from_scratch = not job.outstanding and not job.judged(Verdict.PENDING, Verdict.INCONCLUSIVE)
        return Retry(
            boost=boost,
            unbar=not job.compared,
            avoid_host=None if job.compared or job.spec.target == Target.HOST else last.host_id,
            unpin=from_scratch and not settings.hr_class_static,
        )
