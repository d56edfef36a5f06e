"""What keeps a job from every host: the project's state, its queue, or a limit; and stored comments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec import Struct

from musterd.db.connections import Connection
from musterd.jobs.queues import load_queues, load_running
from musterd.model.jobs import JobSpec
from musterd.project.folder import Project
from musterd.project.queue_policy import policy_in_force
from musterd.queues.admission import job_of
from musterd.queues.limits import Tally
from musterd.queues.model import Limits, Queue, QueuedJob, Reason
from musterd.queues.policy import Policy
from musterd.settings import Settings

_SAVE = """
INSERT INTO job_comment SELECT job_id, $3, comment FROM unnest($1::bigint[], $2::text[]) new (job_id, comment)
ON CONFLICT (job_id) DO UPDATE SET changed_at = excluded.changed_at, comment = excluded.comment
"""
STARTED = "started on "

_MB = 2**20
_COUNT_LIMITS = {
    Reason.SERVER_JOBS: (False, "max_running"),
    Reason.SERVER_USER: (False, "max_user_run"),
    Reason.SERVER_GROUP: (False, "max_group_run"),
    Reason.QUEUE_JOBS: (True, "max_running"),
    Reason.QUEUE_USER: (True, "max_user_run"),
    Reason.QUEUE_GROUP: (True, "max_group_run"),
}
"""Whether it is the queue's own, and its name."""


class Wait(Struct, frozen=True):
    text: str
    label: str = ""
    """A word or two for it, if the mere progress of other jobs will not end it."""


HELD = Wait("held until it is released", "held")


def started_on(place: str, moment: float) -> str:
    return f"{STARTED}{place} at {time_text(moment)}"


def time_text(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


async def load_comments(connection: Connection, job_ids: Sequence[int]) -> dict[int, str]:
    rows = await connection.fetch("SELECT job_id, comment FROM job_comment WHERE job_id = ANY ($1)", job_ids)
    return {row["job_id"]: row["comment"] for row in rows}


async def save_comments(connection: Connection, comments: Mapping[int, str], now: float) -> None:
    await connection.execute(_SAVE, list(comments), list(comments.values()), now)


async def forget_purged_jobs(connection: Connection) -> None:
    await connection.execute("DELETE FROM job_comment WHERE NOT EXISTS (SELECT FROM job WHERE id = job_id)")


def project_obstacle(settings: Settings) -> Wait | None:
    if settings.server.maintenance:
        return Wait(Reason.MAINTENANCE.value, "maintenance")
    return Wait(Reason.NOT_SENDING.value, "paused") if settings.dispatch.dont_send_jobs else None


@dataclass(frozen=True)
class QueueChecks:
    """Asks the policy and the limits what the feeder asks them before it offers a job."""

    policy: Policy
    queues: dict[str, Queue]
    now: float
    _running: Tally
    _empty: Tally

    @classmethod
    async def load(cls, connection: Connection, project: Project, now: float) -> "QueueChecks":
        (policy, _), queues = policy_in_force(project), await load_queues(connection)
        tally = Tally(policy, queues.values())
        if tally.limited:
            for running in await load_running(connection, with_memory=tally.counts_memory):
                tally.add(running)
        return cls(policy, queues, now, tally, Tally(policy, queues.values()))

    def queue_obstacle(self, queue: Queue) -> Wait | None:
        """Why no job of the queue may start, whoever owns it."""
        if closed := self._closed(queue):
            return closed
        job = QueuedJob(id=0, queue=queue.name)
        if reason := self._empty.refusal(job):
            return Wait(self._named(reason, job), "limited")
        reason = None if queue.cluster else self._running.count_refusal(job)
        return Wait(self._named(reason, job)) if reason in (Reason.SERVER_JOBS, Reason.QUEUE_JOBS) else None

    def job_obstacle(self, spec: JobSpec) -> Wait | None:
        """Jobs with a target bypass the feeder, and so its limits. The cycle checks those of cluster jobs."""
        if (closed := self._closed(self.queues[spec.queue])) or spec.target is not None:
            return closed
        job = job_of(spec)
        if reason := self._empty.refusal(job):
            return Wait(self._named(reason, job), "limited")
        if self.policy.calendar.would_overlap(self.now, job.walltime):
            return Wait(Reason.BOUNDARY + ("" if job.walltime else ", as it has no walltime"), "not now")
        return Wait(self._named(reason, job)) if (reason := self._running.refusal(job)) else None

    def _closed(self, queue: Queue) -> Wait | None:
        if reason := self.policy.exclusion(queue, self.now):
            labels = {Reason.QUEUE_STOPPED: "stopped", Reason.QUEUE_IGNORED: "ignored"}
            return Wait(reason.value, labels.get(reason, "not now"))
        return None

    def _named(self, reason: Reason | None, job: QueuedJob) -> str:
        own, server = self.queues[job.queue].limits, self.policy.limits
        if reason in _COUNT_LIMITS:
            is_own, name = _COUNT_LIMITS[reason]
            return f"{reason} ({name} = {getattr(own if is_own else server, name)})"
        field = "mem" if reason == Reason.MEMORY else "ncpus"
        caps = [_cap(limits, field, whose) for limits, whose in ((own, "queue"), (server, "server"))]
        return f"{reason} under {' and '.join(filter(None, caps))}"


def _cap(limits: Limits, field: str, whose: str) -> str:
    for table in ("resources_available", "resources_max"):  # the first one that is set counts
        if (amount := getattr(getattr(limits, table), field)) is not None:
            return f"the {whose}'s {table}.{field} = " + (
                f"{amount / _MB:.0f} MB" if field == "mem" else f"{amount}"
            )
    return ""
