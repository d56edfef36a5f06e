"""A job and its ended tasks, as the rules see them."""

from collections.abc import Collection, Set

from msgspec import Struct

from musterd.clock import DAY
from musterd.model.jobs import JobSpec, Target
from musterd.model.result_options import Handling
from musterd.model.tasks import Ending, Outcome, Stage, Verdict

ACTIVE_HOST_SECONDS = DAY
"""A host with no task and no request for this long is taken to be gone."""
FLEET_SAMPLE = 64


class Task(Struct, gc=False):
    """A task that has ended."""

    replica: int
    host_id: int
    user_id: int
    version_id: int
    sent_at: float
    ended_at: float
    elapsed: float
    peak_flops: float
    outcome: int
    """An Outcome."""
    verdict: int = Verdict.NONE
    credit: float = 0.0
    remark: str | None = None
    exit_status: int = 0

    @property
    def failed(self) -> bool:
        return self.outcome != Outcome.SUCCESS or self.verdict == Verdict.INVALID

    @property
    def is_error(self) -> bool:
        """A task that timed out, was lost or was aborted says nothing against its job."""
        return self.outcome == Outcome.ERROR or self.verdict == Verdict.INVALID


class JobState(Struct, gc=False):
    """Whoever sends a task lowers `unsent` and raises `sent`. `Lifecycle` changes the rest."""

    spec: JobSpec
    handling: Handling
    unsent: int
    sent: int = 0
    stage: int = Stage.FRESH
    tasks: dict[int, Task] = {}
    """By replica. The others of the `sent` tasks are still out."""
    ending: Ending | None = None
    canonical: int | None = None
    trusted_host: int | None = None
    """The trusted host whose result was accepted without replication."""

    @property
    def outstanding(self) -> int:
        return self.sent - len(self.tasks)

    @property
    def adaptive(self) -> bool:
        """A job for one host or user, such as a cluster job, could never be confirmed by another."""
        spec = self.spec
        return (
            self.handling.adaptive_quorum > 1
            and spec.replicas == 1
            and spec.target not in (Target.HOST, Target.USER)
        )

    @property
    def needs_trust(self) -> bool:
        """Whether trust decides how many results it needs, as neither it nor its app names a quorum."""
        spec = self.spec
        return spec.default_quorum and spec.target not in (Target.HOST, Target.USER) and not self.adaptive

    def judged(self, *verdicts: Verdict) -> list[Task]:
        return [task for task in self.tasks.values() if task.verdict in verdicts]

    def give_up(self, ending: Ending) -> None:
        """End it without a canonical result."""
        self.ending, self.unsent = ending, 0
        for task in self.judged(Verdict.PENDING, Verdict.INCONCLUSIVE):
            task.verdict = Verdict.NONE

    def to_examine(self) -> list[Task]:
        """The tasks that a validator must see now: the new ones, and those to compare them with."""
        if self.spec.broadcast:
            return self.judged(Verdict.PENDING)
        if self.canonical is not None:
            return [self.tasks[self.canonical], *self.judged(Verdict.PENDING)]
        return self.judged(Verdict.INCONCLUSIVE, Verdict.PENDING)


class ValidationResult(Struct, gc=False):
    """What a validator saw in `JobState.to_examine()`."""

    faults: dict[int, str | None]
    """For each replica that it saw, what is wrong with it, or None."""
    disagreements: Set[tuple[int, int]] = frozenset()
    """Pairs of replicas, the lower first."""
    exit_statuses: dict[int, int] | None = None
    """For faulty replicas whose program failed, and said so in a file."""

    def agree(self, one: Task, other: Task) -> bool:
        return (min(one.replica, other.replica), max(one.replica, other.replica)) not in self.disagreements


class Retry(Struct, gc=False):
    """What changes in a job's place in the queue when it needs another task."""

    boost: int
    """Added to its priority."""
    barred: list[int]
    """The users and hosts that may not have the task: user ids, and host ids negated."""
    keeps_bars: bool
    """Existing exclusions stay, since some of those users or hosts still have a task of the job."""
    reserved_for: float | None
    """Seconds for which the task waits for the hosts that it is meant for. None: it is meant for any."""
    unpin: bool
    """Its HR class and app version are free again."""


class Fleet(Struct, frozen=True, gc=False):
    """The active hosts that could run a job, or a sample of them if they are many."""

    hosts: dict[int, list[int]] = {}
    """By user."""
    trusted_users: Collection[int] = ()

    def has_others(self, barred: Collection[int]) -> bool:
        return any(
            -host not in barred for user, hosts in self.hosts.items() if user not in barred for host in hosts
        )
