"""A job and its ended tasks, as the rules see them."""

from collections.abc import Set

from msgspec import Struct

from musterd.protocol.handling import Handling
from musterd.protocol.jobs import JobSpec, Target
from musterd.protocol.tasks import Ending, Stage, Verdict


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


class Job(Struct, gc=False):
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

    @property
    def outstanding(self) -> int:
        return self.sent - len(self.tasks)

    @property
    def adaptive(self) -> bool:
        """A job for one host or user, such as a cluster's, could never get a second opinion."""
        spec = self.spec
        return (
            self.handling.adaptive_quorum > 1
            and spec.replicas == 1
            and spec.target not in (Target.HOST, Target.USER)
        )

    @property
    def compared(self) -> bool:
        """Whether its results may be compared, so that each must come from another user."""
        return self.spec.replicas > 1 or self.adaptive

    def judged(self, *verdicts: Verdict) -> list[Task]:
        return [task for task in self.tasks.values() if task.verdict in verdicts]

    def give_up(self, ending: Ending) -> None:
        """End it without an answer."""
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


class Findings(Struct, gc=False):
    """What a validator saw in `Job.to_examine()`."""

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
    unbar: bool
    """Users who have had a task of it may have another."""
    avoid_host: int | None
    unpin: bool
    """Its HR class and app version are free again."""
