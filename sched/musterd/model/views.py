"""What commands print as JSON and the API returns. A field may be added but never renamed."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

State = Literal["waiting", "running", "done", "failed", "cancelled"]
Time = Annotated[float, Meta(description="Unix seconds.")]


class Counts(Struct, frozen=True):
    """Jobs by state. A job is running from the moment a host gets it until its result has been judged."""

    waiting: int
    running: int
    done: int
    failed: int
    cancelled: int


class BatchStatus(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    app: str
    owner: str
    created_at: Time
    total: int
    jobs: Counts
    ends_after: Annotated[float | None, Meta(description="Unix seconds. See `ends_by`.")] = None
    ends_by: Annotated[
        float | None, Meta(description="Four times in five it ends between these. Null without a forecast.")
    ] = None

    @property
    def ended(self) -> int:
        return self.total - self.jobs.waiting - self.jobs.running


class StageLink(Struct, frozen=True):
    """A batch, and an earlier one that it waits for."""

    batch: int
    parent: int
    kind: Literal["after", "each", "gather", "outputs"]


class Output(Struct, frozen=True):
    name: str
    nbytes: int
    content: Annotated[bytes | None, Meta(description="Given only for a small file.")] = None
    md5: Annotated[str, Meta(description="Of the bytes that were validated. An old job may have none.")] = ""


class JobSummary(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    batch: int
    app: str
    owner: str
    queue: str
    state: State
    tasks: Annotated[int, Meta(description="How many have been sent.")]
    exit_status: Annotated[int | None, Meta(description="Of its answer, or else of its latest failure.")]
    stderr: Annotated[str, Meta(description="The end of that task's stderr.")]
    comment: Annotated[str, Meta(description="Why it waits or failed, or where it runs.")]
    version: Annotated[str, Meta(description="Of the app that made its answer; empty without one.")] = ""
    platform: Annotated[str, Meta(description="That version's, or anonymous for a host's own program.")] = ""
    plan_class: str = ""
    host: Annotated[int | None, Meta(description="The host that made its answer.")] = None
    user: Annotated[int | None, Meta(description="The user of that host.")] = None


class TaskDetail(Struct, frozen=True, kw_only=True):
    name: str
    host: int
    user: int
    sent_at: Time
    ended_at: Time | None
    outcome: str
    verdict: str
    remark: str
    exit_status: int | None
    elapsed: float
    cpu_time: float
    credit: float
    stderr: str
    replica: Annotated[int, Meta(description="Counts a job's tasks from 0.")]
    is_answer: Annotated[bool, Meta(description="Its result is the job's canonical one.")]
    version: str
    platform: str
    plan_class: str
    outputs: Annotated[list[Output], Meta(description="Those that the project has checked and keeps.")] = []
    aborting: Annotated[bool, Meta(description="It is running, but its host is asked to abort it.")] = False

    @property
    def shown_outcome(self) -> str:
        return "aborting" if self.aborting else self.outcome


class Difference(Struct, frozen=True):
    """Where an output first differs between two tasks."""

    output: str
    replicas: tuple[int, int]
    where: str
    excerpts: Annotated[tuple[str, str] | None, Meta(description="What each has there.")] = None


class JobDetail(JobSummary, frozen=True, kw_only=True):
    args: str
    inputs: list[str]
    outputs: list[str]
    quorum: int
    default_quorum: Annotated[bool, Meta(description="It named none, so trust decides how many must agree.")]
    fpops: float
    memory: float
    disk: float
    deadline: float
    walltime: Annotated[float, Meta(description="0: no limit.")]
    history: Annotated[list[TaskDetail], Meta(description="Its last 100 tasks, or all since its answer.")]
    differences: list[Difference] = []


class EndedJob(Struct, frozen=True, kw_only=True):
    position: Annotated[int, Meta(description="Counts a batch's jobs from 1, in the order that they end.")]
    id: int
    name: str
    args: str
    state: State
    reason: Annotated[str, Meta(description="Why it failed.")]
    outputs: list[Output]
    version: Annotated[str, Meta(description="Of the app that made its answer; empty without one.")] = ""
    platform: Annotated[str, Meta(description="That version's, or anonymous for a host's own program.")] = ""
    plan_class: str = ""
    host: Annotated[int | None, Meta(description="The host that made its answer.")] = None
    user: Annotated[int | None, Meta(description="The user of that host.")] = None
